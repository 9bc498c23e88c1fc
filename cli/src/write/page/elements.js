// Elements and units. Names reach the page only as text nodes and attribute values.

function fill(node, attributes, children) {
  for (const [key, value] of Object.entries(attributes)) {
    if (key.startsWith("on")) node[key] = value;
    else node.setAttribute(key, value);
  }
  for (const child of children.flat()) if (child) node.append(child);
  return node;
}

const html = (tag, attributes = {}, ...children) =>
  fill(document.createElement(tag), attributes, children);
const svg = (tag, attributes = {}, ...children) =>
  fill(document.createElementNS("http://www.w3.org/2000/svg", tag), attributes, children);

const note = (...children) => html("p", { class: "note" }, ...children);
const split = (...parts) => html("div", { class: "split" }, ...parts);

function refill(node, ...children) {
  node.replaceChildren();
  return fill(node, {}, children);
}

function section(id, title, controls, ...content) {
  const bar = html("div", { class: "bar" }, html("h2", {}, title), controls);
  return html("section", { id }, bar, ...content);
}

function scaled(value, step, units) {
  let unit = 0;
  for (; value >= 999.5 && unit + 1 < units.length; unit++) value /= step;
  const decimals = unit === 0 || value >= 99.95 ? 0 : value >= 9.995 ? 1 : 2;
  return `${value.toFixed(decimals)} ${units[unit]}`;
}

const time = (ns) => scaled(ns, 1000, ["ns", "µs", "ms", "s"]);
const bytes = (count) => scaled(count, 1024, ["B", "KiB", "MiB", "GiB", "TiB", "PiB"]);
const rate = (unit) => (value) => scaled(value, 1000, ["", "k", "M", "G", "T", "P"]) + unit;
const percent = (share) => `${(100 * share).toFixed(1)}%`;
const figure = (value) => value.toLocaleString("en-US", { maximumSignificantDigits: Number.isInteger(value) ? 21 : 6 });
const counted = (count, noun) => `${figure(count)} ${noun}${count === 1 ? "" : "s"}`;
const sum = (items, value) => items.reduce((total, item) => total + (value(item) ?? 0), 0);
const largest = (items, value) => items.reduce((best, item) => (value(item) > value(best) ? item : best));

// Gives an item for each key, with the sums of the given fields.
function totalsBy(items, keyOf, fields) {
  const totals = new Map();
  for (const item of items) {
    const total = totals.get(keyOf(item));
    if (total) for (const field of fields) total[field] += item[field];
    else totals.set(keyOf(item), { ...item });
  }
  return [...totals.values()];
}

// Control codes and direction overrides are shown, not obeyed.
const printable = (text) =>
  text.replace(/[\p{Cc}\u061c\u200e\u200f\u2028-\u202e\u2066-\u2069]/gu,
    (code) => `\\u{${code.codePointAt(0).toString(16)}}`);

// A name that would show as nothing gets quotes.
const visible = (name) => printable(name.trim() ? name : `"${name}"`);

// A time from the start, as `--from` and `--to` take it.
const seconds = (ns, round = Math.floor) => `${(round(ns / 1e3) / 1e6).toFixed(6)}s`;

// Makes a group of buttons one stop for the Tab key. `moves` says where each arrow key leads.
function moveByArrows(group, moves) {
  group.addEventListener("focusin", ({ target }) => {
    group.querySelector("[tabindex='0']")?.setAttribute("tabindex", -1);
    target.tabIndex = 0;
  });
  group.addEventListener("keydown", (event) => {
    if (!moves[event.key] || event.altKey || event.metaKey) return;
    event.preventDefault();
    moves[event.key](event.target)?.focus();
  });
  return group;
}

// `undo` gives true if it had something to undo. Otherwise the key goes on to the next listener.
function onEscape(node, undo) {
  node.addEventListener("keydown", (event) => {
    if (event.key !== "Escape" || !undo()) return;
    event.preventDefault();
    event.stopImmediatePropagation();
  });
  return node;
}
