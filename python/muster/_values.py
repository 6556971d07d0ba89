"""Python's values as JSON that a model can read, and back."""

import base64
import datetime as dt
import enum
import math
import sys
from collections.abc import Callable, Iterable, Mapping
from decimal import Decimal
from typing import Any
from uuid import UUID

# The first that fits is a value's kind, so each subclass comes before its base.
KINDS: dict[str, type] = {
    "boolean": bool,
    "integer": int,
    "number": float,
    "string": str,
    "decimal": Decimal,
    "date-time": dt.datetime,
    "date": dt.date,
    "time": dt.time,
    "seconds": dt.timedelta,
    "uuid": UUID,
    "bytes": bytes,
}

# For the kinds that travel as text. A number does so only when it is infinite.
PARSERS: dict[str, Callable[[str], object]] = {
    "number": float,
    "decimal": Decimal,
    "date-time": dt.datetime.fromisoformat,
    "date": dt.date.fromisoformat,
    "time": dt.time.fromisoformat,
    "seconds": lambda text: dt.timedelta(microseconds=int(Decimal(text.removesuffix(" seconds")).scaleb(6))),
    "uuid": UUID,
    "bytes": base64.b64decode,
}


def is_instance(value: object, module: str, name: str) -> bool:
    """For an optional library, without importing it. If nobody has, no value is of its types."""
    return module in sys.modules and isinstance(value, getattr(sys.modules[module], name))


def plain(value: Any) -> Any:
    """With None for each kind of missing value, an enum's value for its member, and only lists and dicts within."""
    if value is None or type(value) in (str, int, bool):
        return value
    if isinstance(value, enum.Enum):
        return plain(value.value)
    if is_instance(value, "numpy", "datetime64") or is_instance(value, "numpy", "timedelta64"):
        return value.astype(f"{value.dtype.char}8[us]").item()
    if is_instance(value, "numpy", "generic") or is_instance(value, "numpy", "ndarray"):
        return plain(value.tolist())
    if isinstance(value, Mapping):
        return {str(plain(key)): plain(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [plain(item) for item in value]
    if isinstance(value, set | frozenset):
        return sorted(map(plain, value), key=str)
    return None if _is_missing(value) else value


def _is_missing(value: object) -> bool:
    if isinstance(value, float):
        return math.isnan(value)
    if isinstance(value, Decimal):
        return value.is_nan()
    pandas = sys.modules.get("pandas")
    return pandas is not None and (value is pandas.NA or value is pandas.NaT)


def to_json(value: object) -> Any:
    """Takes what `plain` gives."""
    match value:
        case None | bool() | int() | str():
            return value
        case float() if math.isfinite(value):
            return value
        case dict():
            return {key: to_json(item) for key, item in value.items()}
        case list():
            return [to_json(item) for item in value]
        case dt.date() | dt.time():
            return value.isoformat()
        case dt.timedelta():
            return f"{Decimal(value // dt.timedelta(microseconds=1)).scaleb(-6).normalize():f} seconds"
        case bytes():
            return base64.b64encode(value).decode()
    return str(value)


def from_json(value: Any, kind: str | None) -> Any:
    return PARSERS[kind](value) if kind in PARSERS and isinstance(value, str) else value


def kind_of(values: Iterable[object]) -> str | None:
    """The kind that all the values which are not missing share, if they do."""
    types = {type(value) for value in values if value is not None}
    kinds = {next((kind for kind, base in KINDS.items() if issubclass(it, base)), None) for it in types}
    if kinds == {"integer", "number"}:
        return "number"
    return kinds.pop() if len(kinds) == 1 else None
