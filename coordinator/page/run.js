// One run.

import { get } from "./api.js";
import { approvalSection } from "./approval.js";
import { badge, bar, diff, h, live, pre, progressBar, prose, subtaskLink, tile, whenNotPressed } from "./dom.js";
import { atMost, cost, count, dollars, moment, number, output, time, tokens, words } from "./format.js";
import { graphSection } from "./graph.js";
import { pilotParts, reviseLink } from "./pilot.js";
import { resultsSection } from "./results.js";
import { reviewSection } from "./review.js";
import { controls } from "./steer.js";
import { pagedTable, table } from "./table.js";
import { timelineSection } from "./timeline.js";

/** Larger collected results are left to the downloads. */
const MOST_RESULT_BYTES = 8 << 20;

const WORST_FIRST = ["failed", "running", "skipped", "cancelled", "waiting", "succeeded"];
const worstFirst = (rows) => rows.toSorted((one, other) => WORST_FIRST.indexOf(one.status) - WORST_FIRST.indexOf(other.status));

const heading = (report) => [
  h("h1", {}, report.task),
  h("p", { class: "meta" }, badge(report.status), " ", h("code", {}, report.run), ` · started ${moment(report.started_at)}`,
    report.submitted_by && ` by ${report.submitted_by}`,
    report.status === "running" && ` · ${report.stage}`, report.branch && [" · branch ", h("code", {}, report.branch)]),
  report.reason && h("p", { class: report.status === "failed" ? "notice failed" : "notice" }, prose(report.reason)),
  [...report.warnings, ...(report.review.length ? [] : report.conflicts)].slice(0, 20).map((warning) => h("p", { class: "notice" }, prose(warning))),
];

function tiles({ counts, usage, analysis, cache, kept, budget }) {
  const small = (text) => h("small", { class: "value" }, text);
  const against = (spent, most, format) => most != null && [bar([[spent / most > 0.9 ? "paused" : "running", spent / most]]), small(`of a budget of ${format(most)}`)];
  const others = ["running", "failed", "skipped", "cancelled"].filter((it) => counts[it]).map((it) => `${number(counts[it])} ${it}`);
  const roles = Object.entries(analysis.tokens_by_role).filter(([, count]) => count).map(([role, count]) => `${role} ${number(count)}`);
  const lost = usage.unmetered_calls;
  const metered = lost > 0 && usage.usd != null &&
    small(`${dollars(usage.usd - usage.unmetered_usd)} metered, and ${number(lost)} ${lost > 1 ? "calls" : "call"} of unknown cost`);
  return [
    tile("Subtasks", `${number(counts.succeeded)} of ${number(counts.total)}`, progressBar(counts), small(others.join(", "))),
    tile("Cost", atMost(usage, usage.usd, dollars), against(usage.usd, budget.usd, dollars) || small(`${number(usage.calls)} calls, ${number(analysis.repeated_requests)} repeated`), metered),
    tile("Tokens", atMost(usage, tokens(usage), number), against(tokens(usage), budget.tokens, number) || small(roles.join(", "))),
    tile("Coordination", `${Math.round(analysis.coordination_share * 100)}%`, small("of the tokens plan, judge or merge")),
    tile("Time", time(analysis.seconds), small(`critical path ${time(analysis.critical_path_seconds)}`)),
    cache && tile("From the cache", number(cache.hits), small(`saved ${cost({ tokens: cache.saved_tokens, usd: cache.saved_usd })}`)),
    kept > 0 && tile("Kept", number(kept), small("results of an earlier run")),
  ];
}

/** A row for each of a cause's commonest reasons, and one for the rest. */
function failureRows({ status, cause, count, reasons }) {
  const others = count - reasons.reduce((sum, it) => sum + it.count, 0);
  const rest = others > 0 ? [{ count: others, subtasks: [], reason: "Other reasons, which the lists below give." }] : [];
  return [...reasons, ...rest].map((it) => ({ status, cause, ...it }));
}

const failureParts = ({ run, failures: groups, ...report }) =>
  groups.length > 0 && [h("h2", {}, "Failures by cause"), table({
    Cause: (it) => badge(it.status, words(it.cause)),
    Count: (it) => `${number(it.count)} ${it.status}`,
    Subtasks: ({ subtasks, count }) => [
      subtasks.map((id, nth) => [nth > 0 && ", ", subtaskLink(run, id)]),
      subtasks.length > 0 && count > subtasks.length && ` and ${number(count - subtasks.length)} more`,
    ],
    Reason: (it) => prose(it.reason),
  }, groups.flatMap(failureRows)), reviseLink({ run, ...report })];

const percent = (share) => `${(share * 100).toFixed(1)}%`;

function accuracyParts([field, { correct, total, low, high, failed, confusions }]) {
  const share = `${percent(correct / total)}: ${number(correct)} of ${number(total)} are right, so ${percent(low)} to ${percent(high)} with 95% confidence.`;
  return [
    h("h2", {}, `Accuracy of ${field}`),
    h("p", {}, total > 0 ? share : "No labelled row has a result yet.", failed > 0 && ` ${number(failed)} more failed.`),
    confusions.length > 0 && table({
      Expected: (it) => it.expected,
      Got: (it) => it.got,
      Count: (it) => number(it.count),
      Example: (it) => it.example,
    }, confusions),
  ];
}

const stepTable = (steps) =>
  steps.length > 0 && [h("h2", {}, "Steps"), table({
    Step: (it) => it.name,
    Kind: (it) => it.kind,
    Records: (it) => number(it.records),
    Failed: (it) => number(it.failed),
    Tokens: (it) => number(it.tokens),
  }, steps)];

const isCommit = (base) => /^[0-9a-f]{40,64}$/.test(base);

const branchTable = (branches) =>
  branches.length > 0 && [h("h2", {}, "Branches"), table({
    Branch: (it) => h("code", { class: "name" }, it.name),
    Files: (it) => h("details", {}, h("summary", {}, count(it.files.length, "file")), pre(it.files.join("\n"))),
    Owners: (it) => it.owners.join(" "),
    "Stacks on": (it) => !isCommit(it.base) && h("code", { class: "name" }, it.base),
  }, branches)];

const saving = (usd) => usd != null && usd !== 0 && ` It ${usd > 0 ? "saved" : "cost an extra"} ${dollars(Math.abs(usd))}.`;

const cascadeParts = (cascade) =>
  cascade && [
    h("h2", {}, "Cascade"),
    h(
      "p",
      {},
      `${cascade.model} answered for ${number(cascade.cheap)}; ${number(cascade.escalated)} escalated, ${number(cascade.sampled)} sampled.`,
      cascade.agreement != null && !cascade.stopped && ` Agreement on the sample: ${percent(cascade.agreement)}.`,
      saving(cascade.saved_usd),
    ),
  ];

const deliveryParts = (delivery) =>
  delivery && [
    h("h2", {}, `Delivery by ${delivery.mode}`),
    h("p", {}, `Calls at half price: ${number(delivery.discounted_calls)}. Live: ${number(delivery.live_calls)}.`, saving(delivery.saved_usd)),
    delivery.batches.length > 0 && table({
      Batch: (it) => it.id ?? it.name,
      Requests: (it) => number(it.requests),
      Answered: (it) => (it.answered == null ? "waiting" : number(it.answered)),
      Since: (it) => moment(it.since),
    }, delivery.batches),
  ];

const actionTable = (actions) =>
  actions.length > 1 && [h("h2", {}, "Who did what"), table({
    When: (it) => moment(it.at),
    User: (it) => it.by,
    Action: (it) => it.action,
    Budget: ({ budget }) => [budget?.usd != null && dollars(budget.usd), budget?.tokens != null && ` ${number(budget.tokens)} tokens`],
  }, actions.slice(-100))];

function resultParts({ result, omitted_bytes: omitted }) {
  const tooLarge = omitted && h("p", {}, `The results take ${number(omitted / 2 ** 20)} MiB. Download them below.`);
  return (result != null || omitted) && [h("h2", {}, "Result"), tooLarge || pre(output(result))];
}

/** The graph's nodes, each with the seconds that its attempts have taken. */
function timed({ nodes, attempts, now }) {
  const rows = nodes.map((node) => ({ ...node, after: null, seconds: 0 }));
  attempts.forEach(({ node, start, end }) => (rows[node].seconds += ((end ?? now) - start) / 1000));
  return rows;
}

export function runView(run) {
  const head = live(h("div"), heading);
  const figures = live(h("dl", { class: "tiles" }), tiles);
  const [steering, approval, review] = [controls, approvalSection, reviewSection].map((make) => make(run, refresh));
  const failures = live(h("section", { "aria-label": "Failures" }), failureParts);
  const pilot = live(h("section", { "aria-label": "Pilot" }), pilotParts);
  const branches = live(h("section", { "aria-label": "Branches" }), branchTable);
  const accuracy = live(h("section", { "aria-label": "Accuracy" }), (fields) => Object.entries(fields).map(accuracyParts));
  const steps = live(h("section", { "aria-label": "Steps" }), stepTable);
  const cascade = live(h("section", { "aria-label": "Cascade" }), cascadeParts);
  const delivery = live(h("section", { "aria-label": "Delivery" }), deliveryParts);
  const actions = live(h("section", { "aria-label": "Actions" }), actionTable);
  const result = live(h("section", { "aria-label": "Result" }), resultParts);
  const changes = live(h("section", { "aria-label": "Changes" }), (text) => text && [h("h2", {}, "Changes"), diff(text)]);
  const graph = graphSection(run);
  const timeline = timelineSection(run);
  const results = resultsSection(run);
  const sorts = { Time: (it) => it.seconds, Cost: (it) => it.cost.usd || it.cost.tokens / 1e12 };
  const subtasks = pagedTable("Subtasks", {
    Subtask: (it) => subtaskLink(run, it.id),
    Status: (it) => badge(it.status),
    Reason: (it) => it.cause && [`${words(it.cause)}: `, prose(it.reason)],
    Time: (it) => it.seconds > 0 && time(it.seconds),
    Cost: (it) => cost(it.cost),
  }, (it) => [it.id, it.status, it.cause, words(it.cause), it.reason].join(" "), { sorts });
  /** The progress and the review queue that are on show. */
  let shown = { progress: null, queue: "[]" };
  let latest = 0;

  async function isUnchanged(progress) {
    if (progress.status === "running" || results.hasFailed() || JSON.stringify(progress) !== shown.progress) return false;
    // Another reviewer can settle an item and leave the progress as it was.
    return shown.queue === "[]" || shown.queue === JSON.stringify(await get(`runs/${run}/review`));
  }

  async function refresh(isForced = true) {
    const progress = await get(`runs/${run}/progress`);
    if (!isForced && (await isUnchanged(progress))) return;
    const turn = ++latest;
    // A batch's collected results are its table.
    const isBatch = progress.planned_by === "each";
    const [report, drawn] = await Promise.all([get(`runs/${run}?most_bytes=${isBatch ? 0 : MOST_RESULT_BYTES}`), get(`runs/${run}/graph`)]);
    const planned = report.cause === "needs_approval" ? await get(`runs/${run}/plan`) : null;
    const queue = report.review.length ? await get(`runs/${run}/review`) : [];
    const patches = report.branch ? await get(`runs/${run}/patches`) : null;
    await whenNotPressed();
    // An action's refresh may have overtaken this one.
    if (turn !== latest || !head.isConnected) return;
    document.title = `${report.status} · ${report.task} · muster`;
    head.update({ ...report, result: null, usage: null, counts: null, analysis: null, failures: null });
    steering.update(report, drawn.budget);
    figures.update({ ...report, result: null, budget: drawn.budget });
    approval.update(planned);
    review.update(queue);
    accuracy.update(report.accuracy ?? {});
    steps.update(report.steps ?? []);
    cascade.update(report.cascade ?? null);
    delivery.update(report.delivery ?? null);
    actions.update(report.actions ?? []);
    branches.update(report.branches ?? []);
    const { status, cause, planned_by, base, forecast, advice } = report;
    pilot.update({ run, status, cause, planned_by, base, forecast, advice });
    failures.update({ run, status, cause, planned_by, base, failures: report.failures });
    graph.update(drawn);
    timeline.update(drawn);
    result.update({ result: report.result, omitted_bytes: isBatch ? null : report.omitted_bytes });
    changes.update(patches?.diff ?? null);
    subtasks.update(worstFirst(timed(drawn)));
    shown = { progress: JSON.stringify(progress), queue: JSON.stringify(queue) };
    const filling = results.update(report);
    // The reader's place in the view can be found only once the table is there.
    if (results.hidden) await filling;
  }

  const element = [head, pilot, steering, figures, approval, review, delivery, cascade, accuracy, steps, failures, result, results, graph, timeline, branches, changes, subtasks, actions];
  return { element, refresh: () => refresh(false) };
}
