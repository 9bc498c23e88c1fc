// Puts the page together.

function tile(name, value, share) {
  const meter = share != null && html("div", { class: "meter" }, html("div", { style: `width: ${percent(share)}` }));
  return html("div", { class: "tile" }, printable(name), html("b", {}, value), meter);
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
      tile(`${gpu.device} busy for ${time(gpu.busy_ns)}`, percent(gpu.busy_share), gpu.busy_share)),
    (report.memory?.devices ?? []).map((memory) => tile(`${memory.device} peak memory`, bytes(memory.peak_bytes))));
}

function page({ files, cautions, report, groups, lags, series, launches, explanation, why_unexplained, all_calls, all_self_ns }) {
  const title = printable(files.length > 1 ? `${files[0]} and ${files.length - 1} more` : files[0]);
  document.title = `${title} · opscope`;
  const nodes = callTree(report, launches, all_self_ns);
  const flame = flameGraph(nodes, Boolean(report.gpu));
  const showCallers = nodes.length > 1 ? callersView(flame) : null;
  fill(document.querySelector("main"), {}, [
    html("header", {}, html("h1", {}, "opscope ", html("span", {}, title)), searchBox()),
    cautions.map((caution) => html("div", { class: "warning" }, printable(caution))),
    report.memory && failuresSection(report.memory),
    explanation ? findingsSection(explanation, cautions) : html("p", { id: "findings", class: "note" }, sentence(`No findings: ${why_unexplained}`)),
    summary(report, all_calls),
    showCallers && flame.element,
    operatorsSection(report.rows, all_self_ns, showCallers),
    report.sampling && sampledSections(report, showCallers),
    groupsSection(groups, all_self_ns),
    report.gpu && kernelsSection(report.gpu, showCallers),
    latencySection(report.rows, showCallers),
    (report.memory?.devices ?? []).map((device) => memorySection(device, series, report.wall_ns)),
    explanation && explanationTables(explanation),
    ranksSection(lags),
    countersSection(report.counters),
    openSection(report.open),
  ]);
}

page(JSON.parse(document.getElementById("data").textContent));
