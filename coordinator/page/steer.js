// Cancelling, resuming and retrying a run.

import { post } from "./api.js";
import { h, live } from "./dom.js";

/** A button that sends a request, and says beside itself why that was refused. `body` gives null to send nothing. */
export function action(label, path, body, done, isPrimary) {
  const refusal = h("span", { class: "notice failed", role: "alert" });
  async function onclick() {
    const sent = body();
    if (!sent) return;
    [button.disabled, refusal.textContent] = [true, ""];
    try {
      await post(path, sent);
      await done();
    } catch (error) {
      refusal.textContent = error.message;
    }
    button.disabled = false;
  }
  const button = h("button", { class: isPrimary ? "primary" : null, onclick }, label);
  return [button, refusal];
}

export function controls(run, refresh) {
  return live(h("div", { class: "row", "aria-label": "Controls" }), ({ status, cause, budget, hasResults }) => {
    const field = (name, step) => h("input", { type: "number", min: 0, step, name, placeholder: budget[name] ?? "no limit" });
    const [usd, tokens] = [field("usd", "any"), field("tokens", 1)];
    const amount = (input) => (input.value === "" ? undefined : input.valueAsNumber);
    const topUp = () => usd.reportValidity() && tokens.reportValidity() && { budget: { usd: amount(usd), tokens: amount(tokens) } };
    const finish = () => topUp() && { ...topUp(), finish: true };
    const isStopped = status === "cancelled" || (status === "paused" && !["needs_approval", "needs_review"].includes(cause));
    const hasFailures = status === "failed" || status === "partial";
    return [
      (isStopped || hasFailures) && [h("label", {}, "New total budget in $ ", usd), h("label", {}, "or in tokens ", tokens)],
      isStopped && action("Resume", `runs/${run}/resume`, topUp, refresh, true),
      isStopped && hasResults && action("Finish with what is done", `runs/${run}/resume`, finish, refresh),
      hasFailures && action("Retry what failed", `runs/${run}/retry`, topUp, refresh, true),
      (status === "running" || status === "paused") && action("Cancel run", `runs/${run}/cancel`, () => ({}), refresh),
    ];
  });
}
