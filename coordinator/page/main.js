// Choosing the view for the address, and keeping it up to date. A view is an `element`, and a `refresh` that fills it.

import { get, hasToken, setToken, signOut } from "./api.js";
import { h, show } from "./dom.js";
import { fleetView } from "./fleet.js";
import { place } from "./place.js";
import { reviseView } from "./revise.js";
import { runView } from "./run.js";
import { runsView } from "./runs.js";
import { startView } from "./start.js";
import { subtaskView } from "./subtask.js";

const root = document.documentElement;
const main = document.querySelector("main");
const trouble = document.querySelector("#trouble");
const user = document.querySelector("#user");
const signOutButton = document.querySelector("#sign-out");

/** A refresh that takes longer than this is said to be late. */
const LATE = 3000;
const PAUSE = 1000;
const LONGEST_PAUSE = 5000;

let current = null;
/** Unset until the view has been filled, since emptying the page scrolls it too. */
let noteScroll = null;

function askForToken(why) {
  const field = h("input", { type: "password", id: "token", autocomplete: "off", required: true });
  const onsubmit = (event) => {
    event.preventDefault();
    setToken(field.value);
    route();
  };
  const form = h("form", { class: "row", onsubmit }, h("label", { for: "token" }, "Token"), field, h("button", { class: "primary" }, "Sign in"));
  const hint = h("p", {}, "Give the token of this fleet, or open the address that ", h("code", {}, "muster ui"), " printed.");
  current = noteScroll = null;
  signOutButton.hidden = true;
  trouble.textContent = user.textContent = "";
  root.classList.remove("read-only");
  document.title = "Sign in · muster";
  show(main, h("h1", {}, "Sign in"), hint, form, hasToken() && h("p", { class: "notice failed", role: "alert" }, why));
  field.focus();
}

async function fillFirstTime(view) {
  const access = await get("access");
  if (current !== view) return;
  root.classList.toggle("read-only", !access.can_write);
  user.textContent = access.user && access.user !== "MUSTER_TOKEN" ? `${access.user} · ${access.role}` : "";
  signOutButton.hidden = !hasToken();
  await view.refresh();
  if (current !== view) return;
  const [scrolled, note] = place("scroll");
  scrollTo(0, scrolled ?? 0);
  noteScroll = note;
}

/** A slow refresh is followed by a longer pause, so that a large run leaves the page and the coordinator free. */
async function keepFresh(view) {
  while (current === view) {
    const started = performance.now();
    const say = (text) => current === view && (trouble.textContent = text);
    const late = setTimeout(() => say("Not up to date: waiting for the coordinator."), LATE);
    let pause = PAUSE;
    try {
      if (!noteScroll) await fillFirstTime(view);
      else if (!document.hidden) await view.refresh();
      say("");
      pause = Math.min(Math.max(PAUSE, 4 * (performance.now() - started)), LONGEST_PAUSE);
    } catch (error) {
      if (current !== view) return;
      if (error.status === 401) return askForToken(error.message);
      if (error.status === 404 || error.status === 400) return showMissing(error.message);
      say(`Not up to date. ${error.message}`);
    } finally {
      clearTimeout(late);
    }
    await new Promise((wake) => setTimeout(wake, pause));
  }
}

function showMissing(why) {
  trouble.textContent = "";
  show(main, h("p", { class: "notice failed" }, why), h("p", {}, h("a", { href: "#/" }, "← All runs")));
}

/** A `%` that starts no escape stands for itself. */
function decode(part) {
  try {
    return decodeURIComponent(part);
  } catch {
    return part;
  }
}

function route() {
  if (location.hash.startsWith("#token=")) {
    setToken(decode(location.hash.slice("#token=".length)));
    history.replaceState(null, "", "#/");
  }
  const [, page, run, ...subtask] = location.hash.split("/");
  const id = decode(subtask.join("/"));
  const isRun = /^[\w-]{1,64}$/.test(run ?? "");
  noteScroll = null;
  if (page === "fleet") current = fleetView();
  else if (page === "new") current = isRun ? reviseView(run, id === "keep") : startView();
  else if (page !== "runs" || !isRun) current = runsView();
  else current = id ? subtaskView(run, id) : runView(run);
  show(main, current.element).focus({ preventScroll: true });
  keepFresh(current);
}

document.querySelector("#theme").addEventListener("click", () => {
  const isDark = root.dataset.theme ? root.dataset.theme === "dark" : matchMedia("(prefers-color-scheme: dark)").matches;
  localStorage.setItem("theme", (root.dataset.theme = isDark ? "light" : "dark"));
});
signOutButton.addEventListener("click", () => {
  signOut();
  askForToken();
});
root.dataset.theme = localStorage.getItem("theme") ?? "";
history.scrollRestoration = "manual";
addEventListener("scroll", () => noteScroll?.(scrollY), { passive: true });
// A file that is dropped beside its place would otherwise replace the page.
["dragover", "drop"].forEach((name) => addEventListener(name, (event) => event.dataTransfer.types.includes("Files") && event.preventDefault()));
addEventListener("hashchange", route);
route();
