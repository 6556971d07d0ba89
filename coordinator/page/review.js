// The review queue. It shows one item at a time, and keeps what has been typed for each.

import { Mistake, actionForm, holdButtons } from "./actions.js";
import { badge, h, live, pre, prose, show, subtaskLink } from "./dom.js";
import { output, words } from "./format.js";
import { place } from "./place.js";

/** A click that was meant for an item must not settle the one that has just taken its place. */
const AFTER_A_SWAP = 2000;

const identity = (item) => `${item.attempt} ${item.item}`;

/** `draft` holds the `edit` and the `note` that have been typed, and whether a decision `isSent`. */
function reviewForm(run, { item, attempt, kind, question, reason, output: result, conflicts, choices }, draft, refresh) {
  const form = actionForm(refresh);
  const decide = (choice) => {
    draft.isSent = true;
    return { item, attempt, ...choice };
  };
  const settle = (label, choice, options) => form.button(label, `runs/${run}/review`, () => decide(choice()), options);
  const rows = Math.min(15, output(result).split("\n").length + 1);
  const edit = h("textarea", { "aria-label": `Result of ${item}`, rows }, output(result));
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
    Object.assign(draft, { edit: edit.value === original ? null : edit.value, note: note.value });
    accept.textContent = edit.value === original ? "Accept" : "Accept as edited";
  };
  keep();
  form.addEventListener("input", keep);
  form.addEventListener("refused", () => (draft.isSent = false));
  form.fill(
    h("h3", {}, subtaskLink(run, item), " ", badge("paused", words(kind))),
    h("div", { class: "value" }, h("small", {}, "Asked: "), question),
    [...new Set([reason, ...conflicts])].map((text) => h("p", {}, prose(text))),
    choices.map((choice, at) => [
      pre(output(choice.output)),
      h("div", { class: "row" }, h("span", { class: "writes" }, settle(`Pick ${at + 1}`, () => ({ pick: at + 1 }))), h("span", {}, prose(`From ${choice.from}`))),
    ]),
    edit,
    h("div", { class: "row writes" }, accept, note, settle("Send back", sentBack, { isDefault: true })),
  );
  return form;
}

function settledElsewhere({ item }, { edit, note }) {
  return [
    h("p", { class: "notice", role: "alert" }, `Someone else has settled ${item}, or it has been done again.`),
    [edit, note].filter(Boolean).map((typed) => [h("small", {}, "What you had typed:"), pre(typed)]),
  ];
}

export function reviewSection(run, refresh) {
  const [kept, keepDrafts] = place("drafts");
  const drafts = kept ?? {};
  const draftOf = (item) => (drafts[identity(item)] ??= {});
  let queue = [];
  let position = 0;
  let current = null;
  const notice = h("div");
  const heading = h("h2");
  const form = live(h("div", { oninput: () => keepDrafts(drafts) }), (item) => item && reviewForm(run, item, draftOf(item), refresh));
  const next = h("button", { onclick: () => section.update(queue, true) }, "Next item");
  const section = h("section", { hidden: true, "aria-label": "Review" }, heading, notice, form, next);

  section.update = (latest, isMovingOn = false) => {
    queue = latest;
    const found = queue.findIndex((item) => current && identity(item) === identity(current));
    if (current && found < 0 && !draftOf(current).isSent) {
      show(notice, settledElsewhere(current, draftOf(current)));
      holdButtons(AFTER_A_SWAP);
    } else if (isMovingOn || (current && found < 0)) {
      show(notice);
    }
    position = queue.length ? (found < 0 ? position : found + Number(isMovingOn)) % queue.length : 0;
    current = queue[position] ?? null;
    section.hidden = !current && !notice.querySelector("pre");
    next.hidden = queue.length < 2;
    show(heading, current ? `Review queue: ${position + 1} of ${queue.length}` : "Review queue: empty");
    form.update(current);
  };
  return section;
}
