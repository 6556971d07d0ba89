// A run's results as a table. The coordinator filters and sorts it, and the browser holds one page.

import { get } from "./api.js";
import { badge, h, live, prose, select, subtaskAddress, subtaskLink, whenNotPressed } from "./dom.js";
import { downloads } from "./downloads.js";
import { words } from "./format.js";
import { place } from "./place.js";
import { PAGE, grid, rangeInWords } from "./table.js";

const STATUSES = [["", "Any status"], ["succeeded,failed", "Finished"], ["succeeded", "Succeeded"], ["failed", "Failed"], ["skipped,cancelled", "Not run"], ["waiting,running", "To do"]];

/** A filter is sent once the typing has stopped for this long. */
const TYPING = 250;

/** The table of `view`. `status`, `filter` and the others may be empty. */
export function fetchTable(run, view) {
  const given = Object.entries(view).filter(([, value]) => value);
  return get(`runs/${run}/table?${new URLSearchParams(given)}`, { isSlow: Boolean(view.filter || view.sort) });
}

/** The columns that say something of these rows, each with its `cell`. An input links to its subtask. */
export function shownColumns(run, { columns, rows }) {
  const at = (key) => columns.findIndex((column) => column.key === key);
  const [input, subtask] = [at("input"), at("subtask")];
  const draw = {
    input: (text, row) => (row[subtask] ? h("a", { href: subtaskAddress(run, row[subtask]) }, text) : text),
    subtask: (text) => text && subtaskLink(run, text),
    status: (text) => badge(text),
    cause: words,
    reason: prose,
  };
  const isIdle = ({ key }, index) =>
    key === "subtask" ? rows.every((row) => row[index] === row[input] || !row[index]) : ["input", "cause", "reason"].includes(key) && rows.every((row) => !row[index]);
  const withCell = (column, index) => ({ ...column, cell: (row) => draw[column.key]?.(row[index], row) ?? row[index] });
  return columns.map(withCell).filter((column, index) => !isIdle(column, index));
}

/** Its `update` takes the run's report. */
export function resultsSection(run) {
  const [noted, note] = place("Results");
  /** What the reader has chosen. `status` is unset until they choose one. */
  const state = { step: "", filter: "", column: "", sort: "", descending: false, page: 0, ...noted };
  let usualStatus = "";
  let isLoading = false;
  let isStale = false;
  /** A slow table of a run that is going is not asked for again until then. */
  let restsUntil = 0;
  let typing;

  function change(changes) {
    note(Object.assign(state, { page: 0 }, changes));
    range.textContent = "Looking…";
    load();
  }

  function headingCell({ key, name }) {
    const order = state.sort !== key ? "none" : state.descending ? "descending" : "ascending";
    const onclick = () => change({ sort: order === "descending" ? "" : key, descending: order === "ascending" });
    return h("th", { scope: "col", "aria-sort": order }, h("button", { class: "sort", "aria-label": `Sort by ${name}`, onclick }, name));
  }

  function oninput() {
    clearTimeout(typing);
    typing = setTimeout(() => change({ filter: filter.value }), TYPING);
  }

  const filter = h("input", { type: "search", placeholder: "Filter", "aria-label": "Filter Results", value: state.filter, oninput });
  const column = select("Column to filter", (value) => change({ column: value }));
  const status = select("Status", (value) => change({ status: value }));
  const step = select("Step", (value) => change({ step: value, column: "", sort: "" }));
  const previous = h("button", { "aria-label": "Previous results", onclick: () => change({ page: Math.max(0, state.page - 1) }) }, "Previous");
  const next = h("button", { "aria-label": "Next results", onclick: () => change({ page: state.page + 1 }) }, "Next");
  const range = h("span", { class: "meta" });
  const problem = h("p", { class: "notice failed", role: "alert" });
  const body = live(h("div", { class: "results" }), (found) => grid(shownColumns(run, found), found.rows, headingCell));
  const controls = h("div", { class: "row" }, step, filter, column, status, previous, next, range);
  const section = h("section", { hidden: true, "aria-label": "Results" }, h("h2", {}, "Results"), controls, problem, body, downloads(run, () => state.step));

  function draw(found) {
    const lastPage = Math.max(0, Math.ceil(found.total / PAGE) - 1);
    if (state.page > lastPage) return change({ page: lastPage });
    column.update([["", "in any column"], ...found.columns.map(({ key, name }) => [key, `in ${name}`])], state.column);
    range.textContent = rangeInWords(state.page * PAGE, found.rows.length, found.total);
    previous.hidden = next.hidden = found.total <= PAGE;
    body.update({ ...found, sort: state.sort, descending: state.descending });
    section.hidden = false;
  }

  /** One request at a time, since a large run takes a while to go through. */
  async function load() {
    isStale = true;
    if (isLoading) return;
    isLoading = true;
    while (isStale && section.isConnected) {
      isStale = false;
      const asked = JSON.stringify(state);
      const { page, ...view } = { status: usualStatus, ...state };
      status.update(STATUSES, view.status);
      const started = performance.now();
      try {
        const found = await fetchTable(run, { ...view, offset: page * PAGE, limit: PAGE });
        await whenNotPressed();
        problem.textContent = "";
        if (asked === JSON.stringify(state)) draw(found);
      } catch (error) {
        problem.textContent = `The table is not up to date. ${error.message}`;
        section.hidden = false;
      }
      restsUntil = performance.now() + 4 * (performance.now() - started);
    }
    isLoading = false;
  }

  section.update = ({ steps = [], cause, status: runStatus }) => {
    // A pilot's few rows are spread over the whole table.
    usualStatus = cause === "piloted" ? "succeeded,failed" : "";
    step.update(steps.map(({ name }, at) => [at === steps.length - 1 ? "" : name, `Step ${name}`]), state.step);
    step.hidden = steps.length < 2;
    if (runStatus !== "running" || (!isLoading && performance.now() > restsUntil)) return load();
  };
  section.hasFailed = () => problem.textContent !== "";
  return section;
}
