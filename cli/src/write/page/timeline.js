// Latency, counters and memory over the run, what ran around a slow call, and the command for any other window.

const CHART_KINDS = {
  latency: { title: (name) => `Time of each ${name}`, format: time },
  memory: { title: (name) => `Memory on ${name}`, format: bytes },
  counter: { title: (name) => name, format: figure },
};

const withoutMiddle = (name) => (name.length > 40 ? `${name.slice(0, 16)}…${name.slice(-23)}`.toWellFormed() : name);
const shellWord = (word) => (/^[\w./:=,+@-]+$/.test(word) ? word : `'${word.replaceAll("'", "'\\''")}'`);

// One value over the run. `read` shows its figures in one step, or with none in the whole run.
function overviewChart({ name, kind, ranges }) {
  const { title, format } = CHART_KINDS[kind];
  const known = ranges.filter(Boolean);
  const [least, most] = [Math.min(...known.map(([low]) => low)), Math.max(...known.map(([, high]) => high))];
  const floor = Math.min(least, 0);
  // A value at the floor still gets a thin line, which tells it from no value.
  const height = (value) => Math.max((value - floor) / (most - floor || 1), 0.03);
  const area = (className, end) => svg("path", { class: className, d: stepsPath(ranges.map((range) => range && height(range[end]))) });
  const figures = html("span");
  function read(step) {
    const range = step == null ? [least, most] : ranges[step];
    if (kind === "latency") {
      const text = step == null ? `longest ${format(most)}` : range && `median ${format(range[0])}, longest ${format(range[1])}`;
      figures.textContent = text ?? "none began here";
    } else {
      figures.textContent = range ? [...new Set(range.map(format))].join(" to ") : "no value yet";
    }
  }
  read(null);
  const label = html("div", { class: "label" }, html("b", {}, title(visible(name))), " ", figures);
  return { read, element: html("div", {}, label, strip(ranges.length, area("high", 1), area("low", 0))) };
}

// Gives the section, and the function that shows one of the slow calls in it.
function timelineSection({ timeline, slowest, process }, exportArguments) {
  const { from_ns, to_ns, calls, more_charts } = timeline;
  const length = Math.max(to_ns - from_ns, 1);
  const charts = timeline.charts.map(overviewChart);
  const chosenWindow = () => view.state.window ?? calls[view.state.call] ?? timeline;
  let dragStart = null;

  function shareAt({ clientX }) {
    const { left, width } = overview.getBoundingClientRect();
    return Math.min(Math.max((clientX - left) / width, 0), 1);
  }

  function onpointerdown(event) {
    dragStart = { share: shareAt(event), gesture: Symbol() };
    overview.focus({ preventScroll: true });
    overview.setPointerCapture(event.pointerId);
    onpointermove(event);
  }

  function onpointermove(event) {
    const share = shareAt(event);
    const steps = timeline.charts[0].ranges.length;
    for (const chart of charts) chart.read(Math.min(Math.floor(share * steps), steps - 1));
    middle.textContent = `at ${seconds(from_ns + share * length)}`;
    if (!dragStart || Math.abs(share - dragStart.share) < 0.002) return;
    const [from, to] = [share, dragStart.share].sort((a, b) => a - b).map((it) => from_ns + it * length);
    change({ window: { from_ns: from, to_ns: to } }, dragStart.gesture);
  }

  function onpointerleave() {
    for (const chart of charts) chart.read(null);
    middle.textContent = "";
  }

  function onTyped() {
    const [from, to] = edges.map((box) => Math.round(1e9 * box.valueAsNumber));
    if (from >= 0 && from < to) change({ window: { from_ns: from, to_ns: to } }, "typed window");
    else command.textContent = "Give two times from 0 on, the earlier one first.";
  }

  function draw(before) {
    const { from_ns: from, to_ns: to } = chosenWindow();
    const percentOf = (ns) => 100 * Math.min(Math.max((ns - from_ns) / length, 0), 1);
    marker.style = `left: ${percentOf(from)}%; width: ${percentOf(to) - percentOf(from)}%`;
    const texts = [seconds(from), seconds(to, Math.ceil)];
    edges.forEach((box, index) => {
      if (box !== document.activeElement || !view.state.window) box.value = parseFloat(texts[index]);
    });
    const inputs = exportArguments.length ? exportArguments.map(shellWord) : ["TRACE"];
    command.textContent = printable(`opscope export ${inputs.join(" ")} --from ${texts[0]} --to ${texts[1]} -o window.pftrace`);
    choices.forEach((button, index) => button.setAttribute("aria-pressed", index === view.state.call));
    if (calls.length && before?.call !== view.state.call) refill(around, lanesAround(calls[view.state.call]));
  }

  function showCall(call) {
    change({ call, window: null });
    element.scrollIntoView();
    choices[call].focus();
  }

  const marker = html("div", { class: "marker" });
  const endDrag = () => (dragStart = null);
  const overview = html("div", { class: "overview", tabindex: -1, onpointerdown, onpointermove, onpointerleave, onpointerup: endDrag, onpointercancel: endDrag },
    charts.map((chart) => chart.element), marker);
  const axis = timeAxis([time(from_ns), "", time(to_ns)]);
  const middle = axis.children[1];
  const choices = slowest.map((call, index) =>
    html("button", { onclick: () => change({ call: index, window: null }) },
      `${withoutMiddle(visible(call.name))}, ${time(call.elapsed_ns)} at ${time(call.start_ns)}`));
  const edges = ["From", "To"].map((name) => html("input", { type: "number", step: "any", min: 0, "aria-label": `${name}, in seconds`, oninput: onTyped }));
  const [around, command] = [html("div"), html("code", { class: "command" })];
  const element = section("timeline", `Timeline${process ? ` of ${printable(process)}` : ""}`, [],
    charts.length && [overview, axis],
    more_charts && note(`Not drawn: ${counted(more_charts, "counter")} with fewer updates.`),
    choices.length && html("div", { class: "bar choices" }, html("b", {}, "Around a slow call"), choices),
    around,
    html("div", { class: "bar choices" }, html("b", {}, "Any other window"), html("label", {}, "from ", edges[0]), html("label", {}, "to ", edges[1], " s")),
    command,
    note("Drag over the charts, or type the times. The command writes every span of that window, for Perfetto.",
      !exportArguments.length && " TRACE stands for a file with this trace, as from opscope run --trace."));
  view.listeners.push(draw);
  draw();
  return { element, showCall };
}
