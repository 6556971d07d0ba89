// Tables. A long one has a filter and pages, so that the browser holds few of its rows.

import { h, live } from "./dom.js";
import { number } from "./format.js";
import { place } from "./place.js";

export const PAGE = 25;

const plainHeading = (name) => h("th", { scope: "col" }, name);

/** Each of `columns` has a `name`, and a `cell` that gives what it shows of a row. A narrow screen shows each cell under its name. */
export const grid = (columns, rows, headingCell = ({ name }) => plainHeading(name)) =>
  h("div", { class: "scroll" }, h("table", {},
    h("thead", {}, h("tr", {}, columns.map(headingCell))),
    h("tbody", {}, rows.map((row) => h("tr", {}, columns.map(({ name, cell }, at) => h("td", { "data-label": at > 0 && name }, cell(row))))))));

/** `columns` maps each heading to what it shows of a row. */
export const table = (columns, rows, headingCell = plainHeading) =>
  grid(Object.entries(columns).map(([name, cell]) => ({ name, cell })), rows, ({ name }) => headingCell(name));

export const rangeInWords = (first, shown, total) => (total ? `${number(first + 1)} to ${number(first + shown)} of ${number(total)}` : "None match");

/**
 * A section with `update(rows)`. Its filter looks for every word typed in what `text` gives for a row. `sorts` maps
 * headings to a row's number, by which they sort, largest first.
 */
export function pagedTable(title, columns, text, { sorts = {} } = {}) {
  const [noted, note] = place(title);
  const state = { filter: "", page: 0, sort: null, ...noted };
  let rows = [];
  const change = (changes) => {
    note(Object.assign(state, changes));
    draw();
  };

  function headingCell(heading) {
    if (!sorts[heading]) return plainHeading(heading);
    const isSorted = state.sort === heading;
    const onclick = () => change({ sort: isSorted ? null : heading, page: 0 });
    const button = h("button", { class: "sort", "aria-label": `Sort by ${heading.toLowerCase()}`, onclick }, heading);
    return h("th", { scope: "col", "aria-sort": isSorted ? "descending" : "none" }, button);
  }

  const oninput = () => change({ filter: filter.value, page: 0 });
  const filter = h("input", { type: "search", placeholder: "Filter", "aria-label": `Filter ${title}`, value: state.filter, oninput });
  const range = h("span", { class: "meta" });
  const body = live(h("div"), ({ shown }) => table(columns, shown, headingCell));
  const previous = h("button", { onclick: () => change({ page: state.page - 1 }) }, "Previous");
  const next = h("button", { onclick: () => change({ page: state.page + 1 }) }, "Next");
  const controls = h("div", { class: "row" }, filter, previous, next, range);
  const section = h("section", { hidden: true, "aria-label": title }, h("h2", {}, title), controls, body);

  function draw() {
    const wanted = state.filter.toLowerCase().split(/\s+/).filter(Boolean);
    const hasAll = (words) => wanted.every((word) => words.includes(word));
    let found = wanted.length ? rows.filter((row) => hasAll(text(row).toLowerCase())) : rows;
    const size = sorts[state.sort];
    if (size) found = found.toSorted((one, other) => size(other) - size(one));
    if (rows.length) state.page = Math.max(0, Math.min(state.page, Math.ceil(found.length / PAGE) - 1));
    const first = state.page * PAGE;
    const shown = found.slice(first, first + PAGE);
    range.textContent = rangeInWords(first, shown.length, found.length);
    section.hidden = !rows.length;
    controls.hidden = rows.length < 2 && !wanted.length;
    previous.hidden = next.hidden = found.length <= PAGE;
    body.update({ shown, sort: state.sort });
  }

  section.update = (latest = rows) => {
    rows = latest;
    draw();
  };
  return section;
}
