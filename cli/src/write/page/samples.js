// The tables of what stack samples and switches show.

const isFunction = (node) => node.domain === "[function]";

function sourcePlace({ name, lines: [place] = [] }) {
  if (!place?.file) return place && `under ${place.function}`;
  return `${place.file.split("/").pop()}:${place.line}${place.function === name ? "" : `, in ${place.function}`}`;
}

function sampledSections({ rows, sampling }, showCallers) {
  const ifAny = (key) => (item) => item[key] || null;
  const states = [["On a core", "on_cpu_ns", time], ["Asleep", ifAny("asleep_ns"), time], ["Preempted", ifAny("preempted_ns"), time]];
  const sampled = rows.filter((row) => row.functions && row.self_ns);
  const functions = sampled.flatMap((row) => row.functions.map((it) => ({ ...it, row })));
  const basis = `${counted(sampling.samples, "sample")}, one for each ${time(sampling.period_ns)} on a core`
    + `${sampling.has_kernel ? "" : " outside the kernel"}. Lost: ${sampling.lost_samples}. Stacks that were cut: ${sampling.cut_stacks}.`;
  const showFunction = showCallers && (({ name }) => showCallers({ name, domain: "[function]" }));
  return [
    listing("functions", "Functions in self time", `Estimated from ${basis}`, functions, [
      ["Function", "name"], ["Operator", (it) => it.row.name], ["Mostly at", sourcePlace], ["Self", "self_ns", time],
      ["Of its row on a core", (it) => it.self_ns / (it.row.on_cpu_ns || 1), percent], ["Total", "total_ns", time], ["Samples", "samples", figure],
    ], { sortedBy: "Self", links: { Function: showFunction } }),
    listing("states", "Self time by state", "From the kernel's record of every switch.", sampled, [
      ["Name", "name"], ["Mostly asleep on", ({ sleeps: [first] = [], asleep_ns }) => (first?.ns > asleep_ns / 2 ? first.on : null)], ...states,
      ["Compute on a core", "on_cpu_flops_per_s", rate("FLOP/s")], ["Data on a core", "on_cpu_bytes_per_s", rate("B/s")],
    ], { sortedBy: "On a core" }),
    listing("sampled-threads", "Sampled threads", "Over their whole lives, in scopes or not.", sampling.threads, [
      ["Thread", "name"], ["Process", "process"], ["Threads", "count", figure], ...states, ["Samples", "samples", figure],
      ["In no scope", (it) => (it.samples ? it.unscoped_samples / it.samples : null), percent],
    ], { sortedBy: "On a core" }),
    listing("annotate", "Worth annotating", "Functions that ran in no scope, and at which the time divides.", sampling.worth_annotating, [
      ["Function", "name"], ["In and under it", "total_ns", time], ["Samples", "total_samples", figure],
    ], { sortedBy: "In and under it", links: { Function: showFunction } }),
  ];
}
