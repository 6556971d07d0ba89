// Starting a changed job on an earlier run's files: after its pilot, or with `keep`, for only what has no result.

import { actionForm } from "./actions.js";
import { Refusal, get, post } from "./api.js";
import { h, show } from "./dom.js";
import { count } from "./format.js";
import { PILOT, isFresh, jobEditor, submitter } from "./job.js";
import { fetchTable, shownColumns } from "./results.js";
import { READ_ONLY } from "./start.js";
import { grid } from "./table.js";

function startForm(run, keep, editor) {
  const form = actionForm(async () => {}, { "aria-label": "Start" });
  const submit = submitter();
  let copy = null;

  async function copied() {
    if (!copy || !isFresh(copy.at)) copy = { at: Date.now(), submission: await post(`runs/${run}/copy`, { keep }, { isSlow: true }) };
    return copy.submission;
  }

  const start = form.requestButton(keep ? "Go on with only those" : "Try five again", async () => {
    const write = editor.read();
    const started = await submit(async () => ({ ...write(await copied()), pilot: keep ? undefined : PILOT }));
    // A paused run is never deleted, and could be resumed by mistake. If this fails, it is only left as it was.
    await get(`runs/${run}/progress`).then(({ cause }) => cause === "piloted" && post(`runs/${run}/cancel`)).catch(() => {});
    location.hash = `#/runs/${started}`;
  });
  form.fill(h("div", { class: "row" }, start, h("span", { class: "meta" }, "This starts a new run, with a budget of its own.")));
  return form;
}

async function parts(run, keep) {
  const examples = (status) => fetchTable(run, { status, limit: PILOT });
  const [{ job }, shown, undone] = await Promise.all([get(`runs/${run}/plan`), examples(keep ? "failed" : "succeeded,failed"), examples("skipped,cancelled,waiting")]);
  if (job.repo || !(job.each ?? job.steps)) throw new Refusal(400, "Only a batch over rows or files can be changed here.");
  const editor = jobEditor(job);
  const keys = new Set([...shown.columns, ...undone.columns].map(({ key }) => key));
  editor.offer([...keys].filter((key) => key.startsWith("row.")).map((key) => key.slice("row.".length)));
  const summary = keep && [
    `${count(shown.total, "input")} failed`,
    undone.total > 0 && `, and ${count(undone.total, "other")} did not run`,
    ". A result that still fits the output fields is kept, and not paid for again.",
    job.steps?.length > 1 && " That holds for the first step; the later steps run again.",
  ];
  return [
    h("section", { "aria-label": "Earlier results" }, h("h2", {}, keep ? "What failed" : "The last pilot"), summary && h("p", {}, summary),
      shown.rows.length > 0 && h("div", { class: "results" }, grid(shownColumns(run, shown), shown.rows))),
    editor,
    startForm(run, keep, editor),
  ];
}

export function reviseView(run, keep) {
  const title = keep ? "Go on with what failed" : "Change the job";
  const content = h("div", { class: "writes" });
  document.title = `${title} · muster`;
  return {
    element: [h("p", {}, h("a", { href: `#/runs/${run}` }, `← Run ${run}`)), h("h1", {}, title), h("p", { class: "notice reads" }, READ_ONLY), content],
    async refresh() {
      if (!content.hasChildNodes()) show(content, await parts(run, keep));
    },
  };
}
