"""What a run was made of, so that its results come back in the same types.

A run stores its rows as JSON. This process remembers the table itself. For a later process, a file in MUSTER_HOME
notes what JSON does not: the columns' labels and types, and an index that has no name. `muster gc` deletes it too.
"""

import collections
import dataclasses
import datetime as dt
import json
import os
import weakref
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any
from zoneinfo import ZoneInfo

from ._errors import log
from ._schemas import Field, Shape
from ._tables import Column, Table
from ._values import from_json, kind_of, plain, to_json

Note = dict[str, Any]


@dataclass(eq=False)
class Origin:
    table: Table | None = None
    shape: Shape = field(default_factory=Shape)
    # In place of `table`, for a run that another process made.
    notes: list[Note] | None = None

    def inputs(self, rows: Sequence[Mapping[str, Any]]) -> Table:
        if self.table is not None:
            return self.table
        if self.notes is None:
            return Table.of_rows(rows)
        return Table([_restore(note, rows) for note in self.notes], len(rows))


_by_run: weakref.WeakValueDictionary[str, Origin] = weakref.WeakValueDictionary()
# After an interrupt or an exception, the user holds only the run's id.
_latest: collections.deque[Origin] = collections.deque(maxlen=4)


def remember(run: str, origin: Origin) -> None:
    _by_run[run] = origin
    _latest.append(origin)
    if origin.table is None and not origin.shape.fields:
        return
    columns = origin.table and [_describe(column) for column in origin.table.columns]
    fields = [dataclasses.asdict(it) for it in origin.shape.fields]
    try:
        _file(run).parent.mkdir(mode=0o700, parents=True, exist_ok=True)
        _file(run).write_text(json.dumps({"columns": columns, "fields": fields}))
    except OSError as error:
        log.warning("Warning: another process will see this run's columns in JSON's types: %s", error)


def recall(run: str) -> Origin:
    if (origin := _by_run.get(run)) is not None:
        return origin
    try:
        layout = json.loads(_file(run).read_text())
    except (OSError, ValueError):
        return Origin()
    return Origin(shape=Shape([Field(**it) for it in layout["fields"]]), notes=layout["columns"])


def _file(run: str) -> Path:
    return Path(os.environ.get("MUSTER_HOME") or Path.home() / ".muster") / "layouts" / f"{run}.json"


def _describe(column: Column) -> Note:
    zones = {getattr(value.tzinfo, "key", None) for value in column.values if isinstance(value, dt.datetime)}
    return {
        "key": column.key,
        "label": to_json(plain(column.label)),
        "kind": kind_of(column.categories) if column.categories else column.kind,
        "zone": zones.pop() if len(zones) == 1 else None,
        "dtypes": column.dtypes,
        "categories": to_json(column.categories),
        "is_ordered": column.is_ordered,
        "is_index": column.is_index,
        "values": None if column.is_sent else to_json(column.values),
    }


def _restore(note: Note, rows: Sequence[Mapping[str, Any]]) -> Column:
    def typed(stored: Any) -> Any:
        value = from_json(stored, note["kind"])
        return value.astimezone(ZoneInfo(note["zone"])) if note["zone"] and isinstance(value, dt.datetime) else value

    stored = note["values"] or [row[note["key"]] for row in rows]
    return Column(
        key=note["key"],
        label=tuple(note["label"]) if isinstance(note["label"], list) else note["label"],
        values=[typed(value) for value in stored],
        kind=note["kind"],
        dtypes=note["dtypes"],
        categories=note["categories"] and [typed(value) for value in note["categories"]],
        is_ordered=note["is_ordered"],
        is_index=note["is_index"],
    )
