"use strict";
// The ranges as a tree of objects. A parent comes before its children.
const ranges = (() => {
  const root = { name: "All ranges", depth: -1, children: [] };
  const all = [];
  const columns = Object.entries(page.data.ranges);
  page.data.ranges.name.forEach((_, id) => {
    const range = { id, children: [] };
    for (const [key, values] of columns) range[key] = values[id];
    range.parent = all[range.parent] ?? root;
    range.depth = range.parent.depth + 1;
    range.parent.children.push(range);
    all.push(range);
  });

  // GPU work that no range holds stands beside the outermost ranges, so that they keep their true share.
  const unattributed = page.data.unattributed.map(([reason, gpu_events, gpu_ns], at) => {
    const place = { id: all.length + at, parent: root, depth: 0, children: [] };
    return { ...place, name: `(no range: ${reason})`, isUnattributed: true, gpu_events, gpu_ns, gpu_self_ns: gpu_ns, kernels: [] };
  });
  root.children.push(...unattributed);

  function path(range) {
    const names = [];
    for (let at = range; at !== root; at = at.parent) names.push(at.name);
    return names.reverse().join("/");
  }

  return { root, all, byId: [...all, ...unattributed], path };
})();
