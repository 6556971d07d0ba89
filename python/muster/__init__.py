"""Run a job that is too big for one model call, with the `muster` command that came in the same wheel.

    run = muster.map(frame, "Which team should take this? {text}", schema=Ticket, budget_usd=5)
    run.to_pandas()

`muster.aio` has the same functions to await.
"""

from . import aio
from ._api import cancel, get, map, resume, retry, run, submit, wait
from ._errors import BadInput, Error, Fault, Unreachable
from ._run import Failed, Paused, Run, Stopped

__all__ = [
    "BadInput",
    "Error",
    "Failed",
    "Fault",
    "Paused",
    "Run",
    "Stopped",
    "Unreachable",
    "aio",
    "cancel",
    "get",
    "map",
    "resume",
    "retry",
    "run",
    "submit",
    "wait",
]
