// What `opscope explain` found, and the tables behind that.

// Findings put names between backticks as Markdown does: a name with backticks of its own has more of them, and spaces.
function sentence(text) {
  const parts = printable(text).split(/(?<!`)(`+)(?!`)(.+?)(?<!`)\1(?!`)/);
  return parts.map((part, index) => [part, null, html("code", {}, parts[index - 1]?.length > 1 ? part.slice(1, -1) : part)][index % 3]);
}

function findingsSection({ wall_ns, process, findings, assumes, advice, warnings }, cautions) {
  const items = (texts) => texts.map((text) => html("li", {}, sentence(text)));
  const newWarnings = warnings.filter((warning) => !cautions.some((caution) => warning.endsWith(caution)));
  return section("findings", `Where the ${time(wall_ns)}${process ? ` of ${printable(process)}` : ""} went`, [],
    html("ol", {}, items(findings.map((finding) => finding.text))),
    assumes && html("p", { class: "note" }, assumes),
    newWarnings.map((warning) => html("div", { class: "warning" }, printable(warning))),
    advice.length && html("details", {}, html("summary", {}, "How to learn more"), html("ul", {}, items(advice))));
}

function explanationTables({ critical_path: path, process, threads, operators, slowest, gpus, ranks }, showCall) {
  const whose = process ? ` of ${printable(process)}` : "";
  const ifAny = (key) => (item) => item[key] || null;
  const hasThreads = threads.filter((thread) => thread.process === process).length > 1;
  const idleBy = gpus.filter((gpu) => gpu.process === process).flatMap((gpu) => gpu.idle_by.map((by) => ({ ...by, gpu })));
  return [
    listing("path", `Critical path${whose}, ${time(path.length_ns)}`,
      "The chain of work that the end of the run waited for. Only what is on it can shorten the run. A time is the operator's, under all its callers.", path.rows, [
        ["Name", "name"], ["Mostly under", "mostly_under"], ["Time", "ns", time],
        ["Share of the path", (row) => row.ns / (path.length_ns || 1), percent], ["Of it waiting", ifAny("waiting_ns"), time],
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
    listing("slowest", `Slowest calls${whose}`, "Of the operators whose calls differ most. A name shows its call on the timeline.", slowest, [
      ["Name", "name"], ["Grew most in", "grew_most_in"], ["At", "start_ns", seconds],
      ["Time of day", "time_of_day"],
      ["Took", "elapsed_ns", time], ["Median", "median_elapsed_ns", time], ["Arguments", "args"],
    ], { sortedBy: "Took", links: { Name: (call) => showCall(slowest.indexOf(call)) } }),
    listing("idle", `While a GPU${whose} is idle`, "What the host was in meanwhile.", idleBy, [
      ["Name", "name"], ["GPU", (by) => by.gpu.device], ["Time", "ns", time],
      ["Share of its idle time", (by) => by.ns / (by.gpu.idle_ns || 1), percent],
    ], { sortedBy: "Time" }),
    listing("meetings", "Where ranks wait for each other", null, ranks, [
      ["Name", "name"], ["Last", "last"], ["Which is slow in", "slow_in"],
      ["By", ifAny("slow_by_ns"), time], ["Others wait", "wait_ns", time],
    ], { sortedBy: "Others wait" }),
  ];
}
