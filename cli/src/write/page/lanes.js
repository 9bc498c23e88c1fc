// The threads, the streams and the queues around one call.

const LEVEL_HEIGHT = 19;
// The steps in which a lane's busy stretches are given.
const LANE_STEPS = 1000;
// A span has its name written on it if it has so many percent of the width.
const NARROWEST_LABELLED = 2;
const SPAN_KINDS = { wait: "waiting", poll: "one poll", bound: "bound work", open: "still open" };

// The outline of one value for each step, or of none, in a drawing whose height is 1.
function stepsPath(tops, bottomOf = () => 0) {
  return tops.map((top, step) => (top == null ? "" : `M${step} ${1 - bottomOf(step)}V${1 - top}h1V${1 - bottomOf(step)}Z`)).join("");
}

const strip = (steps, ...shapes) => svg("svg", { class: "strip", viewBox: `0 0 ${steps} 1`, preserveAspectRatio: "none", "aria-hidden": true }, shapes);
const timeAxis = (labels) => html("div", { class: "axis" }, labels.map((label) => html("span", {}, label)));

function queueStrip({ name, lengths }) {
  const most = Math.max(...lengths);
  return html("div", { class: "queue" },
    html("div", { class: "label" }, html("b", {}, `Queued for ${name}`), ` at most ${figure(most)} at once`),
    strip(lengths.length, svg("path", { class: "high", d: stepsPath(lengths.map((length) => (length ? length / most : null))) })));
}

function lanesAround({ from_ns, to_ns, names, lanes, queues, more_spans, more_lanes }) {
  const length = Math.max(to_ns - from_ns, 1);
  const position = (ns) => 100 * Math.min(Math.max(ns / length, 0), 1);
  const reading = html("p", { class: "reading", role: "status" });
  const buttons = [];

  function spanButton(lane, line, [nameIndex, level, start, duration, relation, kind, queued, args]) {
    const name = visible(names[nameIndex]);
    const facts = [
      SPAN_KINDS[kind], time(duration), `from ${seconds(from_ns + start)}`, printable(lane.name),
      queued && `queued for ${time(queued)} before that`, relation === "under" && "under the chosen call", printable(args),
    ];
    const describe = () => refill(reading, html("b", {}, name), `: ${facts.filter(Boolean).join(" · ")}`);
    const [left, right] = [position(start), position(start + duration)];
    const button = html("button", {
      class: `span ${relation} ${kind}`,
      style: `top: ${level * LEVEL_HEIGHT}px; left: ${left}%; width: ${right - left}%; --colour: ${frameColour({ name, caller: true })}`,
      tabindex: relation === "call" ? 0 : -1,
      onmousemove: describe, onfocus: describe, "aria-label": name,
    }, right - left >= NARROWEST_LABELLED && (kind === "wait" ? "waiting" : name));
    if (relation === "call") describe();
    buttons.push(Object.assign(button, { line: line + level, left, right }));
    return button;
  }

  let lines = 0;
  const drawn = lanes.map((lane) => {
    const levels = Math.max(0, ...lane.bars.map(([, level]) => level)) + 1;
    const spans = lane.bars.map((bar) => spanButton(lane, lines, bar));
    lines += levels;
    const busy = strip(LANE_STEPS, svg("path", { d: lane.busy.map(([from, to]) => `M${from} 0V1H${to}V0Z`).join("") }));
    return html("div", { class: "lane" }, html("div", { class: "label" }, html("b", {}, visible(lane.name))),
      html("div", { class: "spans", style: `height: ${levels * LEVEL_HEIGHT}px` }, busy, spans));
  });

  buttons.sort((a, b) => a.line - b.line || a.left - b.left);
  const along = (step) => (from) => [buttons[buttons.indexOf(from) + step]].find((other) => other?.line === from.line);
  // The nearest span on the next line that has any.
  const across = (step) => (from) => {
    const middle = (from.left + from.right) / 2;
    const distance = (other) => 1000 * Math.abs(other.line - from.line) + Math.max(other.left - middle, middle - other.right, 0);
    const others = buttons.filter((other) => step * (other.line - from.line) > 0);
    return others.length ? largest(others, (other) => -distance(other)) : null;
  };
  const moves = { ArrowLeft: along(-1), ArrowRight: along(1), ArrowUp: across(-1), ArrowDown: across(1) };
  const leftOut = [more_spans && counted(more_spans, "shorter or deeper span"), more_lanes && counted(more_lanes, "thread")].filter(Boolean);
  return [
    timeAxis([seconds(from_ns), `${time(length)} in all`, seconds(to_ns)]),
    moveByArrows(html("div", { class: "scroll lanes" }, drawn, queues.map(queueStrip)), moves),
    reading,
    note("The call and the work under it are in colour, and other work is grey. A wait is an outline.",
      leftOut.length && ` Not drawn: ${leftOut.join(" and ")}. Dark grey shows when a thread was in any span.`),
  ];
}
