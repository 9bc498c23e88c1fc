// Puts the page together.

function tile(name, value, share, base) {
  const meter = share != null && html("div", { class: "meter" }, html("div", { style: `width: ${percent(share)}` }));
  return html("div", { class: "tile" }, printable(name), html("b", {}, value), base, meter);
}

function summary(report, calls) {
  return html("div", { class: "tiles" },
    report.runs && (report.runs.chosen
      ? tile("Run", `${report.runs.chosen} of ${report.runs.count}`)
      : tile("Runs added up", figure(report.runs.count))),
    tile("Wall time", time(report.wall_ns)),
    tile("Calls", figure(calls)),
    report.sampling && tile("Samples", figure(report.sampling.samples)),
    (report.gpu?.devices ?? []).map((gpu) =>
      tile(`${gpu.device} busy for ${time(gpu.busy_ns)}`, percent(gpu.busy_share), gpu.busy_share, ` of the ${time(gpu.watched_ns)} recorded`)),
    (report.memory?.devices ?? []).map((memory) => tile(`${memory.device} peak memory`, bytes(memory.peak_bytes))));
}

function page(data) {
  const { files, cautions, filtered, report, groups, lags, series, explanation, why_unexplained, all_calls, all_self_ns, all_gpu_ns } = data;
  const title = printable(files.length > 1 ? `${files[0]} and ${files.length - 1} more` : files[0]);
  document.title = `${title} · opscope`;
  const nodes = callTree(report, data.launches, { host: all_self_ns, gpu: report.gpu ? all_gpu_ns : 0 });
  const flame = flameGraph(nodes, Boolean(report.gpu));
  const showCallers = nodes.length > 1 ? callersView(flame, nodes) : null;
  const timeline = explanation?.timeline && timelineSection(explanation, data.export_arguments);
  fill(document.querySelector("main"), {}, [
    html("header", {}, html("h1", {}, "opscope ", html("span", {}, title)), searchBox(flame.reveal)),
    filtered && html("div", { id: "filtered", class: "warning" }, `This page is filtered, which changes no share, finding or timeline (${filtered}).`),
    explanation?.within && html("div", { class: "warning" }, `The tables, shares and findings are of the calls of ${printable(explanation.within.name)}, and of what ran under them.`),
    cautions.map((caution) => html("div", { class: "warning" }, printable(caution))),
    report.memory && failuresSection(report.memory),
    explanation ? findingsSection(explanation, cautions) : html("p", { id: "findings", class: "note" }, sentence(`No findings or timeline: ${why_unexplained}`)),
    summary(report, all_calls),
    showCallers && flame.element,
    operatorsSection(report.rows, all_self_ns, showCallers),
    timeline?.element,
    report.sampling && sampledSections(report, showCallers),
    groupsSection(groups, all_self_ns),
    report.gpu && kernelsSection(report.gpu, all_gpu_ns, showCallers),
    latencySection(report.rows, showCallers),
    (report.memory?.devices ?? []).map((device) => memorySection(device, series, report.wall_ns)),
    explanation && explanationTables(explanation, timeline?.showCall),
    ranksSection(lags),
    countersSection(report.counters),
    openSection(report.open),
  ]);
}

page(JSON.parse(document.getElementById("data").textContent));
