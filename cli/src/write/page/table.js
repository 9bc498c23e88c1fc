// A sortable, searchable table.

const LINES_AT_A_TIME = 500;
const LONGEST_TEXT = 120;

const narrowWindow = matchMedia("(max-width: 700px)");

// Gives a function that shortens one of these texts. Where the starts of two would read alike, each also keeps the place at
// which it parts from the other.
function shortener(texts) {
  const long = [...new Set(texts)].filter((text) => text.length > LONGEST_TEXT).sort();
  const places = new Map(long.map((text, index) => [text, index]));
  function shared(a, b = "") {
    let length = 0;
    while (length < a.length && a[length] === b[length]) length++;
    return length;
  }
  return (text) => {
    if (!places.has(text)) return text;
    const partings = [-1, 1].map((step) => shared(text, long[places.get(text) + step])).filter((at) => at >= LONGEST_TEXT);
    const parts = [...new Set(partings)].sort((a, b) => a - b).map((at) => text.slice(at - 20, at + 40));
    return [text.slice(0, parts.length ? LONGEST_TEXT / 2 : LONGEST_TEXT), ...parts].join("…").toWellFormed();
  };
}

// Text wraps. If it has been shortened, a button shows it whole. With `onclick`, the text is a link.
function wrappedText(text, shortened, onclick) {
  const [whole, start] = [printable(text), printable(shortened)];
  const shown = onclick ? html("button", { class: "link", tabindex: -1, onclick }, start) : html("span", {}, start);
  function toggle() {
    const isWhole = shown.textContent !== whole;
    shown.textContent = isWhole ? whole : start;
    refill(more, isWhole ? "less" : "… more").setAttribute("aria-expanded", isWhole);
  }
  const more = whole !== start && html("button", { class: "more", tabindex: -1, "aria-expanded": false, onclick: toggle }, "… more");
  return html("div", {}, shown, more);
}

// A column is [heading, key or function, format]; one with no format holds text.
// `links` says by heading what a click on a text does. `sortedBy` is the heading of the main figure.
function table(items, specifications, { sortedBy, links = {}, isSearched = true, isShortened = true } = {}) {
  const columns = specifications
    .map(([heading, key, format]) => {
      const value = typeof key === "function" ? key : (item) => item[key];
      const shorten = format || !isShortened ? (text) => text : shortener(items.map((item) => value(item) ?? ""));
      return { heading, value, format, shorten };
    })
    .filter((column, index) => !index || items.some((item) => (column.value(item) ?? "") !== ""));
  const texts = columns.filter((column) => !column.format);
  const main = columns.find((column) => column.heading === sortedBy);
  // A row is made once, so that a button in it can get the focus back after a redraw.
  const rows = new Map();
  let order = main;
  let descending = true;
  let shown = LINES_AT_A_TIME;

  function compare(left, right) {
    const [a, b] = [order.value(left), order.value(right)];
    const ascending = order.format ? (a ?? -1) - (b ?? -1) : (a ?? "").localeCompare(b ?? "");
    return descending ? -ascending : ascending;
  }

  function cell(column, item) {
    const [value, link] = [column.value(item), links[column.heading]];
    if (value == null) return html("td");
    if (!column.format) {
      const text = column === columns[0] ? visible(value) : value;
      return html("td", { class: "text" }, wrappedText(text, text.length > LONGEST_TEXT ? column.shorten(value) : text, link && (() => link(item))));
    }
    const bar = `background: linear-gradient(to left, var(--share) ${percent(value)}, transparent 0)`;
    return html("td", column.format === percent ? { style: bar } : {}, column.format(value));
  }

  // In a narrow window, the main figure stands beside the name.
  function arranged() {
    const first = narrowWindow.matches ? [columns[0], main ?? columns.find((column) => column.format)] : [];
    return [...new Set([...first.filter(Boolean), ...columns])];
  }

  function row(item) {
    if (!rows.has(item)) rows.set(item, html("tr", {}, arranged().map((column) => cell(column, item))));
    return rows.get(item);
  }

  function arrange() {
    rows.clear();
    refill(head, arranged().map((column) => headings[columns.indexOf(column)]));
    draw(0);
  }

  // The names stay while the rest scrolls under them. A figure that is partly under them would read as another figure, so
  // the names' cells cover the rest of it.
  function coverCutFigure() {
    const edge = head.cells[0].getBoundingClientRect().right;
    const cut = [...head.cells].slice(1).find((it) => it.getBoundingClientRect().right > edge);
    const { left, right } = cut?.getBoundingClientRect() ?? {};
    scroller.style.setProperty("--cover", `${cut?.className === "" && left < edge - 4 ? right - edge : 0}px`);
  }

  function heading(column) {
    const onclick = () => {
      descending = column === order ? !descending : Boolean(column.format);
      order = column;
      draw(0);
    };
    return html("th", column.format ? {} : { class: "text" }, html("button", { onclick }, column.heading));
  }

  function neighbour(button, step) {
    const buttons = [...body.querySelectorAll("button")];
    return buttons[buttons.indexOf(button) + step];
  }

  function showMore() {
    shown += LINES_AT_A_TIME;
    draw(scroller.scrollTop);
    body.rows[shown - LINES_AT_A_TIME].querySelector("button")?.focus();
  }

  function draw(scrollTop) {
    const isFiltered = isSearched && search.text();
    const found = items.filter((item) => !isFiltered || texts.some((column) => search.matches(column.value(item) ?? "")));
    if (order) found.sort(compare);
    refill(body, found.slice(0, shown).map(row));
    for (const button of body.querySelectorAll("[tabindex='0']")) button.tabIndex = -1;
    body.querySelector("button")?.setAttribute("tabindex", 0);
    headings.forEach((node, index) => {
      if (columns[index] !== order) node.removeAttribute("aria-sort");
      else node.setAttribute("aria-sort", descending ? "descending" : "ascending");
    });
    more.textContent = `Show more of the other ${found.length - shown}`;
    more.hidden = found.length <= shown;
    count.textContent = isFiltered ? `The search matches ${found.length} of ${counted(items.length, "row")}.` : "";
    scroller.scrollTop = scrollTop;
  }

  const headings = columns.map(heading);
  const body = moveByArrows(html("tbody"), { ArrowDown: (from) => neighbour(from, 1), ArrowUp: (from) => neighbour(from, -1) });
  const [more, count] = [html("button", { onclick: showMore }), html("p", { class: "note count" })];
  const head = html("tr");
  const scroller = html("div", { class: "scroll", onscroll: coverCutFigure }, html("table", {}, html("thead", {}, head), body), more);
  if (isSearched) view.listeners.push((before) => before.search !== view.state.search && draw(0));
  narrowWindow.addEventListener("change", arrange);
  arrange();
  return html("div", {}, scroller, count);
}

// A section with one table and what its figures mean. It is left out if it would be empty.
const listing = (id, title, meaning, items, columns, options) =>
  items?.length && section(id, title, [], table(items, columns, options), meaning && note(meaning));
