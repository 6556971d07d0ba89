"""Tables from and to pandas. Only a caller that uses pandas imports this."""

from collections.abc import Hashable
from typing import Any

import pandas as pd
from pandas.api.types import pandas_dtype

from ._tables import Column, Table
from ._values import plain

# These hold a missing value without turning into floats or objects.
NULLABLE: dict[str | None, str] = {"boolean": "boolean", "integer": "Int64", "number": "float64", "string": "str"}
# pandas has a type for these, and finds it by itself.
INFERRED = ("date-time", "seconds")


def read(frame: pd.DataFrame) -> Table:
    columns = [_read_column(label, series) for label, series in frame.items()]
    if frame.index.name is not None or not frame.index.equals(pd.RangeIndex(len(frame))):
        for level, name in enumerate(frame.index.names):
            columns.append(_read_column(name, frame.index.get_level_values(level).to_series()))
            columns[-1].is_index = True
    return Table(columns, len(frame), frame.copy())


def _read_column(label: Hashable, series: "pd.Series[Any]") -> Column:
    # As a float64, a float32 of 0.1 would read 0.10000000149.
    is_narrow = str(series.dtype) == "float32"
    column = Column.of(label, map(float, map(str, series.to_numpy())) if is_narrow else series.tolist())
    if isinstance(series.dtype, pd.CategoricalDtype):
        column.categories = plain(series.cat.categories.tolist())
        column.is_ordered = bool(series.dtype.ordered)
    elif _has_a_name(series.dtype) and (column.kind is not None or series.isna().all()):
        column.dtypes["pandas"] = str(series.dtype)
    return column


def _has_a_name(dtype: object) -> bool:
    try:
        return bool(pandas_dtype(str(dtype)) == dtype)
    except (TypeError, NotImplementedError):
        return False


def write(table: Table) -> pd.DataFrame:
    frame = table.frame.copy() if isinstance(table.frame, pd.DataFrame) else _rebuild(table)
    lower_levels = ("",) * (frame.columns.nlevels - 1)
    for column in table.added:
        key = (column.key, *lower_levels) if lower_levels else column.key
        frame[key] = _series(column).set_axis(frame.index)
    return frame


def _rebuild(table: Table) -> pd.DataFrame:
    columns = [column for column in table.columns if not column.is_index]
    frame = pd.DataFrame(dict(enumerate(map(_series, columns))), index=pd.RangeIndex(table.height))
    frame.columns = pd.Index([column.label for column in columns])
    levels = [pd.Index(_series(column), name=column.label) for column in table.columns if column.is_index]
    if levels:
        frame.index = levels[0] if len(levels) == 1 else pd.MultiIndex.from_arrays(levels)
    return frame


def _series(column: Column) -> "pd.Series[Any]":
    if column.categories is not None:
        return pd.Series(pd.Categorical(column.values, column.categories, column.is_ordered))
    dtype: Any = column.dtypes.get("pandas") or NULLABLE.get(column.kind)
    if dtype == "Int64" and not column.fits_64_bits():
        dtype = object
    if dtype is None and column.kind not in INFERRED:
        dtype = object
    series: pd.Series[Any] = pd.Series(column.values, dtype=dtype)
    return series
