// Memory over time, stacked by tag. The labels are outside the drawing, so they keep their size.

const TAG_COLOURS = ["#4c86e8", "#f0983a", "#3fae7c", "#d9596b", "#9572d6", "#36adc2", "#c9b037", "#d97bbd"];
// The drawing's own width and height. It is stretched to fit.
const CHART_UNITS = 1000;

// The largest tags, and then all the rest.
function layersOf({ tags, samples }) {
  const held = (index) => (sample) => sample.tagged[index] ?? 0;
  const layers = tags
    .map((name, index) => ({ name, size: held(index), peak: Math.max(...samples.map(held(index))) }))
    .sort((a, b) => b.peak - a.peak)
    .slice(0, TAG_COLOURS.length)
    .map((layer, index) => ({ ...layer, colour: TAG_COLOURS[index] }));
  const rest = (sample) => Math.max(0, sample.total - sum(layers, (layer) => layer.size(sample)));
  const name = tags.length > layers.length ? "other" : tags.length ? "untagged" : "allocated";
  return samples.some(rest) ? [...layers, { name, size: rest, colour: "#98a2b3" }] : layers;
}

function memoryChart(series, wallNs) {
  const [{ samples }, layers] = [series, layersOf(series)];
  const peak = largest(samples, (sample) => sample.total);
  const end = Math.max(wallNs, samples.at(-1).ns, 1);
  const x = (ns) => ((CHART_UNITS * Math.max(ns, 0)) / end).toFixed(1);
  const y = (size) => (CHART_UNITS * (1 - size / (peak.total || 1))).toFixed(1);
  const areas = layers.map((layer, index) => {
    const stacked = (sample) => sum(layers.slice(0, index + 1), (below) => below.size(sample));
    const steps = samples.map((sample) => `H${x(sample.ns)}V${y(stacked(sample))}`).join("");
    return svg("path", { d: `M${x(samples[0].ns)} ${y(0)}${steps}H${x(end)}V${y(0)}Z`, fill: layer.colour });
  });
  let current;

  // Puts the cursor on a sample, or on a later time at which its sizes still hold.
  function point(sample, ns = sample.ns) {
    current = sample;
    fill(cursor, { x1: x(ns), x2: x(ns) }, []);
    const total = `${series.device} at ${time(Math.max(ns, 0))}: ${bytes(sample.total)}${sample === peak ? ", the peak" : ""}`;
    const key = (layer) =>
      html("span", {}, html("i", { style: `background: ${layer.colour}` }), `${printable(layer.name)} ${bytes(layer.size(sample))}`);
    refill(legend, html("b", {}, printable(total)), layers.map(key));
    return true;
  }

  function onpointermove({ clientX }) {
    const { left, width } = plot.getBoundingClientRect();
    const ns = end * Math.min(Math.max((clientX - left) / width, 0), 1);
    point(samples.findLast((sample) => sample.ns <= ns) ?? { ns, total: 0, tagged: [] }, ns);
  }

  function onkeydown(event) {
    const many = Math.ceil(samples.length / 20);
    const step = { ArrowLeft: -1, ArrowRight: 1, PageUp: -many, PageDown: many, Home: -Infinity, End: Infinity }[event.key];
    if (!step || event.altKey || event.metaKey) return;
    event.preventDefault();
    point(samples[Math.min(Math.max(samples.indexOf(current) + step, 0), samples.length - 1)]);
  }

  const [cursor, legend] = [svg("line", { y1: 0, y2: CHART_UNITS }), html("div", { class: "legend", role: "status" })];
  const plot = svg("svg", {
    viewBox: `0 0 ${CHART_UNITS} ${CHART_UNITS}`, preserveAspectRatio: "none",
    tabindex: 0, role: "img", "aria-label": "Memory over time. The arrow keys move through it.",
    onkeydown, onpointermove, onpointerdown: onpointermove,
    onpointerleave: ({ pointerType }) => pointerType === "mouse" && point(peak),
  }, areas.reverse(), cursor);
  const axis = (name, labels) => html("div", { class: name }, labels.map((label) => html("span", {}, label)));
  onEscape(plot, () => current !== peak && point(peak));
  point(peak);
  return html("div", { class: "chart" },
    axis("sizes", [1, 0.5, 0].map((share) => bytes(share * peak.total))), plot,
    axis("times", [0, 0.5, 1].map((share) => time(share * end))), legend);
}
