"""Why a call gave no run. Each message has the cause and the remedy."""

import logging
from collections.abc import Sequence
from typing import NamedTuple

log = logging.getLogger("muster")


class Fault(NamedTuple):
    """A mistake in a job, at a key such as `each.schema`. The key is empty for the job as a whole."""

    key: str
    message: str

    def __str__(self) -> str:
        return f"{self.key}: {self.message}" if self.key else self.message


class Error(Exception):
    """The base of muster's exceptions."""


class BadInput(Error):
    """The job or an argument is wrong. Nothing was started, and nothing paid."""

    def __init__(self, message: str, faults: Sequence[Fault] = ()) -> None:
        super().__init__(message)
        self.faults = list(faults)


class Unreachable(Error):
    """The fleet does not answer, or local mode cannot run."""
