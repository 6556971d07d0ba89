// Each worker's attempts over time, with a line for each that it held at once.

import { h, legend, live, subtaskAddress, svg } from "./dom.js";
import { short, time } from "./format.js";
import { markedArea } from "./marks.js";

const [WIDTH, MARGIN, AXIS, TALLEST] = [1200, 170, 20, 400];
/** A longer time with no attempt live, such as a pause, is drawn as this long. */
const LONGEST_GAP = 5000;

/** The attempts in order, with times from the first and without the pauses. */
function withoutPauses(attempts, now) {
  let [skipped, reached] = [attempts[0].start, attempts[0].start];
  return attempts.map((attempt) => {
    skipped += Math.max(0, attempt.start - reached - LONGEST_GAP);
    reached = Math.max(reached, attempt.end ?? now);
    return { ...attempt, start: attempt.start - skipped, end: (attempt.end ?? now) - skipped };
  });
}

/** Gives each attempt the first line that is free, and returns how many that takes. */
function stack(attempts) {
  const ends = [];
  for (const attempt of attempts) {
    const free = ends.findIndex((end) => end <= attempt.start);
    attempt.line = free < 0 ? ends.length : free;
    ends[attempt.line] = attempt.end;
  }
  return ends.length;
}

function drawing(run, { nodes, attempts, workers, now }) {
  const shown = withoutPauses(attempts.map((attempt, key) => ({ ...attempt, key })).toSorted((one, other) => one.start - other.start), now);
  const length = shown.reduce((most, attempt) => Math.max(most, attempt.end), 1);
  const x = (at) => MARGIN + (at / length) * (WIDTH - MARGIN - 24);
  const groups = [...Map.groupBy(shown, (attempt) => attempt.worker)].map(([worker, own]) => ({ worker, own, lines: stack(own) }));
  const pitch = Math.min(22, TALLEST / groups.reduce((sum, group) => sum + group.lines, 0));
  const [marks, behind, above] = [[], [], []];
  let top = AXIS;
  for (const { worker, own, lines } of groups) {
    const name = workers[worker] ?? "not claimed";
    behind.push(svg("line", { class: "grid", x1: 0, x2: WIDTH, y1: top - 3, y2: top - 3 }), svg("text", { x: 0, y: top + 13 }, short(name, 22)));
    for (const { key, node, start, end, line, status } of own) {
      const { id, critical } = nodes[node];
      const place = { x: x(start), y: top + line * pitch, width: Math.max(1, x(end) - x(start) - 1), height: pitch * 0.82 };
      const label = () => `${id} · ${status} · ${time((end - start) / 1000)} on ${name}`;
      marks.push({ ...place, key, status, critical, label, address: subtaskAddress(run, id) });
      if (pitch >= 16 && place.width > 40) above.push(svg("text", { class: "on-mark", x: place.x + 5, y: place.y + pitch * 0.59 }, short(id, Math.floor(place.width / 7.5) - 1)));
    }
    top += Math.max(18, lines * pitch) + 6;
  }
  const power = 10 ** Math.floor(Math.log10(length / 8));
  const step = [1, 2, 5, 10].map((factor) => factor * power).find((it) => length / it <= 8);
  for (let at = 0; at <= length; at += Math.max(step, 10)) {
    behind.push(svg("line", { class: "grid", x1: x(at), x2: x(at), y1: AXIS - 3, y2: top }));
    behind.push(svg("text", { class: "axis", x: x(at), y: 11, "text-anchor": "middle" }, time(at / 1000)));
  }
  return { width: WIDTH, height: top, marks, behind, above };
}

export function timelineSection(run) {
  const area = markedArea("Attempts by worker");
  const key = live(h("div"), legend);
  const section = h("section", { hidden: true, "aria-label": "Timeline" }, h("h2", {}, "Timeline by worker"), area, key);
  section.update = (graph) => {
    section.hidden = !graph.attempts.length;
    if (section.hidden) return;
    area.draw(drawing(run, graph));
    key.update([...new Set(graph.attempts.map((it) => it.status)), "critical"]);
  };
  return section;
}
