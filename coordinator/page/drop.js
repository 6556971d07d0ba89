// Taking a table or files from a person. The coordinator reads them, and says what they hold.

import { Mistake } from "./actions.js";
import { field } from "./amounts.js";
import { get, sendFile } from "./api.js";
import { h, prose, show } from "./dom.js";
import { count, number } from "./format.js";
import { isFresh } from "./job.js";
import { grid } from "./table.js";

const FILES_AT_ONCE = 3;
const MOST_LISTED = 10;
/** A person tries the job first and can go on from its failures, so only one that mostly fails is stopped. */
const TOLERATE = 0.5;

/** A folder gives all that is in it, but for hidden files and those that Office keeps beside an open one. */
async function within(entry) {
  const promised = (call) => new Promise((resolve, reject) => call(resolve, reject));
  if (entry.isFile) return [{ name: entry.fullPath.slice(1), file: await promised(entry.file.bind(entry)) }];
  const reader = entry.createReader();
  const found = [];
  for (let some; (some = await promised(reader.readEntries.bind(reader))).length; ) {
    found.push(await Promise.all(some.filter(({ name }) => !/^(\.|~\$)/.test(name)).map(within)));
  }
  return found.flat(2);
}

const mebibytes = (bytes) => `${number(Math.ceil(bytes / 2 ** 20))} MiB`;

function notices(texts, tone = "") {
  const more = texts.length > MOST_LISTED && h("p", { class: "meta" }, `And ${number(texts.length - MOST_LISTED)} more.`);
  return [texts.slice(0, MOST_LISTED).map((text) => h("p", { class: `notice ${tone}` }, prose(text))), more];
}

function tableParts({ file, table, warnings, table_warnings: doubts }) {
  const columns = table.columns.map((name, at) => ({ name, cell: (row) => row[at] }));
  return [
    h("p", {}, h("strong", {}, file.name), ` has ${count(table.count, "row")} and ${count(columns.length, "column")}. Each row is one input.`),
    notices([...warnings, ...doubts]),
    h("div", { class: "results" }, grid(columns, table.rows)),
  ];
}

function fileParts(all) {
  const names = all.slice(0, MOST_LISTED).map(({ file }) => file.name).join(", ");
  return [
    h("p", {}, h("strong", {}, count(all.length, "file")), `, each one input: ${names}${all.length > MOST_LISTED ? "…" : ""}`),
    notices(all.map((it) => it.unreadable).filter(Boolean), "failed"),
    notices(all.flatMap((it) => it.warnings)),
  ];
}

/** `onRead` is given the table's preview or null, and how many inputs there are, whenever those change. */
export function dropSection(onRead) {
  const sheet = field("sheet", "Sheet", "the first");
  const encoding = field("encoding", "Encoding", "utf-8");
  const outcome = h("div");
  const status = h("p", { class: "meta", role: "status" });
  const problem = h("p", { class: "notice failed", role: "alert" });
  const options = h("div", { class: "row", hidden: true, onchange: () => read(chosen) }, sheet.element, encoding.element);
  let chosen = [];
  /** The latest reading. It gives null if that failed. */
  let reading = Promise.resolve(null);
  let turn = 0;

  async function sendAll(files, isCurrent) {
    const { file_bytes: most } = await get("access");
    const large = files.find(({ file }) => file.size > most);
    if (large) throw new Mistake(`${large.name} is ${mebibytes(large.file.size)}, and the limit for a file here is ${mebibytes(most)}. Split it.`);
    const sent = { at: Date.now(), sheet: sheet.read(), encoding: encoding.read(), all: [] };
    let [started, done] = [0, 0];

    async function sendNext() {
      const at = started++;
      if (isCurrent()) status.textContent = `Reading ${number(done + 1)} of ${count(files.length, "file")}…`;
      const query = { name: files[at].name, rows: files.length === 1, run: sent.all[0]?.run, sheet: sent.sheet, encoding: sent.encoding };
      sent.all[at] = await sendFile(query, files[at].file);
      done += 1;
    }

    // The first gives the id of the run that they are all for.
    await sendNext();
    await Promise.all(Array.from({ length: FILES_AT_ONCE }, async () => {
      while (started < files.length && isCurrent()) await sendNext();
    }));
    return sent;
  }

  /** `found` may be a promise. */
  function read(found) {
    const own = ++turn;
    const isCurrent = () => own === turn;
    problem.textContent = "";
    show(outcome);
    onRead(null, 0);
    const attempt = async () => {
      const files = await found;
      if (!isCurrent()) return null;
      if (!files.length) throw new Mistake("That holds no file. Drop a table, files or a folder.");
      chosen = files;
      options.hidden = false;
      sheet.element.hidden = files.length > 1 || !/\.xls[xm]$/i.test(files[0].name);
      if (sheet.element.hidden) sheet.input.value = "";
      const sent = await sendAll(files, isCurrent);
      if (!isCurrent()) return null;
      const { table } = sent.all[0];
      status.textContent = "";
      show(outcome, table ? tableParts(sent.all[0]) : fileParts(sent.all));
      onRead(table, table?.count ?? files.length);
      return sent;
    };
    reading = attempt().catch((error) => {
      if (!isCurrent()) return null;
      turn += 1;
      status.textContent = "";
      // The job key that a fault starts with is nowhere on this form.
      problem.textContent = error.message.replace(/^each\.rows: /, "");
      return null;
    });
  }

  const onchange = () => {
    if (picker.files.length) read([...picker.files].map((file) => ({ name: file.name, file })));
    // So that the same file can be chosen again, once it is mended.
    picker.value = "";
  };
  const picker = h("input", { type: "file", id: "files", multiple: true, class: "unseen", onchange });
  const ondragover = (event) => {
    event.preventDefault();
    zone.classList.add("over");
  };
  const ondragleave = () => zone.classList.remove("over");
  const ondrop = (event) => {
    event.preventDefault();
    ondragleave();
    const entries = [...event.dataTransfer.items].map((item) => item.webkitGetAsEntry()).filter(Boolean);
    read(Promise.all(entries.map(within)).then((found) => found.flat()));
  };
  const zone = h("label", { class: "drop", ondragover, ondragleave, ondrop }, picker,
    h("strong", {}, "Drop a table, files or a folder here, or choose files"),
    h("small", {}, "A table is CSV, XLSX, Parquet or JSONL. Files are PDF, Word, PowerPoint, images or text."));
  const section = h("section", { "aria-label": "Inputs" }, h("h2", {}, "Inputs"), zone, options, status, problem, outcome);

  /** A submission of the files, whose job has none of the keys that a person types. */
  section.submission = async () => {
    const earlier = await reading;
    if (earlier && !isFresh(earlier.at)) read(chosen);
    const sent = await reading;
    if (!sent) throw new Mistake(problem.textContent || "Drop a table or files first.");
    const files = sent.all.map((it) => it.file);
    const inputs = sent.all[0].table ? { each: { rows: files[0].name, sheet: sent.sheet } } : { files: files.map((it) => it.name), each: {} };
    return { run: sent.all[0].run, files, warnings: sent.all.flatMap((it) => it.warnings), job: { ...inputs, encoding: sent.encoding, tolerate: TOLERATE } };
  };
  return section;
}
