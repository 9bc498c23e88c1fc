// The colour and the figures of one frame of the flame graph.

const MEASURES = { host: "host time", gpu: "GPU time" };

function frameColour({ name, domain, caller, isKernel }) {
  let hash = 7;
  for (const character of name) hash = (hash * 31 + character.codePointAt(0)) % 9973;
  if (isKernel) return `hsl(${150 + (hash % 44)} 50% ${64 + (hash % 11)}%)`;
  if (isFunction({ domain })) return `hsl(${195 + (hash % 30)} 60% ${72 + (hash % 11)}%)`;
  return caller ? `hsl(${8 + (hash % 44)} ${78 + (hash % 13)}% ${66 + (hash % 11)}%)` : "#c5cbd6";
}

const shareOfRun = (ns, root, measure) => `${percent(ns / (root[measure] || 1))} of all ${MEASURES[measure]}`;

// A node's figures, each with what it is.
function frameFigures(node, root, zoomed, measure) {
  const shareOf = (whole) => percent(node[measure] / (whole[measure] || 1));
  const where = node.isKernel ? "on the GPU" : measure === "gpu" ? "on the GPU, launched in and under it" : "in and under it on all threads";
  const isZoomedAbove = ![root, node.caller].includes(zoomed) && callersOf(node).includes(zoomed);
  const what = node.isFuture ? "while it was polled" : "from entry to exit";
  const calls = node.count && `${time(node.total_ns)} total in ${counted(node.count, "call")}, ${what}`;
  return [
    `${time(node[measure])} ${where}`,
    node.caller?.caller && `${shareOf(node.caller)} of its caller ${printable(node.caller.name)}`,
    isZoomedAbove && `${shareOf(zoomed)} of ${printable(zoomed.name)}`,
    node.caller && shareOfRun(node[measure], root, measure),
    measure === "host" && node.caller && `${time(node.self_ns)} self`,
    node.count && (node.isKernel ? counted(node.count, "run") : isFunction(node) ? counted(node.count, "sample") : calls),
  ].filter(Boolean).join(" · ");
}
