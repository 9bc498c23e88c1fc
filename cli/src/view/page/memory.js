// Memory over time, stacked by tag, and the holders at the peak.

const TAG_COLOURS = ["#4c86e8", "#f0983a", "#3fae7c", "#d9596b", "#9572d6", "#36adc2", "#c9b037", "#d97bbd"];
const CHART = { width: 620, height: 170, left: 62, right: 8, top: 16, bottom: 18 };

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

function memoryChart(series, wallNs, isAlone) {
  const { height, left, right, top, bottom } = CHART;
  const width = CHART.width * (isAlone ? 2 : 1);
  const { samples } = series;
  const peak = samples.reduce((highest, sample) => (sample.total > highest.total ? sample : highest));
  const end = Math.max(wallNs, samples.at(-1).ns, 1);
  const x = (ns) => (left + ((width - left - right) * Math.max(ns, 0)) / end).toFixed(1);
  const y = (size) => (height - bottom - ((height - top - bottom) * size) / (peak.total || 1)).toFixed(1);
  const label = (at, level, anchor, text) => svg("text", { x: at, y: level, "text-anchor": anchor }, text);

  const layers = layersOf(series);
  const areas = layers.map((layer, index) => {
    const stacked = (sample) => sum(layers.slice(0, index + 1), (below) => below.size(sample));
    const steps = samples.map((sample) => `H${x(sample.ns)}V${y(stacked(sample))}`).join("");
    const outline = `M${x(samples[0].ns)} ${y(0)}${steps}H${x(end)}V${y(0)}Z`;
    return svg("path", { d: outline, fill: layer.colour }, svg("title", {}, printable(layer.name)));
  });
  const axes = [0, 0.5, 1].flatMap((share) => [
    svg("line", { x1: left, x2: width - right, y1: y(share * peak.total), y2: y(share * peak.total) }),
    label(left - 5, Number(y(share * peak.total)) + 4, "end", bytes(share * peak.total)),
    label(x(share * end), height - 3, ["start", "middle", "end"][2 * share], time(share * end)),
  ]);
  const marker = [
    svg("line", { class: "peak", x1: x(peak.ns), x2: x(peak.ns), y1: top - 3, y2: y(0) }),
    label(x(peak.ns), 10, peak.ns > end / 2 ? "end" : "start", `peak at ${time(Math.max(peak.ns, 0))}`),
  ];
  const key = (layer) => html("span", {}, html("i", { style: `background: ${layer.colour}` }), printable(layer.name));
  const attributes = { viewBox: `0 0 ${width} ${height}`, role: "img", "aria-label": "Memory over time" };
  return html("div", {},
    svg("svg", attributes, axes, areas.reverse(), marker),
    html("div", { class: "legend" }, html("span", { class: "note" }, printable(series.device)), layers.map(key)));
}

function memorySection(device, allSeries, wallNs) {
  const isOn = (series) => series.device === device.device || series.device.startsWith(`${device.device}, `);
  const holders = device.holders.filter((holder) => holder.at_peak_bytes || holder.live_bytes);
  const own = allSeries.filter(isOn);
  const charts = own.map((series) => memoryChart(series, wallNs, own.length === 1 && !holders.length));
  const list = holders.length && table(holders, [
    ["Holder", (holder) => [holder.tag, holder.name].filter(Boolean).join(":") || "(untagged)"],
    ["Allocated in", "path"],
    ["At peak", "at_peak_bytes", bytes],
    ["Share", (holder) => holder.at_peak_bytes / (device.peak_bytes || 1), percent],
    ["At end", "live_bytes", bytes],
  ], "At peak");
  const sizes = [["peak", "peak_bytes"], ["live", "live_bytes"], ["pooled", "pooled_bytes"], ["untracked", "untracked_bytes"]]
    .filter(([, key]) => device[key])
    .map(([name, key]) => `${bytes(device[key])} ${name}`);
  const missing = charts.length ? [] : ["memory over time needs a trace"];
  const note = html("span", { class: "note" }, [...sizes, ...missing].join(" · "));
  return section(`memory-${device.device}`, `Memory on ${printable(device.device)}`, note,
    html("div", { class: "split" }, charts, list));
}
