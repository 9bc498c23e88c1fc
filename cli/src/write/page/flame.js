// The flame graph.

const FRAME_HEIGHT = 22;
const CALLERS_IN_VIEW = 6;
const NARROWEST_SHARE = 0.001;
// So many of the largest matches are drawn however narrow they are.
const MATCHES_DRAWN = 200;

// Gives the section, and what the search and the view of callers need of it.
function flameGraph(nodes, hasGpu) {
  const root = nodes[0];
  // A node's button is made once, so that it can get the focus back after a redraw.
  const buttons = new Map();
  let [matches, frames] = [[], new Map()];
  const zoomed = () => view.state.zoomed ?? root;
  const isDrawnBy = (measure) => (node) => (measure === "gpu" ? node.gpu : !node.isKernel && node.count != null);
  const matching = (text) => nodes.filter((node) => text && node.caller && search.matches(node.name, text));
  const byWeight = (some) => some.toSorted((a, b) => b[view.state.measure] - a[view.state.measure]);

  function describe(node) {
    refill(detail, html("b", {}, printable(node.name)), `: ${frameFigures(node, root, zoomed(), view.state.measure)}`);
  }

  // The graph and the zoom in which some of these nodes are drawn.
  function revealing(some) {
    if (!some.length) return {};
    const measure = [view.state.measure, "host", "gpu"].find((it) => some.some(isDrawnBy(it))) ?? view.state.measure;
    const isInZoom = (node) => isDrawnBy(measure)(node) && [...callersOf(node), node].includes(zoomed());
    return { measure, zoomed: some.some(isInZoom) ? view.state.zoomed : null };
  }

  function findMatches() {
    const { operator, measure } = view.state;
    const all = operator ? nodes.filter(isCallOf(operator)) : matching(search.text());
    matches = byWeight(all.filter(isDrawnBy(measure)));
    const [weight, others] = [sum(outermost(matches), (node) => node[measure]), all.length - matches.length];
    const total = `${counted(matches.length, "frame")} marked: ${time(weight)}, ${shareOfRun(weight, root, measure)}.`;
    const elsewhere = others ? ` ${others} more in the ${measure === "gpu" ? "Host" : "GPU"} graph.` : "";
    found.textContent = operator || search.text() ? total + elsewhere : "";
    nextMatch.hidden = !matches.length;
  }

  function buttonOf(node) {
    const show = () => describe(node);
    if (!buttons.has(node)) buttons.set(node, html("button", { onclick: () => zoom(node), onmousemove: show, onfocus: show }, printable(node.name)));
    return buttons.get(node);
  }

  function draw() {
    const { measure } = view.state;
    const marked = new Set(matches);
    const inZoom = matches.filter((node) => callersOf(node).includes(zoomed()));
    const wanted = new Set(inZoom.slice(0, MATCHES_DRAWN).flatMap((node) => [...callersOf(node), node]));
    function place(node, depth, left, width) {
      const isPlain = found.textContent && !marked.has(node);
      const button = fill(buttonOf(node), {
        class: `frame${marked.has(node) ? " match" : isPlain ? " dim" : ""}`,
        style: `top: ${depth * FRAME_HEIGHT}px; --left: ${100 * left}%; width: ${100 * width}%; --colour: ${frameColour(node)}`,
        tabindex: node === zoomed() ? 0 : -1,
      }, []);
      frames.set(node, Object.assign(button, { node, depth }));
    }

    frames = new Map();
    callersOf(zoomed()).forEach((caller, depth) => place(caller, depth, 0, 1));
    // Breadth first, so that the frames of one level follow each other from left to right.
    const pending = [[zoomed(), frames.size, 0, 1]];
    for (const [node, depth, left, width] of pending) {
      place(node, depth, left, width);
      let edge = left;
      for (const child of byWeight(node.children)) {
        const share = child[measure] / (zoomed()[measure] || 1);
        if (share >= NARROWEST_SHARE || wanted.has(child)) pending.push([child, depth + 1, edge, share]);
        edge += share;
      }
    }
    refill(graph, [...frames.values()]).style.height = `${(pending.at(-1)[1] + 1) * FRAME_HEIGHT}px`;
    for (const button of switches) button.setAttribute("aria-pressed", button.id === measure);
    reset.disabled = zoomed() === root;
    describe(zoomed());
  }

  function follow(before) {
    const hasChanged = (key) => before[key] !== view.state[key];
    if (!["search", "operator", "measure", "zoomed"].some(hasChanged)) return;
    findMatches();
    draw();
    const match = matches.find((node) => frames.has(node));
    const isNewSearch = hasChanged("search") && match;
    // In a deep graph, this leaves room for a few of the frame's callers and for what it calls.
    const frame = frames.get(isNewSearch || (zoomed() === root && match) || zoomed());
    scroller.scrollTop = (frame.depth - CALLERS_IN_VIEW) * FRAME_HEIGHT;
    if (isNewSearch) frame.scrollIntoView({ block: "nearest" });
  }

  function zoom(node) {
    change({ zoomed: node === root ? null : node });
    frames.get(node).focus();
  }

  function zoomToNextMatch() {
    change({ zoomed: matches[(matches.indexOf(zoomed()) + 1) % matches.length] }, "next match");
  }

  const beside = (frame, other) => (other?.depth === frame.depth ? other : null);
  const graph = moveByArrows(html("div", { class: "flame" }), {
    ArrowUp: ({ node }) => frames.get(node.caller),
    ArrowDown: ({ node }) => byWeight(node.children).map((child) => frames.get(child)).find(Boolean),
    ArrowLeft: (frame) => beside(frame, frame.previousSibling),
    ArrowRight: (frame) => beside(frame, frame.nextSibling),
  });
  const scroller = html("div", { class: "scroll" }, graph);
  const [detail, found] = [html("p", { class: "detail", role: "status" }), html("span", { class: "found", role: "status" })];
  const nextMatch = html("button", { onclick: zoomToNextMatch }, "Zoom to next");
  const reset = html("button", { onclick: () => zoom(root) }, "Reset zoom");
  const setMeasure = (measure) => change({ measure, zoomed: zoomed()[measure] ? view.state.zoomed : null });
  const measures = hasGpu ? [["Host", "host"], ["GPU", "gpu"]] : [];
  const switches = measures.map(([name, id]) => html("button", { id, onclick: () => setMeasure(id) }, name));
  const help = note("Click a frame or press Enter to zoom. The arrow keys move, and Escape goes one step back.");
  const element = section("flame", "Flame graph", [found, nextMatch, ...switches, reset], scroller, detail, help);
  view.listeners.push(follow);
  findMatches();
  draw();
  return { element, zoom, revealing, reveal: (text) => revealing(matching(text)) };
}
