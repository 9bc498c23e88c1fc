// The flame graph. A frame is as wide as the self time in it and below it: totals would not fit,
// since children on other threads can add up to more than their parent.

const FRAME_HEIGHT = 21;
const NARROWEST_SHARE = 0.001;

function frameColour(name) {
  let hash = 7;
  for (const character of name) hash = (hash * 31 + character.codePointAt(0)) % 9973;
  return `hsl(${8 + (hash % 44)} ${78 + (hash % 13)}% ${66 + (hash % 11)}%)`;
}

function flameGraph(report) {
  const root = { name: "all", children: [] };
  const paths = [...report.paths];
  const unattributed = report.gpu?.unattributed_ns;
  if (unattributed) paths.push({ name: "(unattributed)", gpu_self_ns: unattributed });
  const nodes = paths.map((path) => ({ ...path, children: [] }));
  for (const node of nodes) (node.above = nodes[node.parent] ?? root).children.push(node);

  const graph = html("div", { class: "flame" });
  const detail = html("div", { class: "detail note" });
  const reset = html("button", { id: "reset", onclick: () => zoom(root) }, "Reset zoom");
  const measures = report.gpu ? [["Host", "self_ns"], ["GPU", "gpu_self_ns"]] : [];
  const switches = measures.map(([name, key]) => html("button", { id: key, onclick: () => weigh(key) }, name));
  let focus = root;

  function weigh(key) {
    root.weight = 0;
    for (const node of nodes) node.weight = node.own = node[key] ?? 0;
    for (let index = nodes.length; index--; ) nodes[index].above.weight += nodes[index].weight;
    switches.forEach((button) => button.setAttribute("aria-pressed", button.id === key));
    zoom(root);
  }

  function describe(node) {
    const calls = node.count ? `, ${figure(node.count)} calls` : "";
    const own = node === root ? "" : `, ${time(node.own)} its own`;
    return `${printable(node.name)}: ${time(node.weight)} (${percent(node.weight / (root.weight || 1))})${own}${calls}`;
  }

  function frame(node, depth, left, width) {
    const colour = node === root ? "#c5cbd6" : frameColour(node.name);
    return html("button", {
      class: search.matches(node.name) ? "frame" : "frame dim",
      style: `top: ${depth * FRAME_HEIGHT}px; left: ${100 * left}%; width: ${100 * width}%; background: ${colour}`,
      title: describe(node),
      onclick: () => zoom(node),
      onmouseenter: () => (detail.textContent = describe(node)),
    }, printable(node.name));
  }

  function zoom(node) {
    focus = node;
    const trail = [];
    for (let above = focus.above; above; above = above.above) trail.unshift(above);
    graph.replaceChildren();
    fill(graph, {}, trail.map((above, depth) => frame(above, depth, 0, 1)));
    let deepest = 0;
    for (const pending = [[focus, trail.length, 0, 1]]; pending.length; ) {
      const [next, depth, left, width] = pending.pop();
      graph.append(frame(next, depth, left, width));
      deepest = Math.max(deepest, depth);
      let edge = left;
      for (const child of next.children.sort((a, b) => b.weight - a.weight)) {
        const share = child.weight / focus.weight;
        if (share >= NARROWEST_SHARE) pending.push([child, depth + 1, edge, share]);
        edge += share;
      }
    }
    graph.style.height = `${(deepest + 1) * FRAME_HEIGHT}px`;
    detail.textContent = `${describe(focus)}. Click a frame to zoom.`;
    reset.disabled = focus === root;
  }

  search.listeners.push(() => zoom(focus));
  weigh("self_ns");
  return section("flame", "Flame graph", [...switches, reset], html("div", { class: "scroll" }, graph), detail);
}
