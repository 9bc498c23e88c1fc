// Who calls one operator, or launches one kernel. It opens under the flame graph.

const TOP_LEVEL = "(top level)";

// A path of at most so many characters is spelled in full.
const LONGEST_PATH = 70;

// Spells the way to each node. A long one keeps its last step, and the steps at which it parts from the others.
function pathsTo(nodes) {
  const paths = nodes.map((node) => callersOf(node).slice(1));
  const branches = new Map();
  for (const step of new Set([...paths.flat(), ...nodes])) branches.set(step.caller, [...(branches.get(step.caller) ?? []), step]);
  const hasNamesake = (step) => branches.get(step.caller).some((other) => other !== step && other.name === step.name);
  const nameOf = (step) => (hasNamesake(step) ? `${step.domain}:${step.name}` : step.name);
  return paths.map((path) => {
    const whole = path.map(nameOf).join(" › ");
    if (whole.length <= LONGEST_PATH) return whole || TOP_LEVEL;
    const steps = path.map((step) => (step === path.at(-1) || branches.get(step.caller).length > 1 ? nameOf(step) : null));
    return steps.filter((step, depth) => step !== null || steps[depth - 1] !== null).map((step) => step ?? "…").join(" › ");
  });
}

// The tables of an operator's callers and paths, and what their figures are of.
function callerTables(operator, nodes, onCaller, onPath) {
  const [paths, outer] = [pathsTo(nodes), new Set(outermost(nodes))];
  // The time of a call inside another call of the operator is in that one's already.
  const once = (node, key) => (outer.has(node) ? node[key] ?? 0 : 0);
  const calls = nodes.map((node, index) =>
    ({ node, caller: node.caller, path: paths[index], count: node.count, ns: once(node, "total_ns"), gpu_ns: once(node, "gpu_ns") }));
  const all = sum(calls, (call) => call.ns);
  const { isFuture, isKernel } = nodes[0];
  const total = isFuture ? "Polled for" : "Total";
  const figures = [
    [isFunction(operator) ? "Samples" : "Count", "count", figure], [total, "ns", time],
    [`Share of ${time(all)}`, (call) => call.ns / (all || 1), percent], ["GPU", (call) => call.gpu_ns || null, time],
  ];
  const list = (items, column, onclick, isShortened) =>
    table(items, [column, ...figures], { sortedBy: total, isSearched: false, isShortened, links: { [column[0]]: onclick } });
  const byCaller = totalsBy(calls, ({ caller }) => operatorKey(caller), ["count", "ns", "gpu_ns"]);
  const callerName = ({ caller }) => (caller.caller ? caller.name : TOP_LEVEL);
  const base = isFuture ? "for which it was polled" : isKernel ? "that it ran on the GPU" : "that it took";
  const elapsed = operator.elapsed_ns == null ? "" : ` From start to end, with the time for which they were suspended, its calls took ${time(operator.elapsed_ns)}.`;
  const nested = outer.size < nodes.length ? " A call inside another of its calls adds no time, since that one has it." : "";
  return [
    split(list(byCaller, ["Caller", callerName], onCaller, true), list(calls, ["Path", "path"], onPath, false)),
    note(`Shares are of the ${time(all)} ${base}.${elapsed}${nested} A caller leads to its own callers, and a path to its frame.`),
  ];
}

// Gives the function that shows an operator's callers.
function callersView(flame, allNodes) {
  const panel = html("div", { id: "callers", tabindex: -1, hidden: "" });

  function show(operator) {
    const nodes = allNodes.filter(isCallOf(operator));
    // A row from `--split-by` has no paths of its own, so it leads to those of all the operator's calls.
    if (!nodes.length && operator.variant) {
      return show({ domain: operator.domain, name: operator.name.slice(0, -` [${operator.variant}]`.length) });
    }
    const onCaller = ({ caller }) => (caller.caller ? show(caller) : flame.zoom(caller));
    const callers = [
      html("div", { class: "bar" }, html("h2", {}, `Callers of ${printable(operator.name)}`), html("button", { onclick: close }, "Close")),
      ...(nodes.length ? callerTables(operator, nodes, onCaller, ({ node }) => flame.zoom(node)) : [note("The call tree has no path for it.")]),
    ];
    change({ ...flame.revealing(nodes), zoomed: null, operator, callers });
    flame.element.scrollIntoView();
    panel.focus();
  }

  function close() {
    const opener = view.steps.findLast((step) => !step.state.callers)?.focused;
    changeForGood({ operator: null, callers: null });
    opener?.focus();
  }

  view.listeners.push((before) => {
    panel.hidden = !view.state.callers;
    if (view.state.callers !== before.callers) refill(panel, view.state.callers);
  });
  flame.element.append(panel);
  return show;
}
