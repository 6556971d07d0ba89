// What became of each input, with what a row holds and what came of it. Only the outputs on show are fetched.

import { get } from "./api.js";
import { badge, h, prose, subtaskLink, whenNotPressed } from "./dom.js";
import { start, words } from "./format.js";
import { pagedTable } from "./table.js";

const SHOWN = 300;
const MOST_FETCHED_BYTES = 200_000;

const inline = (value) => (typeof value === "string" ? value : JSON.stringify(value));

const values = (row) =>
  Object.entries(row ?? {}).map(([column, value]) => h("div", { class: "value" }, h("small", {}, `${column}: `), start(inline(value), SHOWN)));

/** Its `update` takes the inputs, and the run's graph. */
export function inputsSection(run) {
  /** By subtask and attempt, since a result can be made again. */
  const subtasks = new Map();
  let versions = new Map();
  let result = null;

  function outputOf({ name, status, subtask }) {
    if (status !== "succeeded" || subtask == null) return null;
    if (result && Object.hasOwn(result, name)) return result[name];
    const key = `${versions.get(subtask)} ${subtask}`;
    if (!subtasks.has(key)) {
      subtasks.set(key, null);
      get(`runs/${run}/subtasks?limit=1&most_bytes=${MOST_FETCHED_BYTES}&from=${encodeURIComponent(subtask)}`).then(
        async ({ items }) => {
          subtasks.set(key, items[0]);
          await whenNotPressed();
          redraw();
        },
        () => subtasks.delete(key),
      );
    }
    const found = subtasks.get(key);
    return found?.per_input ? found.output?.[name] : found?.output;
  }

  const complete = (inputs) => inputs.map((input) => ({ ...input, output: start(inline(outputOf(input) ?? ""), SHOWN) }));
  const text = (it) => [it.name, it.status, it.cause, words(it.cause), it.reason, ...Object.values(it.row ?? {}).map(inline), inline(result?.[it.name] ?? "")].join(" ");
  const section = pagedTable("Inputs", {
    Input: (it) => [it.name, values(it.row)],
    Status: (it) => [badge(it.status), it.degraded && " degraded"],
    Subtask: (it) => it.subtask != null && subtaskLink(run, it.subtask),
    "Output or reason": (it) => (it.output ? h("div", { class: "value" }, it.output) : prose(it.reason ?? "")),
  }, text, { complete });
  const redraw = section.update;

  section.update = (inputs, { nodes, attempts }, report) => {
    versions = new Map(attempts.map((attempt) => [nodes[attempt.node].id, `${attempt.start} ${report.review.length}`]));
    // Collected results hold each input's output under its name.
    result = report.planned_by === "each" && typeof report.result === "object" ? report.result : null;
    redraw(inputs);
  };
  return section;
}
