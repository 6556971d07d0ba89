// Cancelling, resuming and retrying a run.

import { Mistake, actionForm } from "./actions.js";
import { DECIMAL, WHOLE, budgetInWords, field, inTokens, numberIn, tokensIn, usdIn } from "./amounts.js";
import { h, live } from "./dom.js";
import { dollars, tokens } from "./format.js";

function above(amount, spent, format) {
  if (amount > spent) return amount;
  throw new Mistake(`The budget is the total for the whole run, so it must be more than the ${format(spent)} already spent.`);
}

function fields({ budget, usage }) {
  const readUsd = (text) => above(usdIn(text), usage.usd ?? 0, dollars);
  const readTokens = (text) => above(tokensIn(text), tokens(usage), inTokens);
  const readShare = (text) => {
    const percent = numberIn(text.replace(/ ?%$/, ""), DECIMAL, "25");
    if (percent > 100) throw new Mistake("At most 100% can fail.");
    return percent / 100;
  };
  const readTime = (text) => {
    if (!/^(\d+ ?[smhd] ?)+$/.test(text)) throw new Mistake(`“${text}” is not a time. Write it like 90s, 30m or 2h.`);
    return text;
  };
  return {
    usd: field("usd", "New total budget in $", budget.usd ?? "no limit", readUsd),
    tokens: field("tokens", "or in tokens", budget.tokens ?? "no limit", readTokens),
    cap: field("max_output_tokens", "Output cap in tokens", "as before", (text) => numberIn(text, WHOLE, "16000")),
    timeout: field("timeout", "Time for an attempt", "as before", readTime),
    tolerate: field("tolerate", "% that may fail", "as before", readShare),
  };
}

function buttons(form, run, state) {
  const { status, cause, causes, hasResults } = state;
  const isStopped = status === "cancelled" || (status === "paused" && !["needs_approval", "needs_review"].includes(cause));
  const hasFailures = status === "failed" || status === "partial";
  const { usd, tokens, cap, timeout, tolerate } = fields(state);
  const has = (...wanted) => wanted.some((it) => causes.includes(it));
  const shown = [usd, tokens, has("truncated", "cost_ceiling") && cap, has("timeout") && timeout, has("too_many_failures") && tolerate];
  const changes = () => ({
    budget: { usd: usd.read(), tokens: tokens.read() },
    max_output_tokens: cap.read(),
    timeout: timeout.read(),
    tolerate: tolerate.read(),
  });
  const [verb, path] = hasFailures ? ["Retry what failed", "retry"] : [cause === "piloted" ? "Run the rest" : "Resume", "resume"];
  const go = form.button(verb, `runs/${run}/${path}`, changes, { isPrimary: true, isDefault: true });

  function showAmounts() {
    try {
      const amounts = budgetInWords({ usd: usd.read(), tokens: tokens.read() });
      go.textContent = amounts ? `${verb} with a budget of ${amounts}` : verb;
    } catch (error) {
      if (!(error instanceof Mistake)) throw error;
      go.textContent = verb;
    }
  }

  const finish = ["Skip all that is not done, and end the run with the results so far?", "Yes, finish"];
  const cancel = ["Stop this run? It keeps what it has finished, and loses the calls in flight.", "Yes, cancel the run"];
  return h("div", { class: "row", oninput: showAmounts },
    (isStopped || hasFailures) && [shown.map((it) => it && it.element), go],
    isStopped && hasResults && form.button("Finish with what is done", `runs/${run}/resume`, () => ({ ...changes(), finish: true }), { confirm: finish }),
    (status === "running" || status === "paused") && form.button("Cancel run", `runs/${run}/cancel`, () => ({}), { confirm: cancel }));
}

/** Its `update` takes the run's report and its budget. */
export function controls(run, refresh) {
  const form = actionForm(refresh, { class: "writes", "aria-label": "Controls" });
  const drawn = live(h("div"), (state) => form.fill(buttons(form, run, state)));
  form.update = ({ status, cause, counts, usage, failures }, budget) => {
    // A question that is open must outlast the progress of a run that is going.
    const stopped = { budget, usage, cause, causes: [cause, ...failures.map((it) => it.cause)], hasResults: counts.succeeded > 0 };
    drawn.update(status === "running" ? { status, budget, causes: [] } : { status, ...stopped });
  };
  return form;
}
