// Making elements. Text only ever becomes a text node, so nothing that a user or a model wrote can be markup.

function fill(element, attributes, children) {
  for (const [name, value] of Object.entries(attributes)) {
    if (name.startsWith("on")) element.addEventListener(name.slice(2), value);
    else if (name === "style") Object.assign(element.style, value);
    else if (value !== false && value != null) element.setAttribute(name, value === true ? "" : value);
  }
  return show(element, children);
}

export const h = (tag, attributes = {}, ...children) => fill(document.createElement(tag), attributes, children);

export const svg = (tag, attributes = {}, ...children) =>
  fill(document.createElementNS("http://www.w3.org/2000/svg", tag), attributes, children);

/** Replaces what `element` holds. The keyboard's place is kept if the new content has it too. */
export function show(element, ...children) {
  const key = (it) => it.getAttribute("href") ?? it.getAttribute("aria-label") ?? it.textContent;
  const focused = element.contains(document.activeElement) ? document.activeElement : null;
  const scrolled = element.querySelector(".scroll")?.scrollLeft;
  element.replaceChildren(...children.flat(Infinity).filter((child) => child !== false && child != null));
  if (scrolled) element.querySelector(".scroll")?.scrollTo(scrolled, 0);
  if (focused && focused !== document.activeElement) {
    const again = focused.isConnected ? focused : [...element.querySelectorAll(focused.tagName)].find((it) => key(it) === key(focused));
    again?.focus({ preventScroll: true });
  }
  return element;
}

/** An element with `update(data)`, which draws it again only if `data` has changed. */
export function live(element, draw) {
  let last;
  element.update = (data) => {
    const now = JSON.stringify(data);
    if (now !== last) show(element, draw(data));
    last = now;
  };
  return element;
}

/** A menu with `update(options, chosen)`, whose options are pairs of a value and a label. */
export function select(label, choose) {
  const menu = h("select", { "aria-label": label, onchange: () => choose(menu.value) });
  const fill = live(menu, (options) => options.map(([value, text]) => h("option", { value }, text))).update;
  menu.update = (options, chosen) => {
    fill(options);
    if (menu.value !== chosen) menu.value = chosen;
  };
  return menu;
}

let release = Promise.resolve();

// A press that ends outside the window sends no event here.
addEventListener("pointerdown", () => {
  release = new Promise((resolve) => {
    ["pointerup", "pointercancel"].forEach((name) => addEventListener(name, () => setTimeout(resolve, 50), { once: true }));
    setTimeout(resolve, 2000);
  });
});

/** Waits out a press of the pointer. An element that is replaced between press and release gets no click. */
export const whenNotPressed = () => release;

/** A message of muster's, in which backticks mark names. */
export const prose = (text) => text.split(/`([^`]*)`/).map((part, nth) => (nth % 2 ? h("code", { class: "name" }, part) : part));

export const badge = (word, label = word) => h("span", { class: `badge ${word}` }, label);

export const tile = (label, value, ...more) =>
  h("div", { class: "tile" }, h("dt", {}, label), h("dd", {}, value), h("dd", {}, more));

/** `parts` are pairs of a status and a share of the whole. */
export const bar = (parts) =>
  h("div", { class: "bar" }, parts.map(([tone, share]) => h("span", { class: tone, style: { width: `${share * 100}%` } })));

export const progressBar = (counts) =>
  bar(["succeeded", "failed", "skipped", "cancelled", "running"].map((it) => [it, counts[it] / (counts.total || 1)]));

export const legend = (words) =>
  h("p", { class: "legend" }, words.map((word) => h("span", { class: `key ${word}` }, word.replace("critical", "critical path"))));

/** More than this stalls a browser. */
const MOST_SHOWN = 200_000;

export function pre(text, lines = (all) => all) {
  const rest = text.length > MOST_SHOWN && `\n[${text.length - MOST_SHOWN} more characters. The CLI gives them all.]`;
  return h("pre", { tabindex: 0 }, lines(text.slice(0, MOST_SHOWN)), rest);
}

const coloured = (text) =>
  text.split(/^/m).map((line) => (/^[+-]/.test(line) ? h("span", { class: line[0] === "+" ? "added" : "removed" }, line) : line));

export const diff = (text) => pre(text, coloured);

export const subtaskAddress = (run, id) => `#/runs/${run}/${encodeURIComponent(id)}`;

export const subtaskLink = (run, id) => h("a", { href: subtaskAddress(run, id) }, id);
