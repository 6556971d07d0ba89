// What waits for a person: a plan to approve, and the review queue.

import { badge, h, live, pre, show, subtaskLink } from "./dom.js";
import { dollars, number, output, time, words } from "./format.js";
import { action } from "./steer.js";
import { pagedTable } from "./table.js";

/** Its `update` takes the planned job, or null once that no longer waits. */
export function approvalSection(run, refresh) {
  return live(h("section", { "aria-label": "Approval" }), (planned) => {
    if (!planned) return [];
    const { job, estimate } = planned;
    const range = (ends, format) => ends.map(format).join(" to ");
    const subtasks = pagedTable("Plan", {
      Subtask: (it) => it.id,
      Does: (it) => it.instruction ?? h("samp", {}, it.run),
      Files: (it) => it.files && `${it.for_each_file ? "each file of " : ""}${it.files.join(", ")}`,
      After: (it) => it.depends_on?.join(", "),
    }, (it) => JSON.stringify(it));
    subtasks.update(job.plan?.subtasks ?? [{ id: "each input", instruction: job.each?.run ? null : (job.each?.instruction ?? job.task), run: job.each?.run }]);
    return [
      h("h2", {}, "The plan waits for approval"),
      h("p", {}, `Estimate: ${range(estimate.tokens, number)} tokens, ${estimate.usd ? range(estimate.usd, dollars) : "price unknown"}, ${range(estimate.seconds, time)}.`),
      h("p", { class: "meta" }, estimate.assumptions.join(" ")),
      estimate.warnings.map((warning) => h("p", { class: "notice" }, warning)),
      job.plan?.conventions && [h("h3", {}, "Conventions"), h("ul", {}, job.plan.conventions.map((it) => h("li", {}, it)))],
      subtasks,
      h("div", { class: "row" }, action("Approve", `runs/${run}/approve`, () => ({}), refresh, true)),
    ];
  });
}

function reviewForm(run, { item, kind, reason, output: result, conflicts, choices }, refresh) {
  const settle = (label, choice, isPrimary) => action(label, `runs/${run}/review`, () => choice() && { item, ...choice() }, refresh, isPrimary);
  const edit = h("textarea", { "aria-label": `Result of ${item}` }, output(result));
  const note = h("input", { "aria-label": "Note for the next attempt", placeholder: "What to put right", required: true });
  return [
    h("h3", {}, subtaskLink(run, item), " ", badge("paused", words(kind))),
    [reason, ...conflicts].map((text) => h("p", {}, text)),
    choices.map((choice, at) => [pre(output(choice.output)), h("div", { class: "row" }, settle(`Pick ${at + 1}`, () => ({ pick: at + 1 })), `From ${choice.from}`)]),
    edit,
    h("div", { class: "row" },
      settle("Accept", () => (edit.value === edit.defaultValue.replace(/\r\n?/g, "\n") ? { accept: true } : { edit: edit.value }), true),
      note,
      settle("Send back", () => note.reportValidity() && { send_back: note.value })),
  ];
}

/** One item at a time, so that what is being typed stays while the queue changes. */
export function reviewSection(run, refresh) {
  let [queue, current] = [[], null];
  const [heading, form] = [h("h2"), live(h("div"), (item) => reviewForm(run, item, refresh))];
  const skip = h("button", { onclick: () => section.update(queue, 1) }, "Next item");
  const section = h("section", { hidden: true, "aria-label": "Review" }, heading, form, skip);
  section.update = (latest, onward = 0) => {
    queue = latest;
    [section.hidden, skip.hidden] = [!queue.length, queue.length < 2];
    const at = (Math.max(0, queue.findIndex((it) => it.item === current)) + onward) % queue.length;
    current = queue[at]?.item;
    show(heading, `Review queue: ${at + 1} of ${queue.length}`);
    if (queue.length) form.update(queue[at]);
  };
  return section;
}
