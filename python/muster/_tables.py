"""A table in no library's terms."""

from collections.abc import Hashable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

from ._values import kind_of, plain


@dataclass
class Column:
    # Its name in a row of JSON, which no other column of its table has.
    key: str
    # Its name in a pandas frame, which may be a number or a tuple, and may repeat.
    label: Hashable
    values: list[Any]
    kind: str | None = None
    # What its library called its type, by the name of that library.
    dtypes: dict[str, str] = field(default_factory=dict)
    categories: list[Any] | None = None
    is_ordered: bool = False
    is_index: bool = False

    @classmethod
    def of(cls, label: Hashable, values: Iterable[object], kind: str | None = None) -> "Column":
        """`kind` serves where the values cannot say: they are all missing, or are numbers that happen to be whole."""
        key = "_".join(str(part) for part in label if part != "") if isinstance(label, tuple) else str(label)
        cells = [plain(value) for value in values]
        found = kind_of(cells)
        is_unclear = all(cell is None for cell in cells) or (kind, found) == ("number", "integer")
        return cls(key, label, cells, kind if is_unclear else found)

    def fits_64_bits(self) -> bool:
        return all(value is None or -(2**63) <= value < 2**63 for value in self.values)

    @property
    def is_sent(self) -> bool:
        """An index with no name is only a row's place, and a row that has moved must still be the same for `keep`."""
        return not (self.is_index and self.label is None)


@dataclass
class Table:
    columns: list[Column]
    height: int
    # The user's own frame, if this process has it. It holds the columns that are not in `added`.
    frame: object = None
    added: list[Column] = field(default_factory=list)

    def __post_init__(self) -> None:
        sent = [column for column in self.columns if column.is_sent]
        written = {column.key for column in sent}
        taken: set[str] = set()
        for column in sent:
            key, number = column.key, 1
            while column.key in taken or number > 1 and column.key in written:
                number += 1
                column.key = f"{key}_{number}"
            taken.add(column.key)

    @classmethod
    def of_rows(cls, rows: Sequence[Mapping[Any, object]]) -> "Table":
        labels = dict.fromkeys(label for row in rows for label in row)
        return cls([Column.of(label, (row.get(label) for row in rows)) for label in labels], len(rows))

    def named_columns(self) -> list[Column]:
        """With the index first."""
        own = sorted((column for column in self.columns if column.is_sent), key=lambda column: not column.is_index)
        return own + self.added

    def rows(self) -> Iterable[dict[str, Any]]:
        columns = self.named_columns()
        return ({column.key: column.values[at] for column in columns} for at in range(self.height))
