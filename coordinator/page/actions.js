// Forms whose buttons send requests. A form sends one at a time, and has one place where it says what went wrong.

import { UNANSWERED, post } from "./api.js";
import { h, show } from "./dom.js";

/** For this long after a request, a button may be a new one that lies under the second half of a double click. */
const SETTLING = 700;

let isSending = false;
let settledAt = 0;

/** What a person typed cannot be sent. The message says why. */
export class Mistake extends Error {}

const isBusy = () => isSending || performance.now() < settledAt;

function showBusy() {
  document.querySelectorAll("button[data-sends]").forEach((button) => (button.disabled = isBusy()));
}

/** Turns the buttons off for a while, since what they act on has just changed. */
export function holdButtons(milliseconds) {
  settledAt = Math.max(settledAt, performance.now() + milliseconds);
  showBusy();
  setTimeout(showBusy, milliseconds + 20);
}

/** `refresh` is awaited after each request, so that the buttons come back with what it has changed. */
export function actionForm(refresh, attributes = {}) {
  const message = h("p", { class: "notice failed", role: "alert" });
  const question = h("div", { class: "row" });
  const content = h("div");
  const clear = () => {
    message.textContent = "";
    show(question);
  };
  const form = h("form", { ...attributes, novalidate: true, onsubmit: (event) => event.preventDefault(), oninput: clear }, content, question, message);

  async function perform(request) {
    clear();
    isSending = true;
    showBusy();
    try {
      await request();
    } catch (error) {
      form.dispatchEvent(new Event("refused"));
      message.textContent = error.status === UNANSWERED ? `${error.message} The request may still take effect.` : error.message;
    }
    // The page says by itself when it cannot be brought up to date.
    await refresh().catch(() => {});
    isSending = false;
    holdButtons(SETTLING);
  }

  const send = (path, body) => perform(() => post(path, body));

  function button(label, attributes, act) {
    const onclick = (event) => {
      if (event.detail > 1 || isBusy()) return;
      try {
        act();
      } catch (error) {
        if (!(error instanceof Mistake)) throw error;
        clear();
        message.textContent = error.message;
      }
    };
    return h("button", { type: "button", "data-sends": true, disabled: isBusy(), onclick, ...attributes }, label);
  }

  function ask(text, label, act) {
    clear();
    const back = h("button", { type: "button", onclick: clear }, "Go back");
    show(question, h("span", { role: "alert" }, text), button(label, { class: "danger" }, act), back);
    back.focus();
  }

  /**
   * A button that posts what `body` gives, which may throw a `Mistake`. With `confirm`, a question and the label of
   * its answer, it asks first. Enter in one of the form's fields presses the one that `isDefault`.
   */
  form.button = (label, path, body, { isPrimary, isDefault, confirm } = {}) =>
    button(label, { class: isPrimary ? "primary" : null, type: isDefault ? "submit" : "button" }, () => {
      const sent = body();
      if (confirm) ask(confirm[0], confirm[1], () => send(path, sent));
      else send(path, sent);
    });

  /** A button for `request`, which may make several, or throw a `Mistake`. */
  form.requestButton = (label, request) => button(label, { class: "primary" }, () => perform(request));

  /** A refusal of what the form held before would only mislead. */
  form.fill = (...children) => {
    clear();
    show(content, children);
  };
  return form;
}
