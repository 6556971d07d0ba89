// A plan that waits for approval: all that workers will be told or will run, and a way to edit it.

import { Mistake, actionForm } from "./actions.js";
import { h, live } from "./dom.js";
import { dollars, number, output, time, words } from "./format.js";
import { place } from "./place.js";
import { pagedTable, table } from "./table.js";

/** These have columns of their own. Any other key is listed, so that none can go unseen. */
const IN_COLUMNS = ["id", "instruction", "run", "check", "files", "for_each_file", "depends_on"];

const command = (text) => h("samp", {}, text);

const labelled = (label, value) => h("div", { class: "value" }, h("small", {}, `${label}: `), value);

const plainly = (value) => (Array.isArray(value) ? value.map(plainly).join("; ") : typeof value === "object" ? JSON.stringify(value) : String(value));

function does(subtask, checks) {
  const others = Object.entries(subtask).filter(([key]) => !IN_COLUMNS.includes(key));
  return [
    subtask.run == null ? h("div", { class: "value" }, subtask.instruction) : labelled("runs", command(subtask.run)),
    subtask.check != null && labelled("checked by", command(checks[subtask.check] ?? subtask.check)),
    others.map(([key, value]) => labelled(words(key), plainly(value))),
  ];
}

function jobCommands({ setup, check, checks = {} }) {
  const named = Object.entries(checks).map(([name, text]) => [`The check ${name}`, text]);
  const all = [["To set up each worktree", setup], ["On the final result", checks[check] ?? check], ...named].filter(([, text]) => text != null);
  return all.length > 0 && [h("h3", {}, "Commands of the job"), table({ When: ([when]) => when, Command: ([, text]) => command(text) }, all)];
}

function approval(run, { job, estimate }, refresh) {
  const range = (ends, format) => ends.map(format).join(" to ");
  const { plan, each, checks = {} } = job;
  const subtasks = pagedTable("Plan", {
    Subtask: (it) => it.id,
    Does: (it) => does(it, checks),
    Files: (it) => it.files && `${it.for_each_file ? "each file of " : ""}${it.files.join(", ")}`,
    After: (it) => it.depends_on?.join(", "),
  }, (it) => JSON.stringify(it));
  subtasks.update(plan?.subtasks ?? [{ id: each ? "each input" : "the task", instruction: job.task, files: job.files, ...each }]);

  const form = actionForm(refresh, { class: "writes" });
  const editor = plan && h("textarea", { "aria-label": "The plan as JSON", class: "code", rows: 20, spellcheck: "false" }, output(plan));
  const isEdited = () => editor && editor.value !== editor.defaultValue;
  const edited = () => {
    try {
      return isEdited() ? { plan: JSON.parse(editor.value) } : {};
    } catch (error) {
      throw new Mistake(`The plan is not valid JSON: ${error.message}`);
    }
  };
  const approve = form.button("Approve", `runs/${run}/approve`, edited, { isPrimary: true });
  const [draft, keepDraft] = place("plan");
  const noteEdit = () => {
    approve.textContent = isEdited() ? "Approve the edited plan" : "Approve";
    keepDraft(isEdited() ? editor.value : null);
  };
  if (editor) editor.value = draft ?? editor.value;
  noteEdit();
  form.addEventListener("input", noteEdit);
  form.fill(editor && h("details", { open: isEdited() }, h("summary", {}, "Edit the plan"), editor), h("div", { class: "row" }, approve));

  const listed = (title, items) => items?.length > 0 && [h("h3", {}, title), h("ul", {}, items.map((it) => h("li", {}, it)))];
  return [
    h("h2", {}, "The plan waits for approval"),
    h("p", {}, `Estimate: ${range(estimate.tokens, number)} tokens, ${estimate.usd ? range(estimate.usd, dollars) : "price unknown"}, ${range(estimate.seconds, time)}.`),
    h("p", { class: "meta" }, estimate.assumptions.join(" ")),
    estimate.warnings.map((warning) => h("p", { class: "notice" }, warning)),
    plan?.background && labelled("Every subtask is told", plan.background),
    listed("Conventions", plan?.conventions),
    listed("Left alone", plan?.left_alone?.map((it) => `${it.files.join(", ")}: ${it.reason}`)),
    jobCommands(job),
    subtasks,
    form,
  ];
}

/** Its `update` takes the planned job, or null once that no longer waits. */
export function approvalSection(run, refresh) {
  const section = h("section", { "aria-label": "Approval" });
  let latest = null;
  // The estimate changes with the fleet's slots, and must not wipe out an edit.
  const drawn = live(section, () => latest && approval(run, latest, refresh));
  const draw = drawn.update;
  section.update = (planned) => {
    latest = planned;
    draw(planned?.job ?? null);
  };
  return section;
}
