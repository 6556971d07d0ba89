// The fleet: users, pools, workers, limits and breakers.

import { get } from "./api.js";
import { badge, bar, h, live, prose } from "./dom.js";
import { dollars, number, time, words } from "./format.js";
import { pagedTable, table } from "./table.js";

const listed = (amounts) =>
  Object.entries(amounts).filter(([, count]) => count).map(([name, count]) => `${words(name)}: ${number(count)}`).join(", ") || "none";

const pool = (name) => (/^local-[0-9a-f]{32}$/.test(name) ? `${name.slice(0, 12)}…` : name);

const part = (title, none, columns) =>
  live(h("section"), (rows) => [h("h2", {}, title), rows.length ? table(columns, rows) : h("p", { class: "meta" }, none)]);

export function fleetView() {
  const pools = part("Pools", "No worker has joined. A local run has one only while it runs.", {
    Pool: (it) => [pool(it.name), it.workers === 0 && it.ready + it.running > 0 && [" ", badge("failed", "has work and no workers")]],
    Workers: (it) => number(it.workers),
    Slots: (it) => [`${number(it.running)} of ${number(it.slots)} in use`, bar([["running", it.running / (it.slots || 1)]])],
    Ready: (it) => number(it.ready),
    "Held back": (it) => listed(it.held),
  });
  const workers = pagedTable("Workers", {
    Worker: (it) => [
      it.name,
      it.draining && [" ", badge("paused", "draining")],
      it.set_aside && [" ", badge("failed", "set aside")],
      [it.set_aside, it.trouble].map((why) => why && h("p", { class: "notice failed" }, prose(why))),
    ],
    Pool: (it) => pool(it.pool),
    Slots: (it) => [`${it.busy} of ${it.slots} in use`, bar([["running", it.busy / it.slots]])],
    Providers: (it) => it.providers.join(", ") || "none",
    Powers: (it) => [...(it.commands ? [it.strict_sandbox ? "commands in a strict sandbox" : "commands"] : []), ...it.powers].join(", ") || "none",
  }, (it) => `${it.name} ${it.pool}`);
  const lost = pagedTable("Workers lost in the last hour", {
    Worker: (it) => [it.name, " ", badge("lost")],
    Pool: (it) => pool(it.pool),
    "Last heard": (it) => `${time(it.silent_seconds)} ago`,
    "Attempts that it held": (it) => number(it.busy),
  }, (it) => `${it.name} ${it.pool}`);
  const users = pagedTable("Users", {
    User: (it) => [it.name, it.runs_waiting > 0 && [" ", badge("paused", "waits for the next day")]],
    "Spent today": (it) => [dollars(it.usd_today), it.usd_per_day > 0 && bar([["running", Math.min(1, it.usd_today / it.usd_per_day)]])],
    "Daily budget": (it) => (it.usd_per_day == null ? "none" : dollars(it.usd_per_day)),
    "Slots in use": (it) => number(it.running),
  }, (it) => it.name);
  const limits = part("Limits", "No model has been called yet.", {
    Model: (it) => [it.model, it.held && [" ", badge("paused", "waiting out its limit")]],
    "Calls in flight": (it) => number(it.in_flight),
    "From the settings": (it) => listed(it.set),
    "Learned from refusals": (it) => listed(it.learned),
  });
  const breakers = part("Breakers", "None is open. A pool has one for each model and server that it has called.", {
    Service: (it) => it.service,
    Pool: (it) => pool(it.pool),
    State: (it) => badge(it.state),
  });
  document.title = "Fleet · muster";
  return {
    element: [h("h1", {}, "Fleet"), users, pools, workers, lost, limits, breakers],
    async refresh() {
      const fleet = await get("fleet");
      pools.update(Object.entries(fleet.pools).map(([name, demand]) => ({ name, ...demand })));
      users.update(fleet.users ?? []);
      workers.update(fleet.workers);
      lost.update(fleet.lost);
      limits.update(fleet.limits);
      breakers.update(fleet.breakers);
    },
  };
}
