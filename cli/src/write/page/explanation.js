// What `opscope explain` found, and the tables behind that.

// Findings put names between backticks.
const sentence = (text) =>
  printable(text).split(/`([^`]*)`/).map((part, index) => (index % 2 ? html("code", {}, part) : part));

function findingsSection({ wall_ns, process, findings, assumes, advice, warnings }, cautions) {
  const items = (texts) => texts.map((text) => html("li", {}, sentence(text)));
  const newWarnings = warnings.filter((warning) => !cautions.some((caution) => warning.endsWith(caution)));
  return section("findings", `Where the ${time(wall_ns)}${process ? ` of ${printable(process)}` : ""} went`, [],
    html("ol", {}, items(findings.map((finding) => finding.text))),
    assumes && html("p", { class: "note" }, assumes),
    newWarnings.map((warning) => html("div", { class: "warning" }, sentence(warning))),
    advice.length && html("details", {}, html("summary", {}, "How to learn more"), html("ul", {}, items(advice))));
}

function explanationTables({ critical_path: path, process, threads, operators, slowest, gpus, ranks }) {
  const whose = process ? ` of ${printable(process)}` : "";
  const ifAny = (key) => (item) => item[key] || null;
  const hasThreads = threads.filter((thread) => thread.process === process).length > 1;
  const idleBy = gpus.filter((gpu) => gpu.process === process).flatMap((gpu) => gpu.idle_by.map((by) => ({ ...by, gpu })));
  return [
    listing("path", `Critical path${whose}, ${time(path.length_ns)}`,
      "The chain of work that the end of the run waited for. Only what is on it can shorten the run.", path.rows, [
        ["Name", "name"], ["Mostly under", "mostly_under"], ["Time", "ns", time],
        ["Share", (row) => row.ns / (path.length_ns || 1), percent], ["Of it waiting", ifAny("waiting_ns"), time],
        ["Preempted", ifAny("preempted_ns"), time],
      ], { sortedBy: "Time" }),
    split(
      listing("threads", "Threads", "A thread is waiting in a marked wait, and idle outside all scopes.", threads, [
        ["Thread", "name"], ["Process", "process"], ["Busy", "busy_ns", time],
        ["Busy %", (thread) => thread.busy_ns / (thread.busy_ns + thread.waiting_ns + (thread.preempted_ns ?? 0) + thread.idle_ns || 1), percent],
        ["Waiting", "waiting_ns", time], ["Preempted", "preempted_ns", time], ["Idle", "idle_ns", time],
      ], { sortedBy: "Busy" }),
      listing("parallelism", `Parallelism${whose}`,
        "End to end lasts until the work under a call has ended. Busy is on all threads.", hasThreads && operators.filter((it) => it.busy_ns), [
          ["Name", "name"], ["End to end", "end_to_end_ns", time], ["Busy", "busy_ns", time],
          ["Threads at once", "parallelism", (threads) => threads.toFixed(2)],
        ], { sortedBy: "Busy" })),
    listing("slowest", `Slowest calls${whose}`, "Of the operators whose calls differ most.", slowest, [
      ["Name", "name"], ["Grew most in", "grew_most_in"], ["At", "start_ns", (ns) => `${(Math.floor(ns / 1e3) / 1e6).toFixed(6)}s`],
      ["Time of day", "time_of_day"],
      ["Took", "elapsed_ns", time], ["Median", "median_elapsed_ns", time], ["Arguments", "args"],
    ], { sortedBy: "Took" }),
    listing("idle", `While a GPU${whose} is idle`, "What the host was in meanwhile.", idleBy, [
      ["Name", "name"], ["GPU", (by) => by.gpu.device], ["Time", "ns", time],
      ["Share", (by) => by.ns / (by.gpu.idle_ns || 1), percent],
    ], { sortedBy: "Time" }),
    listing("meetings", "Where ranks wait for each other", null, ranks, [
      ["Name", "name"], ["Last", "last"], ["Which is slow in", "slow_in"],
      ["By", ifAny("slow_by_ns"), time], ["Others wait", "wait_ns", time],
    ], { sortedBy: "Others wait" }),
  ];
}
