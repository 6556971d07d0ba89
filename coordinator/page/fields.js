// The fields of each answer, as a person writes them, and as the job's `schema`.

import { Mistake } from "./actions.js";
import { h, select, show } from "./dom.js";

const TYPES = [["string", "Text"], ["enum", "One of"], ["number", "Number"], ["integer", "Whole number"], ["boolean", "Yes or no"], ["array", "List of texts"]];

const blank = () => ({ name: "", type: "string", choices: "", description: "" });

function property({ type, choices, description }) {
  const described = description.trim() ? { description: description.trim() } : {};
  if (type === "enum") return { enum: [...new Set(choices.split(",").map((it) => it.trim()).filter(Boolean))], ...described };
  return type === "array" ? { type, items: { type: "string" }, ...described } : { type, ...described };
}

/** Without any field, the answer is free text. A row that was left blank is no field. */
export function schemaOf(rows) {
  const fields = rows.filter((it) => it.name.trim() || it.choices.trim() || it.description.trim());
  const names = fields.map((it) => it.name.trim());
  const twice = names.find((name, at) => names.indexOf(name) !== at);
  const unchosen = fields.find((it) => property(it).enum?.length === 0);
  if (names.includes("")) throw new Mistake("An output field has no name. Give it one, or remove it.");
  if (twice) throw new Mistake(`Two output fields are named “${twice}”. Rename one.`);
  if (unchosen) throw new Mistake(`The field “${unchosen.name}” has no choices. Write them with commas between.`);
  if (!fields.length) return undefined;
  return { type: "object", properties: Object.fromEntries(fields.map((it, at) => [names[at], property(it)])), required: names };
}

const sortedKeys = (_, value) => (value?.constructor === Object ? Object.fromEntries(Object.entries(value).sort(([one], [other]) => (one < other ? -1 : 1))) : value);

/** Null for a schema that says more than these fields can. */
export function fieldsOf(schema) {
  const fields = Object.entries(schema?.properties ?? {}).map(([name, it]) => (
    { name, type: it.enum ? "enum" : it.type, choices: it.enum?.join(", ") ?? "", description: it.description ?? "" }
  ));
  if (!fields.every(({ type }) => TYPES.some(([known]) => known === type))) return null;
  try {
    return JSON.stringify(schemaOf(fields), sortedKeys) === JSON.stringify(schema, sortedKeys) ? fields : null;
  } catch (error) {
    if (!(error instanceof Mistake)) throw error;
    return null;
  }
}

/** It changes `fields` in place, and sends an `input` event each time. */
export function fieldEditor(fields) {
  const list = h("div");
  const changed = () => list.dispatchEvent(new Event("input", { bubbles: true }));

  function row(field, at) {
    const text = (key, label, placeholder) =>
      h("input", { class: key, "aria-label": `${label} of field ${at + 1}`, placeholder, value: field[key], autocomplete: "off", oninput: ({ target }) => (field[key] = target.value) });
    const choices = text("choices", "Choices", "billing, delivery, other");
    const type = select(`Type of field ${at + 1}`, (value) => {
      field.type = value;
      choices.hidden = value !== "enum";
      changed();
    });
    type.update(TYPES, field.type);
    choices.hidden = field.type !== "enum";
    const onclick = () => {
      fields.splice(at, 1);
      draw();
      add.focus();
      changed();
    };
    const remove = h("button", { type: "button", "aria-label": `Remove field ${at + 1}`, onclick }, "Remove");
    return h("div", { class: "row field" }, text("name", "Name", "Name"), type, choices, text("description", "Description", "What it holds (optional)"), remove);
  }

  const draw = () => show(list, fields.map(row));
  const onclick = () => {
    fields.push(blank());
    draw();
    list.lastChild.firstChild.focus();
    changed();
  };
  const add = h("button", { type: "button", onclick }, "Add a field");
  draw();
  return [list, h("div", { class: "row" }, add, h("span", { class: "meta" }, "Each becomes a column. With none, the answer is free text."))];
}
