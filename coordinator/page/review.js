// The review queue. It shows one item at a time, and keeps what has been typed for each.

import { Mistake, actionForm } from "./actions.js";
import { badge, h, live, pre, prose, show, subtaskLink } from "./dom.js";
import { output, words } from "./format.js";

const identity = (item) => `${item.attempt} ${item.item}`;

/** `draft` holds the `edit` and the `note` that have been typed. */
function reviewForm(run, { item, attempt, kind, question, reason, output: result, conflicts, choices }, draft, refresh) {
  const form = actionForm(refresh);
  const settle = (label, choice, options) => form.button(label, `runs/${run}/review`, () => ({ item, attempt, ...choice() }), options);
  const edit = h("textarea", { "aria-label": `Result of ${item}` }, output(result));
  const note = h("input", { "aria-label": "Note for the next attempt", placeholder: "What to put right" });
  const original = edit.value;
  edit.value = draft.edit ?? original;
  note.value = draft.note ?? "";

  const accepted = () => {
    if (edit.value === original) return { accept: true };
    if (!edit.value.trim()) throw new Mistake("The result is empty. Write one, or send the item back.");
    return { edit: edit.value };
  };
  const sentBack = () => {
    if (!note.value.trim()) throw new Mistake("Say what the next attempt should put right.");
    return { send_back: note.value };
  };
  const accept = settle("Accept", accepted, { isPrimary: true });
  const keep = () => {
    Object.assign(draft, { edit: edit.value, note: note.value });
    accept.textContent = edit.value === original ? "Accept" : "Accept as edited";
  };
  keep();
  form.addEventListener("input", keep);
  form.fill(
    h("h3", {}, subtaskLink(run, item), " ", badge("paused", words(kind))),
    h("div", { class: "value" }, h("small", {}, "Asked: "), question),
    [reason, ...conflicts].map((text) => h("p", {}, prose(text))),
    choices.map((choice, at) => [
      pre(output(choice.output)),
      h("div", { class: "row" }, h("span", { class: "writes" }, settle(`Pick ${at + 1}`, () => ({ pick: at + 1 }))), `From ${choice.from}`),
    ]),
    edit,
    h("div", { class: "row writes" }, accept, note, settle("Send back", sentBack, { isDefault: true })),
  );
  return form;
}

export function reviewSection(run, refresh) {
  const drafts = new Map();
  let queue = [];
  let position = 0;
  const heading = h("h2");
  const form = live(h("div"), (item) => {
    if (!drafts.has(identity(item))) drafts.set(identity(item), {});
    return reviewForm(run, item, drafts.get(identity(item)), refresh);
  });
  const next = h("button", { onclick: () => section.update(queue, 1) }, "Next item");
  const section = h("section", { hidden: true, "aria-label": "Review" }, heading, form, next);
  section.update = (latest, onward = 0) => {
    const kept = latest.findIndex((it) => it.item === queue[position]?.item);
    queue = latest;
    position = queue.length ? ((kept < 0 ? position : kept) + onward) % queue.length : 0;
    section.hidden = !queue.length;
    next.hidden = queue.length < 2;
    show(heading, `Review queue: ${position + 1} of ${queue.length}`);
    if (queue.length) form.update(queue[position]);
  };
  return section;
}
