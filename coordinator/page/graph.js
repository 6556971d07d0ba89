// The dependency graph. A small one is laid out with its edges. A large one has a cell for each subtask, in rows by wave.

import { h, legend, live, show, subtaskAddress, svg } from "./dom.js";
import { cost, number, short, words } from "./format.js";
import { markedArea } from "./marks.js";
import { Graph, layout } from "./vendor/dagre.min.js";

/** Past these, the edges are a tangle and the names too small to read. */
const [MOST_NODES, MOST_EDGES] = [60, 150];
const [WIDTH, MARGIN, MOST_WAVES] = [1200, 130, 40];

export const describe = (node) => [node.id, node.status, words(node.cause), cost(node.cost)].filter(Boolean).join(" · ");

/** Draws the nodes at `positions`, with the edges between them. Its `paint(nodes)` shows their state as it changes. */
export function diagram(run, nodes, positions, current) {
  const graph = new Graph().setGraph({ rankdir: "LR", nodesep: 10, ranksep: 44, marginx: 4, marginy: 4 });
  const name = (at) => short(nodes[at].id, 28);
  positions.forEach((at) => graph.setNode(String(at), { width: Math.max(84, name(at).length * 7.4 + 20), height: 40 }));
  positions.forEach((at) => nodes[at].after.forEach((from) => graph.hasNode(String(from)) && graph.setEdge(String(from), String(at), {})));
  layout(graph);
  const painters = [];
  const edges = graph.edges().map((edge) => {
    const side = (at, sign) => ({ x: graph.node(at).x + (sign * graph.node(at).width) / 2, y: graph.node(at).y });
    const points = [side(edge.v, 1), ...graph.edge(edge).points.slice(2, -2), side(edge.w, -1)];
    const curve = (to, nth) => {
      const [from, middle] = [points[nth], (points[nth].x + to.x) / 2];
      return `C${middle} ${from.y} ${middle} ${to.y} ${to.x} ${to.y}`;
    };
    const d = `M${points[0].x} ${points[0].y}${points.slice(1).map(curve).join("")}`;
    const path = svg("path", { d, "marker-end": "url(#arrow)" });
    painters.push((now) => path.setAttribute("class", now[edge.v].critical && now[edge.w].critical ? "edge critical" : "edge"));
    return path;
  });
  const boxes = positions.map((at) => {
    const { x, y, width, height } = graph.node(String(at));
    const title = svg("title");
    const status = svg("text", { class: "axis", x, y: y + 12, "text-anchor": "middle" });
    const box = svg("a", { href: subtaskAddress(run, nodes[at].id) },
      title,
      svg("rect", { x: x - width / 2, y: y - height / 2, width, height, rx: 6 }),
      svg("text", { x, y: y - 2, "text-anchor": "middle" }, name(at)),
      status);
    painters.push((now) => {
      box.setAttribute("class", `node ${now[at].status} ${now[at].part}${at === current ? " current" : ""}`);
      title.textContent = describe(now[at]);
      status.textContent = now[at].status;
    });
    return box;
  });
  const marker = { id: "arrow", viewBox: "0 0 8 8", refX: 8, refY: 4, markerWidth: 8, markerHeight: 8, markerUnits: "userSpaceOnUse" };
  const arrow = svg("marker", marker, svg("path", { class: "arrow", d: "M0 0L8 4L0 8z" }));
  const { width, height } = graph.graph();
  const style = { width: "100%", maxWidth: `${width}px`, minWidth: `${width * 0.7}px` };
  const element = h("div", { class: "scroll" }, svg("svg", { viewBox: `0 0 ${width} ${height}`, style }, arrow, edges, boxes));
  element.paint = (now) => painters.forEach((paint) => paint(now));
  element.paint(nodes);
  return element;
}

/** For each node, how many subtasks are on the longest chain that ends with it. */
function waves(nodes, subtasks) {
  const [depths, stack] = [new Map(), [...subtasks]];
  while (stack.length) {
    const after = nodes[stack.at(-1)].after.filter((at) => nodes[at].part === "subtask");
    const unknown = after.filter((at) => !depths.has(at));
    if (unknown.length) unknown.forEach((at) => stack.push(at));
    else depths.set(stack.pop(), 1 + after.reduce((most, at) => Math.max(most, depths.get(at)), 0));
  }
  return depths;
}

function cells(run, nodes, positions) {
  const subtasks = positions.filter((at) => nodes[at].part === "subtask");
  const depths = waves(nodes, subtasks);
  const deepest = subtasks.reduce((most, at) => Math.max(most, depths.get(at)), 0);
  const together = Math.ceil(deepest / MOST_WAVES);
  const row = (at) => (nodes[at].part === "subtask" ? Math.ceil(depths.get(at) / together) : at < subtasks[0] ? 0 : Infinity);
  const size = Math.max(4, Math.min(16, Math.floor(Math.sqrt((WIDTH * 420) / positions.length))));
  const [across, gap] = [Math.floor((WIDTH - MARGIN) / size), size > 8 ? 3 : 1];
  const [marks, behind] = [new Map(), []];
  let top = 2;
  for (const [nth, members] of [...Map.groupBy(positions, row)].sort(([one], [other]) => one - other)) {
    const span = together > 1 ? `waves ${(nth - 1) * together + 1}–${Math.min(nth * together, deepest)}` : `wave ${nth}`;
    const title = { 0: "planning", Infinity: "merging" }[nth] ?? span;
    behind.push(svg("text", { class: "axis", x: 0, y: top + 10 }, title));
    behind.push(svg("text", { class: "axis", x: MARGIN - 10, y: top + 10, "text-anchor": "end" }, number(members.length)));
    members.forEach((at, place) => {
      const node = nodes[at];
      marks.set(at, {
        key: at,
        x: MARGIN + (place % across) * size,
        y: top + Math.floor(place / across) * size,
        width: size - gap,
        height: size - gap,
        status: node.status,
        critical: node.critical,
        address: subtaskAddress(run, node.id),
        label: () => describe(node) + (node.after.length ? ` · waits for ${number(node.after.length)}` : ""),
        links: () => node.after.map((other) => marks.get(other)),
      });
    });
    top += Math.max(16, Math.ceil(members.length / across) * size) + 6;
  }
  const chain = [...marks].filter(([at]) => nodes[at].critical && nodes[at].part === "subtask").map(([, mark]) => mark);
  const line = chain.map((mark) => `${mark.x + mark.width / 2} ${mark.y + mark.height / 2}`).join("L");
  const above = together === 1 && chain.length > 1 && svg("path", { class: "edge critical", d: `M${line}` });
  return { width: WIDTH, height: top, marks: [...marks.values()], behind, above };
}

/** Elements are replaced only when the graph's shape changes, so that they keep the focus and a press of the pointer. */
export function graphSection(run) {
  const area = markedArea("Subtasks by wave");
  const drawing = h("div");
  const key = live(h("div"), legend);
  const section = h("section", { "aria-label": "Graph" }, h("h2", {}, "Graph"), drawing, key);
  let shape;
  section.update = ({ nodes }) => {
    const positions = [...nodes.keys()].filter((at) => nodes[at].part !== "aside");
    const edges = positions.reduce((sum, at) => sum + nodes[at].after.length, 0);
    const roots = positions.filter((at) => nodes[at].after.every((other) => nodes[other].part === "step"));
    const isSmall = positions.length <= MOST_NODES && edges <= MOST_EDGES && roots.length <= 14;
    const latest = isSmall ? JSON.stringify(positions.map((at) => [at, nodes[at].id, nodes[at].after])) : "cells";
    if (latest !== shape) show(drawing, isSmall ? diagram(run, nodes, positions) : area);
    shape = latest;
    if (isSmall) drawing.firstChild.paint(nodes);
    else area.draw(cells(run, nodes, positions));
    const statuses = ["waiting", "running", "succeeded", "failed", "skipped", "cancelled"].filter((it) => nodes.some((node) => node.status === it));
    key.update([...statuses, "critical"]);
  };
  return section;
}
