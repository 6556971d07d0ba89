// One run.

import { all, get } from "./api.js";
import { badge, bar, h, live, pre, progressBar, subtaskLink, tile } from "./dom.js";
import { cost, dollars, moment, number, output, time, tokens, words } from "./format.js";
import { graphSection } from "./graph.js";
import { approvalSection, reviewSection } from "./people.js";
import { controls } from "./steer.js";
import { pagedTable, table } from "./table.js";
import { timelineSection } from "./timeline.js";

const WORST_FIRST = ["failed", "running", "skipped", "cancelled", "waiting", "succeeded"];
const worstFirst = (rows) => rows.toSorted((one, other) => WORST_FIRST.indexOf(one.status) - WORST_FIRST.indexOf(other.status));

const heading = (report) => [
  h("h1", {}, report.task),
  h("p", { class: "meta" }, badge(report.status), " ", h("code", {}, report.run), ` · started ${moment(report.started_at)}`,
    report.status === "running" && ` · ${report.stage}`, report.branch && [" · branch ", h("code", {}, report.branch)]),
  report.reason && h("p", { class: report.status === "failed" ? "notice failed" : "notice" }, report.reason),
  [...report.warnings, ...report.conflicts].slice(0, 20).map((warning) => h("p", { class: "notice" }, warning)),
];

function tiles({ counts, usage, analysis, cache, forecast, budget }) {
  const against = (spent, most, format) => most != null && [bar([[spent / most > 0.9 ? "paused" : "running", spent / most]]), h("small", {}, `of a budget of ${format(most)}`)];
  const others = ["running", "failed", "skipped", "cancelled"].filter((it) => counts[it]).map((it) => `${number(counts[it])} ${it}`);
  const roles = Object.entries(analysis.tokens_by_role).filter(([, count]) => count).map(([role, count]) => `${role} ${number(count)}`);
  const small = (text) => h("small", {}, text);
  return [
    tile("Subtasks", `${number(counts.succeeded)} of ${number(counts.total)}`, progressBar(counts), small(others.join(", "))),
    tile("Cost", dollars(usage.usd), against(usage.usd, budget.usd, dollars) || small(`${number(usage.calls)} calls, ${number(analysis.repeated_requests)} repeated`)),
    tile("Tokens", number(tokens(usage)), against(tokens(usage), budget.tokens, number) || small(roles.join(", "))),
    tile("Coordination", `${Math.round(analysis.coordination_share * 100)}%`, small("of the tokens plan, judge or merge")),
    tile("Time", time(analysis.seconds), small(`critical path ${time(analysis.critical_path_seconds)}`)),
    cache && tile("From the cache", number(cache.hits), small(`saved ${cost({ tokens: cache.saved_tokens, usd: cache.saved_usd })}`)),
    forecast && tile("Forecast for the whole run", dollars(forecast.usd), small(`${number(forecast.tokens)} tokens, ${time(forecast.seconds)}`)),
  ];
}

const failureTable = (run, groups) =>
  groups.length > 0 && [h("h2", {}, "Failures by cause"), table({
    Cause: (it) => badge(it.status, words(it.cause)),
    Count: (it) => `${number(it.count)} ${it.status}`,
    Subtasks: (it) => [it.subtasks.slice(0, 8).map((id, nth) => [nth > 0 && ", ", subtaskLink(run, id)]), it.count > 8 && ` and ${number(it.count - 8)} more`],
    "First reason": (it) => it.reason,
  }, groups)];

export function runView(run) {
  const [head, figures] = [live(h("div"), heading), live(h("dl", { class: "tiles" }), tiles)];
  const [steering, approval, review] = [controls, approvalSection, reviewSection].map((make) => make(run, refresh));
  const failures = live(h("section", { "aria-label": "Failures" }), (groups) => failureTable(run, groups));
  const result = live(h("section", { "aria-label": "Result" }), (value) => value != null && [h("h2", {}, "Result"), pre(output(value))]);
  const [graph, timeline] = [graphSection(run), timelineSection(run)];
  const inputs = pagedTable("Inputs", {
    Input: (it) => it.name,
    Status: (it) => [badge(it.status), it.degraded && " degraded"],
    Subtask: (it) => it.subtask != null && subtaskLink(run, it.subtask),
    Reason: (it) => it.reason,
  }, (it) => `${it.name} ${it.status} ${it.cause ?? ""}`);
  const subtasks = pagedTable("Subtasks", {
    Subtask: (it) => subtaskLink(run, it.id),
    Status: (it) => badge(it.status),
    Cause: (it) => words(it.cause),
    Cost: (it) => cost(it.cost),
  }, (it) => `${it.id} ${it.status} ${it.cause ?? ""}`);
  let [last, latest] = [null, 0];

  async function refresh(isForced = true) {
    const progress = await get(`runs/${run}/progress`);
    if (!isForced && progress.status !== "running" && JSON.stringify(progress) === last) return;
    const turn = ++latest;
    const [report, drawn, fates] = await Promise.all([get(`runs/${run}`), get(`runs/${run}/graph`), all(`runs/${run}/inputs`)]);
    const planned = report.cause === "needs_approval" ? await get(`runs/${run}/plan`) : null;
    const queue = report.review.length ? await get(`runs/${run}/review`) : [];
    // An action's refresh may have overtaken this one.
    if (turn !== latest || !head.isConnected) return;
    last = JSON.stringify(progress);
    document.title = `${report.status} · ${report.task} · muster`;
    head.update({ ...report, result: null, usage: null, counts: null, analysis: null });
    steering.update({ status: report.status, cause: report.cause, budget: drawn.budget, hasResults: report.counts.succeeded > 0 });
    figures.update({ ...report, result: null, budget: drawn.budget });
    approval.update(planned);
    review.update(queue);
    failures.update(report.failures);
    graph.update(drawn);
    timeline.update(drawn);
    result.update(report.result);
    inputs.update(worstFirst(fates));
    subtasks.update(worstFirst(drawn.nodes).map((node) => ({ ...node, after: null })));
  }

  return { element: [head, steering, figures, approval, review, failures, graph, timeline, result, inputs, subtasks], refresh: () => refresh(false) };
}
