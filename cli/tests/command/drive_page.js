// Uses the page as a reader would, and replaces it with what was seen.
{
  const all = (selector, within = document) => [...within.querySelectorAll(selector)];
  const texts = (selector, within) => all(selector, within).map((node) => node.textContent);
  const named = (selector, text) => all(selector).find((node) => node.textContent === text);
  const operators = () => texts("#operators td:first-child");
  const width = (name) => Math.round((100 * named(".frame", name).offsetWidth) / all(".flame")[0].offsetWidth);
  const type = (text) => {
    all("input")[0].value = text;
    all("input")[0].dispatchEvent(new Event("input"));
  };
  const seen = { title: document.title, injected: all("img, td b, span b").length, byTotal: operators() };

  named("#operators th button", "Self").click();
  seen.bySelf = operators()[0];
  named("#operators th button", "Self").click();
  seen.bySelfReversed = operators()[0];

  type("ATEN");
  seen.found = operators();
  seen.undimmed = texts(".frame:not(.dim)");
  type("");

  seen.widths = [width("aten::addmm")];
  named(".frame", "aten::addmm").click();
  seen.widths.push(width("aten::addmm"), width("cudaLaunchKernel"));
  named("button", "Reset zoom").click();
  seen.widths.push(width("aten::addmm"));
  named("#flame button", "GPU").click();
  seen.gpuWidth = width("aten::addmm");
  seen.busy = texts(".tile").find((text) => text.includes("busy"));

  const memory = document.getElementById("memory-cuda:0");
  const heights = all("path", all("svg", memory)[0]).map((area) => area.getBBox().height);
  seen.legend = texts("span:not(.note)", all(".legend", memory)[0]);
  seen.heights = heights.map((height) => Math.round((100 * height) / heights[0]));
  seen.holders = texts("td:first-child", memory);

  const result = document.createElement("pre");
  result.textContent = JSON.stringify(seen).replace(/[<>&]/g, (mark) => `\\u00${mark.charCodeAt(0).toString(16)}`);
  document.documentElement.replaceChildren(result);
}
