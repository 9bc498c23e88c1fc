// The call tree, with each kernel as a leaf under the path that launched it.

// Gives the nodes. The first is the root, and a caller comes before what it calls.
function callTree({ rows, paths, gpu }, launches, wholeRun) {
  const root = { name: "all", children: [], host: 0, gpu: 0 };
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

  const futures = new Set(rows.filter((row) => row.elapsed_ns != null).map(operatorKey));
  for (const path of paths) {
    const own = { host: path.self_ns + (path.left_out_ns ?? 0), gpu: path.gpu_self_ns ?? 0 };
    add(nodes[(path.parent ?? -1) + 1], { ...path, ...own, isFuture: futures.has(operatorKey(path)) });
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
  weigh(nodes, wholeRun);
  return nodes;
}

// A node weighs the "host" or "gpu" time in it and below it. Totals would not fit in a graph,
// since children on other threads can add up to more than their parent.
// The weights include what a filter has left out, so every share is the same as with no filter.
function weigh(nodes, wholeRun) {
  for (const node of nodes.slice(1).reverse()) {
    node.gpu = Math.max(node.gpu, node.gpu_ns ?? 0);
    node.caller.host += node.host;
    node.caller.gpu += node.gpu;
  }
  for (const measure of ["host", "gpu"]) nodes[0][measure] = Math.max(nodes[0][measure], wholeRun[measure]);
}

// From the root down to the node's caller.
function callersOf(node) {
  const callers = [];
  for (let above = node.caller; above; above = above.caller) callers.push(above);
  return callers.reverse();
}

// Those of the nodes that are under no other of them. Their times add up with none counted twice.
function outermost(nodes) {
  const all = new Set(nodes);
  return nodes.filter((node) => !callersOf(node).some((caller) => all.has(caller)));
}

const operatorKey = ({ domain, name }) => JSON.stringify([domain, name]);
const isCallOf = (operator) => (node) => node.caller && node.name === operator.name && node.domain === operator.domain;
