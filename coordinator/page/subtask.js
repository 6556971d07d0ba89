// One subtask: its neighbours, and each attempt's prompt, answer, checks, diff and cost.

import { get } from "./api.js";
import { badge, diff, h, live, pre, prose, show, subtaskLink, whenNotPressed } from "./dom.js";
import { cost, moment, time, words } from "./format.js";
import { diagram } from "./graph.js";

const MOST_NEIGHBOURS = 8;
/** The passages that start open. */
const OPEN = /^(answer|diff|cache|faults.*|.*output)$/;

function attempt([log, number]) {
  const took = log.ended_at && time((new Date(log.ended_at) - new Date(log.started_at)) / 1000);
  const passage = ({ title, text }) => h("details", { open: OPEN.test(title) }, h("summary", {}, title), title === "diff" ? diff(text) : pre(text));
  return [
    h("h2", {}, `Attempt ${number} `, badge(log.status)),
    h("p", { class: "meta" }, [moment(log.started_at), took, log.worker, log.model, cost(log.cost)].filter(Boolean).join(" · ")),
    log.reason && h("p", { class: "notice failed" }, `${words(log.cause)}: `, prose(log.reason)),
    log.transcript.map(passage),
    log.status === "running" && h("p", {}, "Its prompt and answer are shown once it ends."),
  ];
}

export function subtaskView(run, id) {
  const head = live(h("div"), ({ node, helpers, attempts }) => [
    h("p", { class: "meta" }, h("a", { href: `#/runs/${run}` }, `← Run ${run}`)),
    h("h1", {}, id),
    node && h("p", { class: "meta" }, badge(node.status), " ", [words(node.cause), cost(node.cost)].filter(Boolean).join(" · ")),
    helpers.length > 0 && h("p", {}, "Helpers: ", helpers.map((helper) => [subtaskLink(run, helper), " "])),
    !attempts && h("p", {}, "It has had no attempt."),
  ]);
  const [neighbours, attempts] = [h("section", { hidden: true }), h("div")];
  let last;
  document.title = `${id} · muster`;

  async function refresh() {
    const progress = JSON.stringify(await get(`runs/${run}/progress`));
    if (progress === last) return;
    const [logs, { nodes }] = await Promise.all([get(`runs/${run}/logs?subtask=${encodeURIComponent(id)}`), get(`runs/${run}/graph`)]);
    await whenNotPressed();
    last = progress;
    const at = nodes.findLastIndex((node) => node.id === id);
    const helpers = nodes.map((node) => node.id).filter((other) => other.startsWith(`${id}@`));
    head.update({ node: nodes[at], helpers, attempts: logs.length });
    const [before, after] = [nodes[at]?.after ?? [], [...nodes.keys()].filter((other) => nodes[other].after.includes(at))];
    const near = [...before.slice(0, MOST_NEIGHBOURS), at, ...after.slice(0, MOST_NEIGHBOURS)];
    neighbours.hidden = near.length < 2;
    if (near.length > 1) show(neighbours, h("h2", {}, `Waits for ${before.length}, and is awaited by ${after.length}`), diagram(run, nodes, near, at));
    logs.forEach((log, nth) => (attempts.children[nth] ?? attempts.appendChild(live(h("section"), attempt))).update([log, nth + 1]));
  }

  return { element: [head, neighbours, attempts], refresh };
}
