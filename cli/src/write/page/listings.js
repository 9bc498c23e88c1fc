// The tables of the report's own figures.

const domainOf = (item) => (item.domain === "default" ? null : item.domain);
// A row of samples in no scope has no calls.
const ofCalls = (key) => (row) => (row.count || !row.functions ? row[key] : null);

function operatorsSection(rows, allSelfNs, showCallers) {
  const durations = ["Min", "Mean", "p50", "p99", "Max"].map((name) => [name, ofCalls(`${name.toLowerCase()}_ns`), time]);
  const differs = rows.some((row) => Math.abs(row.all_threads_ns - row.total_ns) > row.total_ns / 100);
  const columns = [
    ["Name", "name"], ["Domain", domainOf], ["Count", "count", figure], ["Total", "total_ns", time],
    ["Total ±", (row) => row.estimate?.total_error_ns || null, time],
    ["All threads", (row) => (differs ? row.all_threads_ns : null), time],
    ["Self", "self_ns", time], ["Self ±", (row) => row.estimate?.self_error_ns, time],
    ["Self %", (row) => row.self_ns / (allSelfNs || 1), percent],
    ["GPU", "gpu_ns", time], ["GPU self", "gpu_self_ns", time], ...durations,
    ["Waited", (row) => row.waited_ns || null, time],
    ["Queued", (row) => row.queue && row.queue.dependency_wait_ns + row.queue.worker_wait_ns, time],
    ["Compute", "flops_per_s", rate("FLOP/s")], ["Data", "bytes_per_s", rate("B/s")],
  ];
  // The rows come in the order of `--sort`.
  const descendsBy = ([, key, format]) => format && rows.every((row, index) => !index || row[key] <= rows[index - 1][key]);
  const sortedBy = [["Total", "total_ns", time], ...columns].find(descendsBy)?.[0];
  const meaning = "Total is from entry to exit, and Self leaves out the calls and marked waits inside. Self % is of all self time. "
    + (differs ? "All threads is the work in and under it on any thread, which is what the flame graph draws. " : "")
    + (rows.some((row) => row.estimate) ? "Where Total has an error (±), all the row's times and rates are estimates. " : "")
    + "A name leads to its frames and callers.";
  return listing("operators", "Operators", meaning, rows, columns, { sortedBy, links: { Name: showCallers } });
}

function kernelsSection({ kernels, unattributed_ns }, allGpuNs, showCallers) {
  const launchedBy = ({ launchers = [] }) =>
    totalsBy(launchers, (it) => it.name, ["total_ns"]).sort((a, b) => b.total_ns - a.total_ns).map((it) => it.name).join(", ");
  const unattributed = unattributed_ns ? ` ${time(unattributed_ns)} has no known launcher.` : "";
  return listing("kernels", "GPU work", `A name leads to its frames and launchers.${unattributed}`, kernels, [
    ["Name", "name"], ["Launched by", launchedBy], ["Count", "count", figure], ["Total", "total_ns", time],
    ["Share of GPU time", (kernel) => kernel.total_ns / allGpuNs, percent],
    ["Min", "min_ns", time], ["Max", "max_ns", time], ["Data", (kernel) => kernel.bytes || null, bytes],
  ], { sortedBy: "Total", links: { Name: showCallers } });
}

function latencySection(rows, showCallers) {
  const spread = ["p50", "p90", "p99", "p99.9", "Max"].map((name) =>
    [name, (row) => row.latency?.[`${name.toLowerCase().replace(".", "")}_ns`], time]);
  const meaning = "From start to end, with the time for which a call was suspended. Under Operators, a future counts only while it is polled.";
  const count = (row) => row.latency?.count ?? row.count;
  return listing("latency", "Latency", meaning, rows.filter((row) => row.elapsed_ns != null), [
    ["Name", "name"], ["Count", count, figure], ["Elapsed", "elapsed_ns", time],
    ["Mean", (row) => row.elapsed_ns / (count(row) || 1), time], ...spread,
  ], { sortedBy: "Elapsed", links: { Name: showCallers } });
}

const groupsSection = (groups, allSelfNs) => listing("groups", "Groups", "Sums of the operators whose names differ only in numbers.", groups, [
  ["Name", "name"], ["Rows", "rows", figure], ["Count", "count", figure], ["Total", "total_ns", time],
  ["Self", "self_ns", time], ["Self %", (group) => group.self_ns / allSelfNs, percent],
], { sortedBy: "Self" });

const ranksSection = (lags) => listing("ranks", "Slowest rank", null, lags, [
  ["Name", "name"], ["Slowest", "slowest"], ["Its total", "slowest_ns", time],
  ["Over median", (lag) => lag.slowest_ns - lag.median_ns, time],
  ["Median", "median_ns", time], ["Fastest", "fastest_ns", time], ["Ranks", "ranks", figure],
], { sortedBy: "Over median" });

const countersSection = (counters) => listing("counters", "Counters", null, counters, [
  ["Name", "name"], ["Domain", domainOf], ["Updates", "updates", figure],
  ...["Last", "Min", "Mean", "Max"].map((name) => [name, name.toLowerCase(), figure]),
]);

const openSection = (open) => listing("open", "Still open", "These had not ended, and are in no row of Operators.", open, [
  ["Name", "name"], ["Domain", domainOf], ["Inside", (scope) => open[scope.parent]?.name],
  ["Arguments", "args"], ["Thread", "thread"], ["Age", "age_ns", time],
], { sortedBy: "Age" });
