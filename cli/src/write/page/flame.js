// The flame graph.

const FRAME_HEIGHT = 22;
const CALLERS_IN_VIEW = 6;
const NARROWEST_SHARE = 0.001;
// So many of the largest matches are drawn however narrow they are.
const MATCHES_DRAWN = 200;

// Gives the section, and what the view of callers needs of it.
function flameGraph(nodes, hasGpu) {
  const root = nodes[0];
  let [measure, zoomed, chosen, matches, frames] = ["host", root, null, [], new Map()];

  function describe(node) {
    refill(detail, html("b", {}, printable(node.name)), `: ${frameFigures(node, root, zoomed, measure)}`);
  }

  function setMeasure(next) {
    weigh(nodes, (measure = next));
    switches.forEach((button) => button.setAttribute("aria-pressed", button.id === measure));
    if (!zoomed.weight) zoomed = root;
    findMatches();
  }

  function findMatches() {
    const isMatch = chosen ? isCallOf(chosen) : (node) => search.text && node.caller && search.matches(node.name);
    const all = nodes.filter(isMatch);
    const isInView = (node) => (measure === "gpu" ? node.weight : !node.isKernel && node.count != null);
    matches = all.filter(isInView).sort((a, b) => b.weight - a.weight);
    const [weight, others] = [weightOf(matches), all.length - matches.length];
    const total = `${counted(matches.length, "frame")} marked: ${time(weight)}, ${shareOfRun(weight, root, measure)}.`;
    const elsewhere = others ? ` ${others} more in the ${measure === "gpu" ? "Host" : "GPU"} graph.` : "";
    found.textContent = chosen || search.text ? total + elsewhere : "";
    nextMatch.hidden = !matches.length;
    draw();
    scrollTo(matches[0]);
  }

  // In a deep graph, this leaves room for a few of the node's callers and for what it calls.
  function scrollTo(node) {
    if (frames.has(node)) scroller.scrollTop = (frames.get(node).depth - CALLERS_IN_VIEW) * FRAME_HEIGHT;
  }

  function draw() {
    const marked = new Set(matches);
    const wanted = new Set(matches.slice(0, MATCHES_DRAWN).flatMap((node) => [...callersOf(node), node]));
    function place(node, depth, left, width) {
      const isPlain = found.textContent && !marked.has(node);
      const button = html("button", {
        class: `frame${marked.has(node) ? " match" : isPlain ? " dim" : ""}`,
        style: `top: ${depth * FRAME_HEIGHT}px; --left: ${100 * left}%; width: ${100 * width}%; --colour: ${frameColour(node)}`,
        tabindex: node === zoomed ? 0 : -1,
        onclick: () => zoom(node),
        onmousemove: () => describe(node),
        onfocus: () => describe(node),
      }, printable(node.name));
      frames.set(node, Object.assign(button, { node, depth }));
    }

    frames = new Map();
    callersOf(zoomed).forEach((caller, depth) => place(caller, depth, 0, 1));
    // Breadth first, so that the frames of one level follow each other from left to right.
    const pending = [[zoomed, frames.size, 0, 1]];
    for (const [node, depth, left, width] of pending) {
      place(node, depth, left, width);
      let edge = left;
      for (const child of node.children) {
        const share = child.weight / (zoomed.weight || 1);
        if (share >= NARROWEST_SHARE || wanted.has(child)) pending.push([child, depth + 1, edge, share]);
        edge += share;
      }
    }
    refill(graph, [...frames.values()]).style.height = `${(pending.at(-1)[1] + 1) * FRAME_HEIGHT}px`;
    reset.disabled = zoomed === root;
    describe(zoomed);
  }

  // Drawing replaces the frames, so the focus is given to the new one.
  function zoom(node, focused = node) {
    zoomed = node;
    draw();
    scrollTo(node);
    (frames.get(focused) ?? frames.get(node)).focus();
    return true;
  }

  function zoomToNextMatch() {
    zoom(matches[(matches.indexOf(zoomed) + 1) % matches.length]);
    nextMatch.focus();
  }

  // Marks an operator's frames in place of the search's, and gives them.
  function mark(operator) {
    [chosen, zoomed] = [operator, root];
    const calls = operator ? nodes.filter(isCallOf(operator)) : [];
    const isOnGpu = calls.some((node) => node.isKernel);
    setMeasure(isOnGpu ? "gpu" : calls.length && !calls.some((node) => node.weight) ? "host" : measure);
    return calls;
  }

  const beside = (frame, other) => (other?.depth === frame.depth ? other : null);
  const graph = moveByArrows(html("div", { class: "flame" }), {
    ArrowUp: ({ node }) => frames.get(node.caller),
    ArrowDown: ({ node }) => node.children.map((child) => frames.get(child)).find(Boolean),
    ArrowLeft: (frame) => beside(frame, frame.previousSibling),
    ArrowRight: (frame) => beside(frame, frame.nextSibling),
  });
  const scroller = html("div", { class: "scroll" }, graph);
  const [detail, found] = [html("p", { class: "detail", role: "status" }), html("span", { class: "found", role: "status" })];
  const nextMatch = html("button", { onclick: zoomToNextMatch }, "Zoom to next");
  const reset = html("button", { onclick: () => zoom(root) }, "Reset zoom");
  const measures = hasGpu ? [["Host", "host"], ["GPU", "gpu"]] : [];
  const switches = measures.map(([name, id]) => html("button", { id, onclick: () => setMeasure(id) }, name));
  const help = note("Click a frame or press Enter to zoom. The arrow keys move, and Escape zooms out.");
  const element = section("flame", "Flame graph", [found, nextMatch, ...switches, reset], scroller, detail, help);
  onEscape(element, () => zoomed !== root && zoom(root, zoomed));
  search.listeners.push(findMatches);
  setMeasure("host");
  return { element, mark, zoom };
}
