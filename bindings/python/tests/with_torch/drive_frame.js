// Sorts the table and zooms the flame graph, and tells the page round the frame what was seen.
{
  const all = (selector) => [...document.querySelectorAll(selector)];
  const named = (selector, text) => all(selector).find((node) => node.textContent === text);
  const names = () => all("#operators td:first-child").map((node) => node.textContent);
  const byTotal = names().join();
  all("#operators th button")[0].click();
  const order = names().join() !== byTotal && names().at(-1) === "backward" ? "sorted by name" : names();
  const frames = all(".frame").filter((node) => /net|^backward/.test(node.textContent)).length;
  named(".frame", "backward").click();
  const zoom = named(".frame", "backward").offsetWidth / all(".flame")[0].offsetWidth > 0.98 ? "zoomed" : "not zoomed";
  parent.postMessage(`${names().length} rows, ${order}, ${frames} frames, ${zoom}`, "*");
}
