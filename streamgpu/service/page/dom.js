// Names and causes come from the wire, so all text goes into the page as text, never as markup.

export const clone = (id) => document.getElementById(id).content.firstElementChild.cloneNode(true);

export function make(tag, text = "", className = "") {
  return Object.assign(document.createElement(tag), { textContent: text, className });
}

export function write(parent, selector, text) {
  const element = parent.querySelector(selector);
  if (element.textContent !== text) element.textContent = text;
  return element;
}

// Gives `parent` one child for each item, and keeps those that it has, with what the user chose in them.
export function list(parent, items, keyOf, create, update) {
  const old = new Map([...parent.children].map((child) => [child.dataset.key, child]));
  items.forEach((item, place) => {
    const key = keyOf(item), child = old.get(key) ?? create(item);
    old.delete(key);
    child.dataset.key = key;
    if (parent.children[place] !== child) parent.insertBefore(child, parent.children[place] ?? null);
    update(child, item);
  });
  old.forEach((child) => child.remove());
}

// Two rows may be alike, so a row's key has its place too.
export function table(element, rows, empty) {
  list(element, [...(rows.length ? rows : [[empty]]).entries()], JSON.stringify, ([, cells]) => {
    const row = make("tr");
    row.append(...cells.map((cell) => make("td", cell)));
    return row;
  }, () => {});
}

const compact = new Intl.NumberFormat("en", { notation: "compact", maximumSignificantDigits: 3 });

export const count = (number) => number < 1e6 ? Math.round(number).toLocaleString("en") : compact.format(number);
export const rate = (number) => number < 10 ? String(+number.toFixed(1)) : count(number);
export const value = (number) => String(Number.isInteger(number) ? number : +number.toPrecision(5));

export function duration(seconds) {
  if (seconds == null) return "–";
  const units = [[3600, "h"], [60, "min"], [1, "s"], [1e-3, "ms"], [1e-6, "µs"]];
  const [size, unit] = units.find(([size]) => seconds >= size) ?? [1e-9, "ns"];
  return `${+(seconds / size).toPrecision(3)} ${unit}`;
}
