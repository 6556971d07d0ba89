"""Joining a run's records to the table that it was made of."""

import contextlib
from collections.abc import Sequence
from typing import Any

from ._errors import log
from ._origins import Origin
from ._schemas import Field, Refused, Shape
from ._tables import Column, Table
from ._values import from_json

Record = dict[str, Any]


def outputs(records: Sequence[Record], shape: Shape) -> list[Any]:
    """Marks each record whose output the user's model refuses as failed."""
    made: list[Any] = []
    refusals = []
    for record in records:
        try:
            made.append(None if record["output"] is None else shape.instance(record["output"]))
        except Refused as refusal:
            made.append(None)
            refusals.append(refusal)
            record.update(status="failed", cause="bad_output", reason=str(refusal))
    if refusals:
        log.warning("Warning: outputs that are given as failed: %d. %s", len(refusals), refusals[0])
    return made


def table(records: Sequence[Record], origin: Origin) -> Table:
    inputs = origin.inputs([record.get("row") or {} for record in records])
    answers = _answers(outputs(records, origin.shape), origin.shape)
    sources = [] if all("row" in record for record in records) else _own(records, ["input"], ["inputs"])
    if any(record["input"] is None for record in records):
        sources += _own(records, ["subtask"], [])
    fates = _own(records, ["status", "cause", "reason"], ["model", "degraded", "low_confidence"])

    # The user's columns keep their names, and then the output's fields do.
    taken = {column.key for column in inputs.named_columns()}
    taken |= {str(column.label[0]) for column in inputs.columns if isinstance(column.label, tuple)}
    for prefix, columns in (("output.", answers), ("muster.", sources + fates)):
        for column in columns:
            while column.key in taken:
                column.key = prefix + column.key
            taken.add(column.key)
    return Table(inputs.columns, inputs.height, inputs.frame, sources + answers + fates)


def _own(records: Sequence[Record], always: list[str], if_any: list[str]) -> list[Column]:
    columns = [Column.of(name, (record[name] for record in records), "string") for name in always]
    for name in if_any:
        if any(name in record for record in records):
            absent = False if name in ("degraded", "low_confidence") else None
            columns.append(Column.of(name, (record.get(name, absent) for record in records)))
    return columns


def _answers(made: list[Any], shape: Shape) -> list[Column]:
    """A column for each field where all the outputs are objects, and otherwise one for the whole."""
    if shape.model is not None:
        made = [None if output is None else output.model_dump(by_alias=False) for output in made]
        known = {field.name: Field(field.name, field.name, field.kind) for field in shape.fields}
    else:
        known = {field.key: field for field in shape.fields}
    if all(output is None or isinstance(output, dict) for output in made):
        keys = dict.fromkeys([*known, *(key for output in made for key in output or ())])
        fields = [known.get(key) or Field(key, key, None) for key in keys]
        if fields:
            return [Column.of(field.name, (_cell(output, field) for output in made), field.kind) for field in fields]
    return [Column.of("output", made)]


def _cell(output: dict[str, Any] | None, field: Field) -> Any:
    value = (output or {}).get(field.key)
    if field.is_parsed:
        # A `format` is not enforced, and text that a model got wrong is still what it answered.
        with contextlib.suppress(ValueError):
            return from_json(value, field.kind)
    return value
