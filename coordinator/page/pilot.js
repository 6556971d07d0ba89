// What a person can do next with a batch: run the rest after a pilot, or change the job.

import { h, prose } from "./dom.js";
import { dollars, number, time } from "./format.js";

/** A code job needs its repository, which only the command line has. */
const canBeChanged = (report) => report.planned_by === "each" && !report.base && report.status !== "running";

const link = (href, label) => h("p", { class: "writes" }, h("a", { class: "button", href }, label));

export function pilotParts(report) {
  if (report.cause !== "piloted") return null;
  const { run, forecast, advice = [] } = report;
  return [
    h("h2", {}, "The pilot is done"),
    h("p", {}, forecast
      ? `Forecast for the whole run: about ${number(forecast.tokens)} tokens, ${dollars(forecast.usd)}, ${time(forecast.seconds)}.`
      : "There is no forecast, since nothing like the rest has a result."),
    advice.map((it) => h("p", { class: "meta" }, prose(it))),
    h("p", { class: "meta" }, "Read the results below. “Run the rest” keeps them, and does not pay for them again."),
    canBeChanged(report) && link(`#/new/${run}`, "Change the job and try again"),
  ];
}

/** For a run that has stopped with failures. */
export const reviseLink = (report) => canBeChanged(report) && report.cause !== "piloted" && link(`#/new/${report.run}/keep`, "Edit the instruction and go on with these");
