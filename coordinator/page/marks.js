// Thousands of small rectangles as a few paths, which the pointer and the arrow keys can still pick among.

import { h, show, svg } from "./dom.js";

const outline = ({ x, y, width, height }) => `M${x.toFixed(1)} ${y.toFixed(1)}h${width.toFixed(1)}v${height.toFixed(1)}h${-width.toFixed(1)}z`;

const STEPS = { ArrowRight: 1, ArrowLeft: -1, ArrowDown: 10, ArrowUp: -10, PageDown: 100, PageUp: -100, End: Infinity, Home: -Infinity };

/**
 * An element with `draw({ width, height, marks, behind, above })`. A mark has a `key`, a place, a `status`, a `label` and an `address`,
 * and may be `critical` or have `links` to other marks, which are drawn while it is picked.
 */
export function markedArea(label) {
  let [marks, picked] = [[], -1];
  const [cursor, links] = [svg("path", { class: "cursor" }), svg("path", { class: "cursor" })];
  const hint = "Point at one, or use the arrow keys and Enter.";
  const caption = h("p", { class: "caption", "aria-live": "polite" }, hint);
  const open = () => marks[picked] && (location.hash = marks[picked].address);

  function pick(index) {
    const mark = marks[(picked = index)];
    const middle = (it) => `${it.x + it.width / 2} ${it.y + it.height / 2}`;
    cursor.setAttribute("d", mark ? outline(mark) : "");
    links.setAttribute("d", (mark?.links?.() ?? []).slice(0, 200).map((other) => `M${middle(other)}L${middle(mark)}`).join(""));
    caption.textContent = mark ? mark.label() : hint;
  }

  function point(event) {
    const { x, y } = new DOMPoint(event.clientX, event.clientY).matrixTransform(area.getScreenCTM().inverse());
    pick(marks.findLastIndex((it) => x >= it.x - 1 && x <= it.x + it.width + 1 && y >= it.y - 1 && y <= it.y + it.height + 1));
  }

  const area = svg("svg", {
    class: "marks",
    tabindex: 0,
    role: "application",
    "aria-label": label,
    onclick: open,
    onpointerdown: point,
    onpointermove: point,
    onkeydown(event) {
      if (event.key === "Enter") open();
      if (!(event.key in STEPS)) return;
      event.preventDefault();
      pick(Math.max(0, Math.min(marks.length - 1, picked + STEPS[event.key])));
    },
  });
  const element = h("div", {}, h("div", { class: "scroll" }, area), caption);
  element.draw = (drawing) => {
    // New marks may come before the one that is picked.
    const kept = marks[picked]?.key;
    marks = drawing.marks;
    picked = marks.findIndex((mark) => mark.key === kept);
    area.setAttribute("viewBox", `0 0 ${drawing.width} ${drawing.height}`);
    const path = (name, some) => svg("path", { class: name, d: some.map(outline).join("") });
    const filled = [...Map.groupBy(marks, (mark) => (mark.critical && mark.status === "succeeded" ? "critical" : mark.status))].map(([status, some]) => path(`mark ${status}`, some));
    show(area, drawing.behind, filled, path("outline", marks.filter((mark) => mark.critical && mark.status !== "succeeded")), drawing.above, links, cursor);
    pick(picked);
  };
  return element;
}
