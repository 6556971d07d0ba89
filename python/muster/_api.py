"""The functions that start, steer and find runs. Each runs the command of the same name."""

import dataclasses
import tempfile
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from . import _advice, _calls, _display, _jobs, _origins
from ._calls import interruptible
from ._command import Command, Event
from ._jobs import Data, Job, Place
from ._run import Failed, Paused, Run, Stopped
from ._schemas import Schema, Shape

# The job asked for these, so they are no error.
PLANNED_PAUSES = ("piloted", "needs_approval", "needs_review")


@interruptible
def map(
    data: Data,
    instruction: str,
    *,
    schema: "Schema | None" = None,
    model: str | None = None,
    budget_usd: float | None = None,
    budget_tokens: int | None = None,
    keep: Run | str | None = None,
    pilot: int | None = None,
    wait: bool = True,
    slots: int | None = None,
    server: str | None = None,
    config: Place | None = None,
    progress: bool = True,
    **keys: Any,
) -> Run:
    """Has a model follow `instruction` for each row or file of `data`. Each `{column}` in it is filled in.

    `keys` are further keys of the job, such as `tolerate=0.5`, or one of `batch`, `check`, `combine`, `gold`,
    `reads`, `samples` and `sheet`, which go to its `each`.
    With `wait=False`, it returns once a fleet has the run. The other arguments are those of `run`.
    """
    flags = dict(model=model, budget_usd=budget_usd, budget_tokens=budget_tokens, keep=_id(keep), pilot=pilot)
    place = _place(keep, server, config)
    with tempfile.TemporaryDirectory(prefix="muster-") as folder:
        job = _jobs.of_data(data, instruction, schema, keys, Path(folder))
        if not wait:
            return _drive("submit", job, flags, place, progress=False)
        return _checked(_drive("run", job, flags | {"slots": slots}, place, progress))


@interruptible
def run(
    job: Place | Mapping[str, Any],
    *,
    model: str | None = None,
    budget_usd: float | None = None,
    budget_tokens: int | None = None,
    keep: Run | str | None = None,
    pilot: int | None = None,
    slots: int | None = None,
    server: str | None = None,
    config: Place | None = None,
    progress: bool = True,
) -> Run:
    """Runs a job file, or a dict of the same keys whose paths start from the current folder.

    `keep` takes an earlier run's result for each input that has not changed.
    `pilot` runs that many subtasks, and pauses.
    Raises `Paused` or `Failed` if the run stops short, and returns one that is partial.
    """
    flags = dict(model=model, budget_usd=budget_usd, budget_tokens=budget_tokens, keep=_id(keep), pilot=pilot)
    place = _place(keep, server, config)
    return _checked(_drive("run", _jobs.of_file_or_dict(job), flags | {"slots": slots}, place, progress))


@interruptible
def submit(
    job: Place | Mapping[str, Any],
    *,
    model: str | None = None,
    budget_usd: float | None = None,
    budget_tokens: int | None = None,
    keep: Run | str | None = None,
    pilot: int | None = None,
    server: str | None = None,
) -> Run:
    """Starts a job on a fleet, and returns at once."""
    flags = dict(model=model, budget_usd=budget_usd, budget_tokens=budget_tokens, keep=_id(keep), pilot=pilot)
    return _drive("submit", _jobs.of_file_or_dict(job), flags, _place(keep, server), progress=False)


@interruptible
def get(run: Run | str, *, schema: "Schema | None" = None, server: str | None = None) -> Run:
    """Finds a run by its id, a part of that, or "last". `schema` types the outputs of one that another process made."""
    found = _drive("status", run, {}, _place(run, server), progress=False)
    if schema is not None:
        found._origin = dataclasses.replace(found._origin, shape=Shape.of(schema))
    return found


@interruptible
def wait(run: Run | str, *, server: str | None = None, progress: bool = True) -> Run:
    """Waits for a run to end or pause, and returns or raises as `run` does."""
    return _checked(_drive("watch", run, {}, _place(run, server), progress))


@interruptible
def resume(
    run: Run | str,
    *,
    budget_usd: float | None = None,
    budget_tokens: int | None = None,
    finish: bool = False,
    slots: int | None = None,
    server: str | None = None,
    config: Place | None = None,
    progress: bool = True,
) -> Run:
    """Goes on with a paused or cancelled run. A budget is the new total. `finish` skips what is not done."""
    flags = dict(budget_usd=budget_usd, budget_tokens=budget_tokens, finish=finish, slots=slots)
    return _checked(_drive("resume", run, flags, _place(run, server, config), progress))


@interruptible
def retry(
    run: Run | str,
    *,
    budget_usd: float | None = None,
    budget_tokens: int | None = None,
    tolerate: float | None = None,
    timeout: str | None = None,
    max_output_tokens: int | None = None,
    slots: int | None = None,
    server: str | None = None,
    config: Place | None = None,
    progress: bool = True,
) -> Run:
    """Runs again only what failed or was skipped. `timeout` is the time for one attempt, such as "30m"."""
    budget = dict(budget_usd=budget_usd, budget_tokens=budget_tokens)
    changes = dict(tolerate=tolerate, timeout=timeout, max_output_tokens=max_output_tokens, slots=slots)
    return _checked(_drive("retry", run, {**budget, **changes}, _place(run, server, config), progress))


@interruptible
def cancel(run: Run | str, *, server: str | None = None, config: Place | None = None) -> Run:
    """Stops a run, and keeps what it has finished."""
    return _drive("cancel", run, {}, _place(run, server, config), progress=False)


def _id(run: Run | str | None) -> str | None:
    return run.id if isinstance(run, Run) else run


def _place(run: Run | str | None, server: str | None, config: Place | None = None) -> dict[str, object]:
    """A run that is passed as an object is looked for where it was found, and goes on with the same settings."""
    given = {name: value for name, value in dict(server=server, config=config).items() if value is not None}
    return {**(run._place if isinstance(run, Run) else {}), **given}


def _shortfall(run: Run) -> Stopped | None:
    if run.status == "paused" and run.cause not in PLANNED_PAUSES:
        return Paused(run)
    return Failed(run) if run.status in ("failed", "cancelled") else None


def _checked(run: Run) -> Run:
    if (shortfall := _shortfall(run)) is not None:
        raise shortfall
    return run


def _drive(
    name: str, subject: Job | Run | str, flags: Mapping[str, object], place: Mapping[str, object], progress: bool
) -> Run:
    """Runs a command that leaves a run in some state, and gives that run."""
    call = _calls.current.get()
    display = _display.choose(progress)
    job = subject if isinstance(subject, Job) else Job(subject.id if isinstance(subject, Run) else subject)
    if job is subject:
        call.how_to_go_on = _advice.after_early_interrupt(None, place)

    def listen(event: Event) -> None:
        if event["event"] == "started":
            call.how_to_go_on = _advice.after_early_interrupt(event["run"], place)
            if job is subject:
                _origins.remember(event["run"], job.origin)
        display.hear(event)

    try:
        state = Command(name, job.argument, {**flags, **place}, job.standard_input, job.made_up_file, listen).run()
    finally:
        display.clear()
    call.how_to_go_on = _advice.after_interrupt(state, place)
    origin = subject._origin if isinstance(subject, Run) else _origins.recall(state["run"])
    run = Run(state, origin, place)
    # An exception will say it otherwise.
    if not call.is_interrupted and _shortfall(run) is None:
        display.say(str(run))
    return run
