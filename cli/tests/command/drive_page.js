// What the tests use to find things in the page, and to read them as a user sees them.
{
  const all = (selector) => [...document.querySelectorAll(selector)];
  const one = (selector) => all(selector)[0];
  const texts = (selector) => all(selector).map((node) => node.textContent);
  const named = (selector, text) => all(selector).find((node) => node.textContent === text);
  const frame = (name) => named(".frame", name);
  const focused = () => document.activeElement.textContent;
  const operators = () => texts("#operators td:first-child");
  const settled = () => new Promise((done) => requestAnimationFrame(() => requestAnimationFrame(() => setTimeout(done))));

  // In percent of the graph's width.
  const width = (name) => Math.round((100 * frame(name).offsetWidth) / one(".flame").offsetWidth);

  // The rows of one of a section's tables, each with the cells under these headings.
  function cells(id, headings, place = 0) {
    const grid = document.getElementById(id).querySelectorAll("table")[place];
    const known = [...grid.tHead.rows[0].cells].map((cell) => cell.textContent);
    return [...grid.tBodies[0].rows].map((row) => headings.map((heading) => row.cells[known.indexOf(heading)].textContent).join(" | "));
  }

  async function middleOf(node) {
    node.scrollIntoView({ block: "nearest", inline: "nearest" });
    await settled();
    const { x, y, width, height } = node.getBoundingClientRect();
    return { x: x + width / 2, y: y + height / 2 };
  }

  // Whether nothing covers the element's middle, and that is inside the window.
  function isInView(node) {
    const { x, y, width, height } = node.getBoundingClientRect();
    return node.contains(document.elementFromPoint(x + width / 2, y + height / 2));
  }

  // For each end of a cell's text, whether it can be seen.
  function endsInView(cell) {
    const range = document.createRange();
    range.selectNodeContents(cell);
    const { left, right, top } = range.getBoundingClientRect();
    return [left + 1, right - 1].map((x) => cell.contains(document.elementFromPoint(x, top + 5)));
  }
  const isWhole = (cell) => endsInView(cell).every(Boolean);
  const hasLostItsStart = (cell) => !cell.matches(".text") && endsInView(cell).join() === "false,true";

  // The texts whose contrast with their background is under the 4.5 to 1 that WCAG asks for.
  function faintTexts() {
    const channels = (colour) => colour.match(/[\d.]+/g).map(Number);
    const linear = (value) => (value <= 10 ? value / 3294.6 : ((value / 255 + 0.055) / 1.055) ** 2.4);
    const luminance = ([red, green, blue]) => 0.2126 * linear(red) + 0.7152 * linear(green) + 0.0722 * linear(blue);
    function background(node) {
      const colour = channels(getComputedStyle(node).backgroundColor);
      return colour[3] === 0 ? background(node.parentElement) : colour;
    }
    function isFaint(node) {
      const { color, opacity } = getComputedStyle(node);
      const levels = [channels(color), background(node)].map((colour) => luminance(colour) + 0.05);
      return opacity < 1 || Math.max(...levels) / Math.min(...levels) < 4.5;
    }
    const hasText = (node) => [...node.childNodes].some((child) => child instanceof Text);
    return all("main :not(:disabled)").filter(hasText).filter(isFaint).map((node) => node.textContent);
  }

  Object.assign(window, { all, one, texts, named, frame, focused, operators, settled, width, cells, middleOf, isInView, isWhole, hasLostItsStart, faintTexts });
}
