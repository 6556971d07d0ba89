"""How to go on with a run, in Python's words."""

from collections.abc import Mapping

from ._command import Event


def next_step(state: Event, place: Mapping[str, object]) -> str:
    """`place` has the keywords that found the run, which the next call needs too."""

    def call(function: str, *more: str) -> str:
        return _call(function, state["run"], place, *more)

    match state["status"], state["cause"]:
        case "running", _:
            return f"Follow it with: {call('wait')}"
        case "paused", "needs_approval" | "needs_review" | "unknown_model":
            # These take the command, or a new run.
            return str(state["next"])
        case "paused", "cost_ceiling":
            budget = "budget_tokens=N" if state.get("budget_reached") == "tokens" else "budget_usd=X"
            return f"Go on with a new total: {call('resume', budget)}"
        case "paused", "piloted":
            needed = (state["budget_needed"] or {}).items()
            budgets = [f"budget_{unit}={amount}" for unit, amount in needed if amount is not None]
            return f"Run the rest with: {call('resume', *budgets)}"
        case "paused" | "cancelled", _:
            return f"Go on with: {call('resume')}"
        case "failed", _ if state["planned_by"] is None:
            return str(state["next"])
        case "failed" | "partial", cause:
            lines = [f"See each input's cause with: {call('get')}.to_records()"]
            lines.append(f"Run what is missing with: {call('retry')}")
            if cause == "too_many_failures":
                lines.append(f"Or finish the rest, whatever fails, with: {call('retry', 'tolerate=1')}")
            if state["planned_by"] == "each" and state["counts"]["succeeded"]:
                lines.append(f'Or change the job, and pay only for what is left: pass keep="{state["run"]}"')
            return "\n".join(lines)
    return ""


def after_interrupt(state: Event, place: Mapping[str, object]) -> str:
    step = next_step(state, place) or f"See its results with: {_call('get', state['run'], place)}"
    return f"{state['summary']}\n{step}"


def after_early_interrupt(run: str | None, place: Mapping[str, object]) -> str:
    """For a command that ended before it could say where its run stands."""
    if run is None:
        return "No run was seen to start. `muster list` shows whether one did."
    return f"Go on with: {_call('resume', run, place)}"


def _call(function: str, run: str, place: Mapping[str, object], *more: str) -> str:
    names = ["server", "config"] if function in ("resume", "retry") else ["server"]
    keywords = [f'{name}="{place[name]}"' for name in names if name in place]
    arguments = ", ".join([f'"{run}"', *more, *keywords])
    return f"muster.{function}({arguments})"
