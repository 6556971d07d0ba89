// Choosing the view for the address, and keeping it up to date. A view is an `element`, and a `refresh` that fills it.

import { setToken } from "./api.js";
import { h, show } from "./dom.js";
import { fleetView } from "./fleet.js";
import { runView } from "./run.js";
import { runsView } from "./runs.js";
import { subtaskView } from "./subtask.js";

const [main, trouble, root] = [document.querySelector("main"), document.querySelector("#trouble"), document.documentElement];
let current;

function askForToken(why) {
  const field = h("input", { type: "password", id: "token", autocomplete: "off", required: true });
  const onsubmit = (event) => {
    event.preventDefault();
    setToken(field.value);
    route();
  };
  const form = h("form", { class: "row", onsubmit }, h("label", { for: "token" }, "Token"), field, h("button", { class: "primary" }, "Sign in"));
  const hint = "Give the coordinator's MUSTER_TOKEN, or open the address that `muster ui` printed.";
  show(main, h("h1", {}, "Sign in"), h("p", {}, hint), form, sessionStorage.getItem("token") && h("p", { class: "notice failed" }, why));
  field.focus();
}

/** A slow refresh is followed by a long pause, so that a large run leaves the page and the coordinator free. */
async function keepFresh(view) {
  while (current === view) {
    const started = performance.now();
    try {
      if (!document.hidden) await view.refresh();
      trouble.textContent = "";
    } catch (error) {
      if (current !== view) return;
      if (error.status === 401) return askForToken(error.message);
      if (error.status === 404 || error.status === 400) return show(main, h("p", { class: "notice failed" }, error.message));
      trouble.textContent = `Not up to date: ${error.message}`;
    }
    await new Promise((wake) => setTimeout(wake, Math.max(1000, 4 * (performance.now() - started))));
  }
}

function route() {
  if (location.hash.startsWith("#token=")) {
    setToken(decodeURIComponent(location.hash.slice("#token=".length)));
    history.replaceState(null, "", "#/");
  }
  const [, page, run, subtask] = location.hash.split("/");
  if (page === "fleet") current = fleetView();
  else if (page !== "runs" || !/^[\w-]+$/.test(run ?? "")) current = runsView();
  else current = subtask ? subtaskView(run, decodeURIComponent(subtask)) : runView(run);
  show(main, current.element).focus();
  scrollTo(0, 0);
  keepFresh(current);
}

document.querySelector("#theme").addEventListener("click", () => {
  const isDark = root.dataset.theme ? root.dataset.theme === "dark" : matchMedia("(prefers-color-scheme: dark)").matches;
  localStorage.setItem("theme", (root.dataset.theme = isDark ? "light" : "dark"));
});
root.dataset.theme = localStorage.getItem("theme") ?? "";
addEventListener("hashchange", route);
route();
