"""A run, and the exceptions that carry one."""

import json
import tempfile
from collections.abc import Mapping
from typing import IO, TYPE_CHECKING, Any, Literal

from . import _advice, _results
from ._calls import interruptible
from ._command import Command, Event
from ._errors import Error
from ._origins import Origin
from ._tables import Table

if TYPE_CHECKING:
    import pandas
    import polars

Status = Literal["running", "paused", "succeeded", "partial", "failed", "cancelled"]


class Run:
    """Its attributes are as they were when it was returned. Its methods read the run as it is now."""

    def __init__(self, state: Event, origin: Origin, place: Mapping[str, object]) -> None:
        self.id: str = state["run"]
        self.status: Status = state["status"]
        self.cause: str | None = state["cause"]
        self.reason: str | None = state["reason"]
        self.counts: dict[str, int] = state["counts"]
        self.usage: dict[str, Any] = state["usage"]
        self._text = f"{state['summary']}\n{_advice.next_step(state, place)}".rstrip()
        self._origin = origin
        self._place = place

    def __repr__(self) -> str:
        return f"<muster.Run {self.id} {self.status}>"

    def __str__(self) -> str:
        """Where it stands, and how to go on."""
        return self._text

    def to_pandas(self) -> "pandas.DataFrame":
        """Every row in order, with a column for each field of its output, and its `status`, `cause` and `reason`."""
        from . import _pandas

        return _pandas.write(self._table())

    def to_polars(self) -> "polars.DataFrame":
        """The same as `to_pandas`, with an index that has a name as a column."""
        from . import _polars

        return _polars.write(self._table())

    def to_records(self) -> list[dict[str, Any]]:
        """The same as `to_polars`, as a dict for each row."""
        return list(self._table().rows())

    def outputs(self) -> list[Any]:
        """Each row's output, as an instance of the schema if that is a Pydantic model. None where there is none."""
        return _results.outputs(self._records(), self._origin.shape)

    def result(self) -> Any:
        """The final result, such as a synthesis. None until there is one."""
        return self.report()["result"]

    def report(self) -> dict[str, Any]:
        """The whole report, as `muster status --json` gives it."""
        with tempfile.TemporaryFile() as file:
            self._export("json", file)
            return dict(json.load(file))

    def _table(self) -> Table:
        return _results.table(self._records(), self._origin)

    def _records(self) -> list[_results.Record]:
        with tempfile.TemporaryFile() as file:
            self._export("jsonl", file)
            return [json.loads(line) for line in file]

    @interruptible
    def _export(self, format: str, file: IO[bytes]) -> None:
        Command("result", self.id, {**self._place, "format": format}).run(file)
        file.seek(0)


class Stopped(Error):
    """A run stopped short of its result. What it finished is kept, and is in `run`."""

    def __init__(self, run: Run) -> None:
        super().__init__(run)
        self.run = run


class Paused(Stopped):
    """It can go on, once its `cause` is seen to: a budget, a key, or a provider that is down."""


class Failed(Stopped):
    """Too much of it failed, or it was cancelled."""
