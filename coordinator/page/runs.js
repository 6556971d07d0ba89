// The list of runs.

import { all } from "./api.js";
import { badge, h, progressBar, whenNotPressed } from "./dom.js";
import { atMost, count, dollars, moment, number, tokens, words } from "./format.js";
import { pagedTable } from "./table.js";

const waitsFor = (batches) => batches && h("small", {}, h("br"), `${count(batches.requests, "request")} in a provider's batch`);

export function runsView() {
  const columns = {
    Task: (run) => [h("a", { href: `#/runs/${run.run}` }, run.task), h("br"), h("small", {}, h("code", {}, run.run), run.submitted_by && ` by ${run.submitted_by}`)],
    Status: (run) => [badge(run.status), run.status === "paused" && h("small", {}, h("br"), words(run.cause)), waitsFor(run.waiting_batches)],
    Subtasks: ({ counts }) => [`${number(counts.succeeded)} of ${number(counts.total)}`, progressBar(counts)],
    Tokens: (run) => atMost(run.usage, tokens(run.usage), number),
    Cost: (run) => atMost(run.usage, run.usage.usd, dollars),
    Started: (run) => moment(run.started_at),
  };
  const list = pagedTable("Newest first", columns, (run) => [run.run, run.submitted_by, run.task, run.status, run.cause, words(run.cause), run.reason].join(" "));
  const none = h("p", { hidden: true }, "There are no runs yet. ", h("a", { href: "#/new", class: "writes" }, "Start a batch."));
  document.title = "Runs · muster";
  return {
    element: [h("h1", {}, "Runs"), none, list],
    async refresh() {
      const runs = await all("runs");
      await whenNotPressed();
      none.hidden = runs.length > 0;
      list.update(runs);
    },
  };
}
