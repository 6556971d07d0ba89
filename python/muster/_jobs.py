"""Making a job for the command of a file, a dict, or data and an instruction. Jobs travel as JSON, never as YAML."""

import fnmatch
import json
import os
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING, Any, TypeAlias

from ._errors import BadInput
from ._origins import Origin
from ._schemas import Schema, Shape, json_schema
from ._tables import Table
from ._values import is_instance, to_json

if TYPE_CHECKING:
    import pandas
    import polars

Place: TypeAlias = str | os.PathLike[str]
Data: TypeAlias = "pandas.DataFrame | polars.DataFrame | Iterable[Mapping[Any, Any]] | Place | Iterable[Place]"

JOB_ENDINGS = (".yaml", ".yml", ".json")
TABLE_ENDINGS = (".csv", ".tsv", ".tab", ".xlsx", ".xlsm", ".parquet", ".jsonl", ".ndjson", ".json")
# The keywords of `map` that go under `each`. The rest go at the top of the job.
EACH_KEYS = ("batch", "check", "combine", "gold", "reads", "samples", "sheet")


@dataclass(frozen=True)
class Job:
    argument: str
    standard_input: bytes = b""
    made_up_file: str | None = None
    origin: Origin = field(default_factory=Origin)


def of_file_or_dict(job: Place | Mapping[str, Any]) -> Job:
    if isinstance(job, Mapping):
        each = job.get("each")
        schema = each.get("schema") if isinstance(each, Mapping) else None
        return _of_dict(job, Origin(shape=Shape.of(schema)))
    # The command would take any other text for a task, and pay to plan it.
    if not os.fspath(job).lower().endswith(JOB_ENDINGS):
        raise BadInput(f'`{job}` is no job file; name a .yaml or .json file, or pass a dict such as {{"task": "…"}}')
    return Job(os.path.expanduser(job))


def of_data(data: Data, instruction: str, schema: "Schema | None", keys: Mapping[str, Any], folder: Path) -> Job:
    """`folder` is empty, and lasts until the run has started."""
    if not isinstance(keys.get("budget", {}), Mapping):
        raise BadInput("budget: say which kind, with `budget_usd` or `budget_tokens`")
    each = {**keys.get("each", {}), **{key: keys[key] for key in keys if key in EACH_KEYS}}
    job = {"task": instruction, **{key: keys[key] for key in keys if key not in EACH_KEYS}, "each": each}
    if "task" in keys:
        each["instruction"] = instruction
    if schema is not None:
        each["schema"] = schema
    inputs = _read(data)
    origin = Origin(inputs if isinstance(inputs, Table) else None, Shape.of(schema))
    match inputs:
        case Table():
            return _of_table(job, inputs, origin, folder)
        case str() if inputs.lower().endswith(TABLE_ENDINGS) and "*" not in inputs:
            each["rows"] = inputs
        case _:
            job["files"] = inputs
    return _of_dict(job, origin)


def _read(data: Any) -> Table | str | list[str]:
    if is_instance(data, "pandas", "Series") or is_instance(data, "polars", "Series"):
        data = data.to_frame()
    if is_instance(data, "pandas", "DataFrame"):
        from . import _pandas

        return _pandas.read(data)
    if is_instance(data, "polars", "DataFrame"):
        from . import _polars

        return _polars.read(data)
    if isinstance(data, str | os.PathLike):
        return os.fsdecode(data)
    if isinstance(data, Iterable) and not isinstance(data, Mapping):
        items = list(data)
        if all(isinstance(item, Mapping) for item in items):
            return Table.of_rows(items)
        if all(isinstance(item, str) and not _may_be_path(item) for item in items):
            raise BadInput('a list of texts is taken as paths; pass rows, as in [{"text": text} for text in texts]')
        if all(isinstance(item, str | os.PathLike) for item in items):
            return [os.fsdecode(item) for item in items]
    kinds = "a list of dicts, a pandas or Polars DataFrame, a path or a list of paths"
    raise BadInput(f"muster cannot take its inputs from this {type(data).__name__}; pass {kinds}")


def _may_be_path(text: str) -> bool:
    return os.path.lexists(text) or " " not in text and any(mark in text for mark in "./*")


def _of_dict(job: Mapping[str, Any], origin: Origin) -> Job:
    """Its paths start from the current folder."""
    return Job("-", _encode(job), "job", origin)


def _of_table(job: dict[str, Any], table: Table, origin: Origin, folder: Path) -> Job:
    """The job lies beside its rows, so that they have the same names in every run, as the cache needs."""
    job["each"]["rows"] = "rows.jsonl"
    with open(folder / "rows.jsonl", "w", encoding="utf-8", errors="replace") as rows:
        rows.writelines(json.dumps(to_json(row), ensure_ascii=False) + "\n" for row in table.rows())
    for holder, key in ((job["each"], "reads"), (job, "assets")):
        if key in holder:
            patterns = [holder[key]] if isinstance(holder[key], str | os.PathLike) else holder[key]
            holder[key] = [_reach(os.fspath(pattern), folder) for pattern in patterns]
    path = folder / "muster-job.json"
    path.write_bytes(_encode(job))
    return Job(str(path), made_up_file=str(path), origin=origin)


def _reach(pattern: str, folder: Path) -> str:
    """Makes a pattern that starts from the current folder find the same files, by the same names, from `folder`."""
    first = os.path.normpath(pattern).split("/")[0]
    if first in (".", ".."):
        return os.path.abspath(pattern)
    for entry in Path.cwd().iterdir():
        if (entry.name == first or fnmatch.fnmatchcase(entry.name, first)) and not os.path.lexists(folder / entry.name):
            (folder / entry.name).symlink_to(entry)
    return pattern


def _encode(job: Mapping[str, Any]) -> bytes:
    def convert(value: object) -> object:
        if isinstance(value, os.PathLike):
            return os.fspath(value)
        if isinstance(value, type):
            return json_schema(value)
        if isinstance(value, Mapping):
            return dict(value)
        raise BadInput(f"a job cannot hold {value!r}; use text, numbers, lists, dicts, paths and Pydantic models")

    return json.dumps(dict(job), default=convert, ensure_ascii=False, indent=1).encode(errors="replace")
