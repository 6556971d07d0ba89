"""Tables from and to Polars. Only a caller that uses Polars imports this."""

from typing import Any

import polars as pl

from ._tables import Column, Table

# For a column whose values cannot say, since they are all missing, are numbers of two kinds, or are pandas' own.
DTYPES: dict[str | None, Any] = {
    "boolean": pl.Boolean,
    "integer": pl.Int64,
    "number": pl.Float64,
    "string": pl.String,
    "seconds": pl.Duration("us"),
}


def read(frame: pl.DataFrame) -> Table:
    return Table([_read_column(series) for series in frame.get_columns()], frame.height, frame.clone())


def _read_column(series: pl.Series) -> Column:
    dtype = series.dtype
    # As a Float64, a Float32 of 0.1 would read 0.10000000149.
    shown = series.cast(pl.String).cast(pl.Float64) if dtype == pl.Float32 else series
    column = Column.of(series.name, shown.to_list())
    if isinstance(dtype, pl.Enum):
        column.categories = dtype.categories.to_list()
        column.is_ordered = True
    elif dtype.is_integer() or dtype.is_float() or dtype in (pl.Boolean, pl.String, pl.Date, pl.Categorical):
        column.dtypes["polars"] = dtype.base_type().__name__
    return column


def write(table: Table) -> pl.DataFrame:
    if isinstance(table.frame, pl.DataFrame):
        return table.frame.hstack([_series(column) for column in table.added])
    return pl.DataFrame([_series(column) for column in table.named_columns()])


def _series(column: Column) -> pl.Series:
    if column.categories is not None and column.kind == "string":
        return pl.Series(column.key, column.values, pl.Enum(column.categories))
    if "polars" in column.dtypes:
        return pl.Series(column.key, column.values, getattr(pl, column.dtypes["polars"]))
    if column.kind in (None, "decimal") or column.kind == "integer" and not column.fits_64_bits():
        return _exact_series(column)
    return pl.Series(column.key, column.values, DTYPES.get(column.kind))


def _exact_series(column: Column) -> pl.Series:
    """Of a type of Polars where one holds every value unchanged, and otherwise of Python's own objects."""
    objects = pl.Series(column.key, column.values, pl.Object)
    try:
        typed = pl.from_dicts([{column.key: value} for value in column.values], infer_schema_length=None).to_series()
    except (TypeError, OverflowError, RuntimeError, pl.exceptions.PolarsError):
        return objects
    return typed if typed.to_list() == column.values else objects
