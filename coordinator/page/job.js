// Writing a batch's job, and submitting it. The coordinator checks it.

import { Mistake } from "./actions.js";
import { WHOLE, field, numberIn, tokensIn, usdIn } from "./amounts.js";
import { UNANSWERED, get, post } from "./api.js";
import { h, show } from "./dom.js";
import { fieldEditor, fieldsOf, schemaOf } from "./fields.js";
import { place } from "./place.js";

export const PILOT = 5;

/** The coordinator may delete files that no run has claimed within an hour. */
export const isFresh = (sentAt) => Date.now() - sentAt < 30 * 60_000;

const firstEach = (job) => job.each ?? job.steps[0].each;

/** Each text of `job` that a model is given, with its label and a function that puts another in its place. */
function instructions(job) {
  const ofEach = (label, find) => {
    const each = find(job);
    const isTask = each.instruction == null && !job.steps;
    const put = (changed, text) => (isTask ? (changed.task = text) : (find(changed).instruction = text));
    return each.run == null ? [{ label, text: each.instruction ?? job.task, put }] : [];
  };
  if (job.each) return ofEach("Instruction", (it) => it.each);
  return job.steps.flatMap((step, at) => (step.jq ? [] : ofEach(`Instruction of ${step.name}`, (it) => it.steps[at].each ?? it.steps[at].reduce)));
}

/** The form for what a person may change of `job`. What they type is kept for this tab. */
export function jobEditor(job) {
  const [noted, note] = place("job");
  const texts = instructions(job);
  const asksModel = firstEach(job) && firstEach(job).run == null;
  const fields = asksModel ? (noted?.fields ?? fieldsOf(firstEach(job).schema)) : null;
  const areas = texts.map(({ label, text }, at) => h("textarea", { "aria-label": label, rows: 4 }, noted?.texts[at] ?? text));
  const settings = {
    usd: field("usd", "Budget in $", "", usdIn),
    tokens: field("tokens", "or in tokens", "", tokensIn),
    model: field("model", "Model", "the default"),
    batch: field("batch", "Inputs in each call", "1", (text) => (text === "auto" ? text : numberIn(text, WHOLE, "10"))),
    pool: field("pool", "Pool", "the default"),
  };
  const given = { ...job.budget, model: job.model, batch: firstEach(job)?.batch, ...noted?.settings };
  Object.entries(settings).forEach(([name, { input }]) => (input.value = given[name] ?? ""));
  const chips = h("div", { class: "row" });
  const hint = h("p", { class: "meta" });

  function oninput() {
    const typed = Object.entries(settings).map(([name, { input }]) => [name, input.value]);
    note({ texts: areas.map((area) => area.value), fields, settings: Object.fromEntries(typed) });
  }

  function insert(column) {
    areas[0].setRangeText(`{${column}}`, areas[0].selectionStart, areas[0].selectionEnd, "end");
    areas[0].focus();
    oninput();
  }

  const element = h("div", { oninput },
    texts.map(({ label }, at) => h("section", {}, h("h2", {}, label), areas[at], at === 0 && [chips, hint])),
    asksModel && h("section", { "aria-label": "Output fields" }, h("h2", {}, "Output fields"),
      fields ? fieldEditor(fields) : h("p", { class: "meta" }, "This job's schema says more than a list of fields can, so it stays as it is.")),
    h("section", { "aria-label": "Budget" }, h("h2", {}, "Budget"),
      h("div", { class: "row" }, settings.usd.element, settings.tokens.element, h("span", { class: "meta" }, "The run pauses before it would spend more.")),
      h("div", { class: "row" }, settings.model.element, asksModel && settings.batch.element, settings.pool.element)));

  /** Offers the table's columns for the instruction. */
  element.offer = (columns) => {
    show(chips, columns.map((column) => h("button", { type: "button", class: "chip", "aria-label": `Insert the column ${column}`, onclick: () => insert(column) }, `{${column}}`)));
    hint.textContent = columns.length ? "A column's name in braces stands for each row's value. With none, the model sees the whole row." : "";
  };

  /** Reads the form, which may throw a `Mistake`, and gives a function that writes it into a submission. */
  element.read = () => {
    const { usd, tokens, model, batch, pool } = Object.fromEntries(Object.entries(settings).map(([name, it]) => [name, it.read()]));
    const written = areas.map((area) => area.value.trim());
    const schema = fields && schemaOf(fields);
    if (written.includes("")) throw new Mistake("Write the instruction first.");
    if (usd == null && tokens == null) throw new Mistake("Give a budget, in dollars or in tokens. The run never spends more.");
    return (submission) => {
      const changed = { ...structuredClone(submission.job), budget: { usd, tokens }, model };
      texts.forEach(({ put }, at) => put(changed, written[at]));
      if (asksModel) firstEach(changed).batch = batch;
      if (fields) firstEach(changed).schema = schema;
      return { ...submission, job: changed, pool: pool ?? submission.pool };
    };
  };
  return element;
}

/** Gives a function that submits what `prepare` gives, and returns the run's id. It never starts a second run. */
export function submitter() {
  let inDoubt = null;
  const exists = (run) => get(`runs/${run}/progress`).then(() => true, (error) => (error.status === 404 ? false : Promise.reject(error)));
  return async (prepare) => {
    if (inDoubt && (await exists(inDoubt))) return inDoubt;
    const submission = await prepare();
    try {
      await post("runs", submission, { isSlow: true });
    } catch (error) {
      if (error.status === UNANSWERED || error.status === 409 || error.status >= 500) inDoubt = submission.run;
      throw error;
    }
    return submission.run;
  };
}
