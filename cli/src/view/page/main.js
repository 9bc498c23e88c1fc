// Puts the page together.

function tile(name, value, share) {
  const meter = share != null && html("div", { class: "meter" }, html("div", { style: `width: ${percent(share)}` }));
  return html("div", { class: "tile" }, printable(name), html("b", {}, value), meter);
}

function summary(report, calls) {
  return html("div", { class: "tiles" },
    tile("Wall time", time(report.wall_ns)),
    tile("Calls", figure(calls)),
    (report.gpu?.devices ?? []).map((gpu) =>
      tile(`${gpu.device} busy for ${time(gpu.busy_ns)}`, percent(gpu.busy_share), gpu.busy_share)),
    (report.memory?.devices ?? []).map((memory) => tile(`${memory.device} peak memory`, bytes(memory.peak_bytes))));
}

const domainOf = (item) => (item.domain === "default" ? null : item.domain);

function operators(rows, allSelfNs) {
  const durations = ["Min", "Mean", "p50", "p99", "Max"].map((name) => [name, `${name.toLowerCase()}_ns`, time]);
  return section("operators", "Operators", [], table(rows, [
    ["Name", "name"], ["Domain", domainOf], ["Count", "count", figure],
    ["Total", "total_ns", time], ["Self", "self_ns", time],
    ["Self %", (row) => row.self_ns / allSelfNs, percent],
    ["GPU", "gpu_ns", time], ["GPU self", "gpu_self_ns", time], ...durations,
    ["Elapsed", "elapsed_ns", time], ["Waited", "waited_ns", time],
    ["Queued", (row) => row.queue && row.queue.dependency_wait_ns + row.queue.worker_wait_ns, time],
    ["Compute", "flops_per_s", rate("FLOP/s")], ["Data", "bytes_per_s", rate("B/s")],
  ]));
}

function kernels(gpu) {
  const all = sum(gpu.kernels, (kernel) => kernel.total_ns) || 1;
  const note = html("span", { class: "note" }, `${time(gpu.unattributed_ns)} unattributed`);
  return section("kernels", "GPU work", note, table(gpu.kernels, [
    ["Name", "name"], ["Count", "count", figure], ["Total", "total_ns", time],
    ["Share", (kernel) => kernel.total_ns / all, percent],
    ["Min", "min_ns", time], ["Max", "max_ns", time], ["Data", (kernel) => kernel.bytes || null, bytes],
  ], "Total"));
}

function page({ files, cautions, report, lags, series, all_calls, all_self_ns }) {
  const title = printable(files.length > 1 ? `${files[0]} and ${files.length - 1} more` : files[0]);
  document.title = `${title} · opscope`;
  const box = html("input", {
    type: "search", placeholder: "Search names", "aria-label": "Search names",
    oninput: () => search.set(box.value),
  });
  const listing = (id, heading, items, columns) => items?.length && section(id, heading, [], table(items, columns));
  const failed = report.memory?.failed_allocations ? [`allocations that failed: ${report.memory.failed_allocations}`] : [];
  fill(document.querySelector("main"), {}, [
    html("header", {}, html("h1", {}, "opscope ", html("span", {}, title)), box),
    [...cautions, ...failed].map((caution) => html("div", { class: "warning" }, printable(caution))),
    summary(report, all_calls),
    report.paths.length && flameGraph(report),
    (report.memory?.devices ?? []).map((device) => memorySection(device, series, report.wall_ns)),
    operators(report.rows, all_self_ns),
    report.gpu && kernels(report.gpu),
    listing("ranks", "Slowest rank", lags, [
      ["Name", "name"], ["Slowest", "slowest"], ["Its total", "slowest_ns", time],
      ["Over median", (lag) => lag.slowest_ns - lag.median_ns, time],
      ["Median", "median_ns", time], ["Fastest", "fastest_ns", time], ["Ranks", "ranks", figure],
    ]),
    listing("counters", "Counters", report.counters, [
      ["Name", "name"], ["Domain", domainOf], ["Updates", "updates", figure],
      ...["Last", "Min", "Mean", "Max"].map((name) => [name, name.toLowerCase(), figure]),
    ]),
    listing("open", "Still open", report.open, [
      ["Name", "name"], ["Domain", domainOf], ["Thread", "thread"], ["Age", "age_ns", time],
    ]),
  ]);
}

page(JSON.parse(document.getElementById("data").textContent));
