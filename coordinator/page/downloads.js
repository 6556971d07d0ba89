// Buttons that save a run's results, its report or its job.

import { download } from "./api.js";
import { h } from "./dom.js";

const FORMATS = { CSV: "csv", XLSX: "xlsx", JSONL: "jsonl", "HTML report": "html", "Job file": "yaml" };

/** The browser must have begun to save a file before its address is given up. */
const SAVING = 60_000;

function save(blob, name) {
  const href = URL.createObjectURL(blob);
  h("a", { href, download: name }).click();
  setTimeout(() => URL.revokeObjectURL(href), SAVING);
}

/** `step` gives the name of the step that is on show, if one is chosen. */
export function downloads(run, step) {
  const status = h("span", { class: "meta", role: "status" });
  const problem = h("p", { class: "notice failed", role: "alert" });
  let isBusy = false;

  async function fetchFile(format) {
    if (isBusy) return;
    isBusy = true;
    problem.textContent = "";
    status.textContent = "Preparing the file…";
    try {
      const query = new URLSearchParams(step() ? { format, step: step() } : { format });
      save(await download(`runs/${run}/export?${query}`), `${run}.${format}`);
    } catch (error) {
      problem.textContent = error.message;
    }
    status.textContent = "";
    isBusy = false;
  }

  const buttons = Object.entries(FORMATS).map(([label, format]) => h("button", { onclick: () => fetchFile(format) }, label));
  return [h("div", { class: "row", role: "group", "aria-label": "Download" }, h("span", { class: "meta" }, "Download all"), buttons, status), problem];
}
