// A tile for each stream: a picture with its boxes, the plot of a number over time, or an array.

import { clone, duration, list, make, value, write } from "./dom.js";

const POINTS = 120, SILENT = 5;
const byName = new Intl.Collator("en", { numeric: true });

export function showTiles(parent, pipeline, streams) {
  streams.sort((a, b) => byName.compare(a.name, b.name));
  parent.classList.toggle("plots", streams.every((stream) => !Object.keys(stream.pictures).length));
  list(parent, streams, (stream) => stream.key, () => createTile(pipeline), updateTile);
}

function createTile(pipeline) {
  const tile = Object.assign(clone("tile"), { pipeline, history: new Map() });
  tile.querySelector("select").onchange = (event) => {
    tile.chosen = event.target.value;
    draw(tile);
  };
  return tile;
}

function updateTile(tile, stream) {
  tile.stream = stream;
  write(tile, ".name", stream.name).title = stream.name;
  write(tile, ".age", stream.age > SILENT ? `silent for ${duration(stream.age)}` : "");
  tile.classList.toggle("silent", stream.age > SILENT);
  for (const [name, number] of Object.entries(stream.numbers)) {
    tile.history.set(name, [...(tile.history.get(name) ?? []).slice(1 - POINTS), number]);
  }
  const arrays = Object.keys(stream.arrays).reverse(), select = tile.querySelector("select");
  const columns = [...Object.keys(stream.pictures), ...arrays, ...Object.keys(stream.numbers)];
  list(select, columns, String, (name) => Object.assign(make("option", name), { value: name }), () => {});
  select.value = columns.includes(tile.chosen) ? tile.chosen : columns[0];
  draw(tile);
}

function draw(tile) {
  const { stream } = tile, column = tile.querySelector("select").value;
  if (Object.hasOwn(stream.pictures, column)) return drawPicture(tile, column);
  const isArray = Object.hasOwn(stream.arrays, column);
  const points = isArray ? stream.arrays[column] : tile.history.get(column) ?? [];
  tile.shown = null;
  plot(tile.querySelector("canvas"), points);
  write(tile, ".value", isArray || !points.length ? "" : value(points.at(-1)));
}

async function drawPicture(tile, column) {
  const { stream, pipeline } = tile, { number, shape } = stream.pictures[column];
  const canvas = tile.querySelector("canvas"), place = canvas.getBoundingClientRect();
  const found = Object.entries(stream.boxes).map(([name, boxes]) => `${name.split(" (")[0]}: ${boxes}`);
  write(tile, ".value", [`${shape[1]} × ${shape[0]}`, ...found].join(" · "));
  const wanted = `${number} ${column}`, isInSight = place.bottom > 0 && place.top < innerHeight;
  if (tile.shown === wanted || tile.isLoading || !isInSight) return;
  const image = new Image();
  image.src = `page/picture.jpg?${new URLSearchParams({ pipeline, stream: stream.key, column, number })}`;
  tile.isLoading = true;
  const hasLoaded = await image.decode().then(() => true, () => false);
  tile.isLoading = false;
  if (!hasLoaded || tile.querySelector("select").value !== column) return;
  tile.shown = wanted;
  const pen = canvas.getContext("2d"), scale = Math.min(canvas.width / image.width, canvas.height / image.height);
  const width = image.width * scale, height = image.height * scale;
  const left = (canvas.width - width) / 2, top = (canvas.height - height) / 2;
  pen.clearRect(0, 0, canvas.width, canvas.height);
  pen.drawImage(image, left, top, width, height);
}

function plot(canvas, points) {
  const pen = canvas.getContext("2d"), { width, height } = canvas, known = points.filter(Number.isFinite);
  pen.clearRect(0, 0, width, height);
  if (!known.length) return;
  const low = Math.min(...known), high = Math.max(...known), margin = 64;
  const x = (i) => (points.length > 1 ? i / (points.length - 1) : 1) * (width - 24);
  const y = (v) => high > low ? margin + (high - v) / (high - low) * (height - 2 * margin) : height / 2;
  const line = new Path2D(), color = getComputedStyle(canvas).color;
  points.forEach((v, i) => Number.isFinite(v) && line.lineTo(x(i), y(v)));
  Object.assign(pen, { strokeStyle: color, fillStyle: color, lineWidth: 5, lineJoin: "round" });
  pen.stroke(line);
  line.lineTo(x(points.length - 1), height);
  line.lineTo(x(0), height);
  pen.globalAlpha = 0.12;
  pen.fill(line);
  pen.globalAlpha = 1;
  pen.beginPath();
  pen.arc(x(points.length - 1), y(known.at(-1)), 9, 0, 2 * Math.PI);
  pen.fill();
  Object.assign(pen, { fillStyle: getComputedStyle(canvas.nextElementSibling).color, font: "32px system-ui, sans-serif" });
  pen.fillText(value(high), 32, 38);
  if (high > low) pen.fillText(value(low), 32, height - 16);
}
