// Who calls one operator, or launches one kernel. It opens under the flame graph.

const TOP_LEVEL = "(top level)";

// A long start that all the paths share is left out, so that what tells them apart is in view.
function pathsTo(nodes) {
  const paths = nodes.map((node) => callersOf(node).slice(1));
  const shared = paths[0]?.filter((step, depth) => paths.every((path) => path[depth] === step)).length;
  const skipped = shared > 3 ? shared - 1 : 0;
  const spell = (path) => path.slice(skipped).map((step) => step.name).join(" › ");
  return paths.map((path) => (skipped ? `… › ${spell(path)}` : spell(path) || TOP_LEVEL));
}

// Gives the function that shows an operator's callers.
function callersView(flame) {
  const panel = html("div", { id: "callers", tabindex: -1, hidden: "" });
  let opener = null;

  function show(operator) {
    if (!panel.contains(document.activeElement)) opener = document.activeElement;
    const nodes = flame.mark(operator);
    // A row from `--split-by` has no paths of its own, so it leads to those of all the operator's calls.
    if (!nodes.length && operator.variant) {
      return show({ domain: operator.domain, name: operator.name.slice(0, -` [${operator.variant}]`.length) });
    }
    const paths = pathsTo(nodes);
    const calls = nodes.map((node, index) => ({ gpu_ns: 0, ...node, node, path: paths[index] }));
    const all = sum(calls, (call) => call.total_ns) || 1;
    const figures = [
      [isFunction(operator) ? "Samples" : "Count", "count", figure], ["Total", "total_ns", time],
      ["Share", (call) => call.total_ns / all, percent], ["GPU", (call) => call.gpu_ns || null, time],
    ];
    const list = (items, column, onclick) =>
      table(items, [column, ...figures], { sortedBy: "Total", isSearched: false, links: { [column[0]]: onclick } });
    const byCaller = totalsBy(calls, ({ caller }) => JSON.stringify([caller.domain, caller.name]), ["count", "total_ns", "gpu_ns"]);
    const callerName = ({ caller }) => (caller.caller ? caller.name : TOP_LEVEL);
    refill(panel,
      html("div", { class: "bar" }, html("h2", {}, `Callers of ${printable(operator.name)}`), html("button", { onclick: close }, "Close")),
      calls.length ? [
        split(
          list(byCaller, ["Caller", callerName], ({ caller }) => (caller.caller ? show(caller) : flame.zoom(caller))),
          list(calls, ["Path", "path"], ({ node }) => flame.zoom(node))),
        note("A caller leads to its own callers, and a path to its frame."),
      ] : note("The call tree has no path for it."));
    panel.hidden = false;
    flame.element.scrollIntoView();
    panel.focus();
  }

  function hide() {
    panel.hidden = true;
    flame.mark(null);
  }

  function close() {
    hide();
    opener?.focus();
    return true;
  }

  flame.element.append(onEscape(panel, close));
  onEscape(document, () => !panel.hidden && close());
  search.listeners.push(() => !panel.hidden && hide());
  return show;
}
