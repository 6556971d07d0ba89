// Starting a batch.

import { actionForm } from "./actions.js";
import { h, show } from "./dom.js";
import { dropSection } from "./drop.js";
import { count } from "./format.js";
import { PILOT, jobEditor, submitter } from "./job.js";

export const READ_ONLY = "This token can only read, so it cannot start a run.";

export function startView() {
  const editor = jobEditor({ task: "", each: {} });
  const form = actionForm(async () => {}, { "aria-label": "Start" });
  const submit = submitter();
  const hint = h("span", { class: "meta" });

  const start = form.requestButton("", async () => {
    const write = editor.read();
    const run = await submit(async () => ({ ...write(await inputs.submission()), pilot: PILOT }));
    location.hash = `#/runs/${run}`;
  });

  function offer(table, total) {
    const noun = table || !total ? "row" : "file";
    const isSmall = total > 0 && total <= PILOT;
    editor.offer(table?.columns ?? []);
    show(start, isSmall ? `Run ${count(total, noun)}` : `Try five ${noun}s`);
    show(hint, !isSmall && "It stops after five calls, with their answers and a forecast for the rest.");
  }

  const inputs = dropSection(offer);
  offer(null, 0);
  form.fill(h("div", { class: "row" }, start, hint));
  document.title = "New batch · muster";
  const element = [h("h1", {}, "New batch"), h("p", { class: "notice reads" }, READ_ONLY), h("div", { class: "writes" }, inputs, editor, form)];
  return { element, refresh: async () => {} };
}
