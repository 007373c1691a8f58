// Asks the daemon for its figures while the page is in sight, and shows them.

import { clone, count, duration, list, make, rate, table, write } from "./dom.js";
import { showTiles } from "./tiles.js";

const PERIOD = 400, LOSSES = ["dropped", "rejected", "failed"];

function showStages(parent, stages) {
  list(parent, stages, (stage) => stage.name, () => clone("stage"), (card, stage) => {
    write(card, ".name", stage.name);
    write(card, ".about", stage.about ?? "");
    write(card, ".mark", stage.mark ?? "");
    write(card, ".figure", stage.figure ?? rate(stage.rate));
    write(card, ".unit", stage.unit ?? "rows/s");
    write(card, ".time", stage.time ?? `${duration(stage.seconds)} a row · ${percent(stage.load)} busy`);
    list(card.querySelector(".steps"), stage.steps ?? [], String, (id) => make("li", id), () => {});
    card.classList.toggle("bottleneck", stage.mark === "bottleneck");
    card.querySelector(".load").hidden = stage.load == null;
    card.querySelector(".load div").style.width = percent(stage.load);
  });
}

const percent = (share) => `${Math.round(100 * share)}%`;

function showFlow(section, stats, live) {
  const { queue, device, gpu } = live;
  const stepsOf = (output) => live.steps.filter(([, owner]) => owner === output).map(([id]) => id.replace(`${output}.`, ""));
  const parts = Object.entries(gpu ?? {}).map(([name, seconds]) => `${name} ${duration(seconds)}`);
  const batch = `${duration(device.seconds)} a batch of ${rate(device.batch ?? 0)}`;
  showStages(section.querySelector(".inputs"), live.inputs);
  showStages(section.querySelector(".queue"), [
    { name: "queue", mark: queue.mark, figure: duration(queue.seconds), unit: "wait", time: `${rate(queue.dropped)} rows/s dropped` },
  ]);
  showStages(section.querySelector(".compute"), [{
    ...device, name: stats.device.split(/[ ,]/)[0], steps: stepsOf(null),
    time: [batch, `${percent(device.load)} busy`, ...parts].join(" · "),
  }]);
  showStages(section.querySelector(".outputs"), live.outputs.map((output) => ({ ...output, steps: stepsOf(output.name) })));
}

function showTroubles(section, stats) {
  const ledgers = [["", stats], ...Object.entries(stats.outputs).map(([name, own]) => [`${name}: `, own])];
  const losses = ledgers.flatMap(([place, ledger]) => LOSSES.flatMap((end) =>
    Object.entries(ledger.reasons[end] ?? {}).map(([reason, rows]) => [`${place}${end}, ${reason}`, count(rows)])));
  if (stats.missed) losses.push(["lost before arrival", count(stats.missed)]);
  table(section.querySelector(".losses"), losses, "Every row so far was served.");
  const stale = (stats.stale ?? []).map(({ source, silent }) => [source, silent == null ? "never heard" : duration(silent)]);
  table(section.querySelector(".stale"), stale.slice(0, 10), "None.");
  const recent = (stats.recent ?? []).slice(0, 8).map((loss) =>
    [new Date(loss.time * 1000).toLocaleTimeString("en-GB"), `${count(loss.rows)} ${loss.end}`, loss.source, loss.cause]);
  table(section.querySelector(".recent"), recent, "None.");
}

function showPipeline(section, name, stats, live) {
  write(section, "h2", name);
  write(section, ".device", stats.device);
  write(section, ".checkpoint", stats.checkpoint?.error ?? "").hidden = !stats.checkpoint?.error;
  write(section, ".advice", `Bottleneck: ${stats.bottleneck?.advice}.`).hidden = !stats.bottleneck;
  const spent = ["filtered", "aggregated"].filter((key) => stats[key]);
  const totals = ["received", "emitted", ...spent, ...LOSSES].map((key) => [key, count(stats[key]), LOSSES.includes(key) && stats[key]]);
  totals.push(["streams", count(stats.streams ?? 0)], ["latency", duration(live?.latency)]);
  list(section.querySelector(".totals"), totals, ([key]) => key, ([key]) => {
    const pair = make("div");
    pair.append(make("dt", key), make("dd"));
    return pair;
  }, (pair, [, text, isBad]) => write(pair, "dd", text).classList.toggle("bad", Boolean(isBad)));
  showTroubles(section, stats);
  if (!live) return;
  showFlow(section, stats, live);
  showTiles(section.querySelector(".tiles"), name, live.streams);
  const shown = live.streams.length;
  write(section, ".more", shown < stats.streams ? `${count(shown)} of ${count(stats.streams)} streams are shown.` : "");
}

function show({ stats, live }) {
  write(document, "#state", stats.state).className = `pill ${stats.state}`;
  write(document, "#crashes", stats.crashes ? `workers replaced: ${stats.crashes}` : "");
  write(document, "#config-error", `The last reload was refused.\n${stats.config_error}`).hidden = !stats.config_error;
  list(document.querySelector("main"), Object.entries(stats.pipelines), ([name]) => name, () => clone("pipeline"),
    (section, [name, own]) => showPipeline(section, name, own, Object.hasOwn(live, name) ? live[name] : null));
}

async function poll() {
  setTimeout(poll, PERIOD);
  if (document.hidden || poll.isWaiting) return;
  poll.isWaiting = true;
  // Without the address's own password, which fetch refuses.
  const address = new URL("page/live.json", location.origin + location.pathname);
  const answer = await fetch(address, { signal: AbortSignal.timeout(10000) }).then((r) => r.json()).catch(() => null);
  poll.isWaiting = false;
  if (answer) show(answer);
  else write(document, "#state", "unreachable").className = "pill unreachable";
}

poll();
