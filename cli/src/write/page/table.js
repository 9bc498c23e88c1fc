// A sortable, searchable table.

const LINES_AT_A_TIME = 500;
const LONGEST_TEXT = 120;

// Text wraps. If it is very long, a button shows the rest. With `onclick`, the text is a link.
function wrappedText(text, onclick) {
  const [whole, start] = [printable(text), printable([...text].slice(0, LONGEST_TEXT).join(""))];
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
// `links` says by heading what a click on a text does.
function table(items, specifications, { sortedBy, links = {}, isSearched = true } = {}) {
  const columns = specifications
    .map(([heading, key, format]) => {
      const value = typeof key === "function" ? key : (item) => item[key];
      return { heading, value, format };
    })
    .filter((column) => items.some((item) => (column.value(item) ?? "") !== ""));
  const texts = columns.filter((column) => !column.format);
  let order = columns.find((column) => column.heading === sortedBy);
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
    if (!column.format) return html("td", { class: "text" }, wrappedText(value, link && (() => link(item))));
    const bar = `background: linear-gradient(to left, var(--share) ${percent(value)}, transparent 0)`;
    return html("td", column.format === percent ? { style: bar } : {}, column.format(value));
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
    const isFiltered = isSearched && search.text;
    const found = items.filter((item) => !isFiltered || texts.some((column) => search.matches(column.value(item) ?? "")));
    if (order) found.sort(compare);
    refill(body, found.slice(0, shown).map((item) => html("tr", {}, columns.map((column) => cell(column, item)))));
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
  const scroller = html("div", { class: "scroll" }, html("table", {}, html("thead", {}, html("tr", {}, headings)), body), more);
  if (isSearched) search.listeners.push(() => draw(0));
  draw(0);
  return html("div", {}, scroller, count);
}

// A section with one table and what its figures mean. It is left out if it would be empty.
const listing = (id, title, meaning, items, columns, options) =>
  items?.length && section(id, title, [], table(items, columns, options), meaning && note(meaning));
