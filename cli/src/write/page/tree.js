// The call tree, with each kernel as a leaf under the path that launched it.

// Gives the nodes. The first is the root, and a caller comes before what it calls.
function callTree({ paths, gpu }, launches, allSelfNs) {
  const wholeRun = { host: allSelfNs, gpu: sum(gpu?.kernels ?? [], (kernel) => kernel.total_ns) };
  const root = { name: "all", children: [], host: 0, gpu: 0, wholeRun };
  const nodes = [root];
  function add(caller, fields) {
    const node = { host: 0, gpu: 0, ...fields, caller, children: [] };
    caller.children.push(node);
    nodes.push(node);
    return node;
  }
  function addKernel(launcher, { name, domain }, count, total_ns) {
    add(launcher, { name, domain, count, total_ns, gpu: total_ns, isKernel: true });
    launcher.gpu = Math.max(0, launcher.gpu - total_ns);
  }

  for (const path of paths) {
    const own = { host: path.self_ns, gpu: path.gpu_self_ns ?? 0 };
    add(nodes[(path.parent ?? -1) + 1], { ...path, ...own });
  }
  for (const { path, kernel, count, total_ns } of launches) addKernel(nodes[path + 1], gpu.kernels[kernel], count, total_ns);
  if (gpu?.unattributed_ns) {
    const nobody = add(root, { name: "(unattributed)", gpu: gpu.unattributed_ns });
    const rest = (kernel, key) => kernel[key] - sum(kernel.launchers ?? [], (launcher) => launcher[key]);
    const kernels = gpu.kernels.filter((kernel) => rest(kernel, "count") > 0);
    // An older report lists no launchers, so it does not say which kernels these were.
    const areKnown = sum(kernels, (kernel) => rest(kernel, "total_ns")) <= gpu.unattributed_ns;
    if (areKnown) for (const kernel of kernels) addKernel(nobody, kernel, rest(kernel, "count"), rest(kernel, "total_ns"));
  }
  return nodes;
}

// A node weighs the "host" or "gpu" time in it and below it. Totals would not fit in a graph,
// since children on other threads can add up to more than their parent.
function weigh(nodes, measure) {
  for (const node of nodes) node.weight = node[measure];
  for (const node of nodes.slice(1).reverse()) node.caller.weight += node.weight;
  for (const node of nodes) node.children.sort((a, b) => b.weight - a.weight);
}

// From the root down to the node's caller.
function callersOf(node) {
  const callers = [];
  for (let above = node.caller; above; above = above.caller) callers.push(above);
  return callers.reverse();
}

// Time under one of the nodes counts once, even if it is under another of them too.
function weightOf(nodes) {
  const all = new Set(nodes);
  return sum(nodes, (node) => (callersOf(node).some((caller) => all.has(caller)) ? 0 : node.weight));
}

const isCallOf = (operator) => (node) => node.caller && node.name === operator.name && node.domain === operator.domain;
