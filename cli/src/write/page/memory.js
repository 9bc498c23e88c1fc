// Who holds memory, and the allocations that failed.

const HOLDER_COLUMNS = [
  ["Holder", (holder) => [holder.tag, holder.name].filter(Boolean).join(":") || "(untagged)"],
  ["Allocated in", "path"],
];

// A holder tagged `outer:inner` counts under `outer` too.
function totalsByTag(holders) {
  const underEachTag = (holder) =>
    (holder.tag ?? "(untagged)").split(":").map((_, last, tags) => ({ ...holder, tag: tags.slice(0, last + 1).join(":") }));
  return totalsBy(holders.flatMap(underEachTag), (holder) => holder.tag, ["at_peak_bytes", "live_bytes"]);
}

function memorySection(device, allSeries, wallNs) {
  const isOn = (series) => series.device === device.device || series.device.startsWith(`${device.device}, `);
  const charts = allSeries.filter(isOn).map((series) => memoryChart(series, wallNs));
  const holders = device.holders.filter((holder) => holder.at_peak_bytes || holder.live_bytes);
  const list = (items, columns) => table(items, [
    ...columns,
    ["At peak", "at_peak_bytes", bytes],
    ["Share of the peak", (holder) => holder.at_peak_bytes / (device.peak_bytes || 1), percent],
    ["At end", "live_bytes", bytes],
  ], { sortedBy: "At peak" });
  const tags = holders.some((holder) => holder.tag) && list(totalsByTag(holders), [["Tag", "tag"]]);
  const sizes = ["peak", "live", "pooled", "untracked", "resident"]
    .filter((name) => device[`${name}_bytes`])
    .map((name) => `${bytes(device[`${name}_bytes`])} ${name}`);
  const missing = charts.length ? [] : ["memory over time needs a trace"];
  return section(`memory-${device.device}`, `Memory on ${printable(device.device)}`, note([...sizes, ...missing].join(" · ")),
    split(charts, tags), holders.length && list(holders, HOLDER_COLUMNS));
}

function failuresSection({ failed_allocations: count, failures = [] }) {
  function describe(failure, index) {
    const who = (failure.tag ? ` for ${failure.tag}` : "") + (failure.path ? ` in ${failure.path}` : "");
    const then = `at ${time(failure.at_ns)}, with ${bytes(failure.live_bytes)} live and ${bytes(failure.pooled_bytes)} pooled`;
    const holders = table(failure.top_holders, [
      ...HOLDER_COLUMNS, ["Held then", "live_bytes", bytes],
      ["Share of all live", (holder) => holder.live_bytes / (failure.live_bytes || 1), percent],
    ], { sortedBy: "Held then", isSearched: false });
    const summary = html("summary", {}, html("b", {}, bytes(failure.requested_bytes)), printable(` on ${failure.device}${who} failed ${then}`));
    return html("details", index ? {} : { open: "" }, summary, holders);
  }
  const rest = count > failures.length && note(`The report does not list the other ${figure(count - failures.length)}.`);
  return count && section("failures", counted(count, "failed allocation"), [], failures.map(describe), rest);
}
