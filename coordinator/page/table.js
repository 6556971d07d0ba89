// Tables. A long one has a filter and pages, so that the browser holds few of its rows.

import { h, live } from "./dom.js";
import { number } from "./format.js";

const PAGE = 25;

/** `columns` maps each heading to what it shows of a row. */
export const table = (columns, rows) =>
  h("div", { class: "scroll" }, h("table", {},
    h("thead", {}, h("tr", {}, Object.keys(columns).map((heading) => h("th", { scope: "col" }, heading)))),
    h("tbody", {}, rows.map((row) => h("tr", {}, Object.values(columns).map((cell) => h("td", {}, cell(row))))))));

/** A section with `update(rows)`. Its filter looks for every word typed in what `text` gives for a row. */
export function pagedTable(title, columns, text) {
  let [rows, page] = [[], 0];
  const turn = (to) => {
    page = to;
    draw();
  };
  const filter = h("input", { type: "search", placeholder: "Filter", "aria-label": `Filter ${title}`, oninput: () => turn(0) });
  const [place, body] = [h("span", { class: "meta" }), live(h("div"), (shown) => table(columns, shown))];
  const previous = h("button", { onclick: () => turn(page - 1) }, "Previous");
  const next = h("button", { onclick: () => turn(page + 1) }, "Next");
  const controls = h("div", { class: "row" }, filter, previous, next, place);
  const section = h("section", { hidden: true, "aria-label": title }, h("h2", {}, title), controls, body);

  function draw() {
    const wanted = filter.value.toLowerCase().split(/\s+/).filter(Boolean);
    const found = wanted.length ? rows.filter((row) => wanted.every((word) => text(row).toLowerCase().includes(word))) : rows;
    page = Math.max(0, Math.min(page, Math.ceil(found.length / PAGE) - 1));
    const shown = found.slice(page * PAGE, (page + 1) * PAGE);
    place.textContent = found.length ? `${number(page * PAGE + 1)} to ${number(page * PAGE + shown.length)} of ${number(found.length)}` : "None match";
    [section.hidden, controls.hidden] = [!rows.length, rows.length <= PAGE && !wanted.length];
    body.update(shown);
  }

  section.update = (latest) => {
    rows = latest;
    draw();
  };
  return section;
}
