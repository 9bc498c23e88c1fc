// A sortable, searchable table.

const LINES_AT_A_TIME = 500;

// A column is [heading, key or function, format]; one with no format holds text.
function table(items, specifications, sortedBy) {
  const columns = specifications
    .map(([heading, key, format]) => {
      const value = typeof key === "function" ? key : (item) => item[key];
      return { heading, value, format };
    })
    .filter((column) => items.some((item) => column.value(item) != null));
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
    const value = column.value(item);
    if (!column.format) {
      const text = printable(value ?? "");
      return html("td", { class: "text", title: text }, text);
    }
    if (value == null) return html("td");
    const bar = `background: linear-gradient(to left, var(--share) ${percent(value)}, transparent 0)`;
    return html("td", column.format === percent ? { style: bar } : {}, column.format(value));
  }

  function heading(column) {
    const onclick = () => {
      descending = column === order ? !descending : Boolean(column.format);
      order = column;
      draw();
    };
    return html("th", column.format ? {} : { class: "text" }, html("button", { onclick }, column.heading));
  }

  const [headings, body] = [columns.map(heading), html("tbody")];
  const more = html("button", { onclick: () => ((shown += LINES_AT_A_TIME), draw()) });
  const none = html("div", { class: "note" }, "Nothing to show.");

  function draw() {
    const found = items.filter((item) => texts.some((column) => search.matches(column.value(item) ?? "")));
    if (order) found.sort(compare);
    const line = (item) => html("tr", {}, columns.map((column) => cell(column, item)));
    body.replaceChildren();
    fill(body, {}, found.slice(0, shown).map(line));
    headings.forEach((node, index) => {
      if (columns[index] !== order) node.removeAttribute("aria-sort");
      else node.setAttribute("aria-sort", descending ? "descending" : "ascending");
    });
    more.textContent = `Show more of the other ${found.length - shown}`;
    more.hidden = found.length <= shown;
    none.hidden = found.length > 0;
  }

  search.listeners.push(draw);
  draw();
  const grid = html("table", {}, html("thead", {}, html("tr", {}, headings)), body);
  return html("div", { class: "scroll" }, grid, more, none);
}
