"""A batch: a table whose columns are tensors and whose rows are frames or records."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, replace
from itertools import chain, repeat
from operator import itemgetter
from typing import Any, TypeAlias

import numpy as np

from streamgpu.model.schema import Array

Row: TypeAlias = dict[str, Any]

ROLES = ("stream", "seq", "time")
"""The columns that every row has, and that every result starts with."""


def is_blank(cell: object) -> bool:
    """Null, NaN or empty text."""
    return cell is None or (isinstance(cell, float | str) and (cell != cell or cell == ""))


@dataclass(slots=True)
class Column:
    """One value for each row, along the first axis of `values`.

    The dtype tells what kind it is. Numbers are scalars or arrays. `object` is a host column:
    strings, nested values, and fields exactly as they were sent, with None for null. A structured
    dtype is a table in each row, of which the first `length[row]` items are real.
    """

    values: Array
    valid: Array | None = None
    """False in the rows that are null. None if there can be no such row."""
    length: Array | None = None

    @classmethod
    def host(cls, items: Collection[Any]) -> "Column":
        return cls(np.fromiter(items, object, len(items)))

    @classmethod
    def constant(cls, value: Any, rows: int) -> "Column":
        return cls(cls.host((value,)).values.repeat(rows))

    @property
    def is_host(self) -> bool:
        return self.values.dtype.kind == "O"

    @property
    def is_array(self) -> bool:
        return self.values.ndim > 1 and self.length is None

    def kinds(self) -> set[type]:
        """The types of a host column's values."""
        return set(map(type, self.values.tolist()))

    def has_blanks(self) -> bool:
        if self.is_host:
            return any(map(is_blank, self.values.tolist()))
        is_float = self.values.ndim == 1 and self.values.dtype.kind == "f"
        has_nulls = self.valid is not None and not self.valid.all()
        return has_nulls or (is_float and bool(np.isnan(self.values).any()))

    def take(self, rows: slice | Array) -> "Column":
        return Column(
            self.values[rows],
            None if self.valid is None else self.valid[rows],
            None if self.length is None else self.length[rows],
        )

    def owned(self) -> "Column":
        """With a copy of its values."""
        return Column(self.values.copy(), self.valid, self.length)

    def cells(self) -> list[Any]:
        """Each row's value: a Python scalar (times in nanoseconds), an array, a table or None."""
        cells: list[Any]
        if self.length is not None:
            cells = [table[:n] for table, n in zip(self.values, self.length, strict=True)]
        else:
            cells = list(self.values) if self.values.ndim > 1 else self.values.tolist()
        if self.valid is None:
            return cells
        for row in np.flatnonzero(self.valid == 0).tolist():
            cells[row] = None
        return cells


@dataclass(slots=True)
class Batch:
    """Columns of equal length."""

    rows: int
    columns: dict[str, Column]
    lent: Collection[str] = ()
    """Columns whose memory will be reused. Whoever keeps the batch calls `keep` first."""

    @classmethod
    def from_records(cls, records: Collection[Row]) -> "Batch":
        """Host columns for the fields of any record, null where a record lacks one."""
        rows, names = len(records), dict.fromkeys(chain.from_iterable(records))
        cells = {name: map(dict.get, records, repeat(name)) for name in names}
        return cls(rows, {name: Column(np.fromiter(cells[name], object, rows)) for name in names})

    @classmethod
    def from_alike(cls, records: Sequence[Row]) -> "Batch | None":
        """The same, but None unless all have the same fields."""
        rows, names = len(records), records[0]
        if sum(map(len, records)) != rows * len(names):
            return None
        cells = {name: map(itemgetter(name), records) for name in names}
        try:
            return cls(rows, {n: Column(np.fromiter(cells[n], object, rows)) for n in names})
        except KeyError:
            return None

    @classmethod
    def join(cls, batches: Sequence["Batch"]) -> "Batch":
        """Their rows in one batch. A column whose types differ between them becomes a host one."""
        if len(batches) == 1:
            return batches[0]
        columns = {}
        for name in dict.fromkeys(name for batch in batches for name in batch.columns):
            pieces = [
                batch.columns.get(name) or Column.host([None] * batch.rows) for batch in batches
            ]
            types = {(piece.values.dtype, piece.values.shape[1:]) for piece in pieces}
            if len(types) == 1 and all(p.valid is None and p.length is None for p in pieces):
                columns[name] = Column(np.concatenate([piece.values for piece in pieces]))
            else:
                columns[name] = Column.host([cell for piece in pieces for cell in piece.cells()])
        return cls(sum(batch.rows for batch in batches), columns)

    def take(self, rows: slice | Array) -> "Batch":
        """The rows of a slice, as views, or of an array of indices, as copies."""
        count = len(range(self.rows)[rows]) if isinstance(rows, slice) else len(rows)
        return Batch(count, {name: column.take(rows) for name, column in self.columns.items()})

    def after(self, rows: int) -> "Batch":
        """Without the first rows. What is lent stays so."""
        return replace(self.take(slice(rows, None)), lent=self.lent) if rows else self

    def keep(self) -> "Batch":
        """Replace what is lent with copies."""
        for name in self.lent:
            self.columns[name] = self.columns[name].owned()
        self.lent = ()
        return self

    def mark_gap(self, rows: int | Array = 0) -> None:
        """Say that rows were lost before these. The old column may be shared, and stays."""
        if gap := self.columns.get("gap"):
            self.columns["gap"] = Column(gap.values.copy())
            self.columns["gap"].values[rows] = True

    def to_rows(self) -> list[Row]:
        return zip_rows(self.rows, {name: column.cells() for name, column in self.columns.items()})


def zip_rows(rows: int, cells: Mapping[str, Sequence[Any]]) -> list[Row]:
    """A map for each row. Filling copies a column at a time is quicker than making each."""
    blank = dict.fromkeys(cells)
    maps: list[Row] = [blank.copy() for _ in range(rows)]
    for name, column in cells.items():
        for row, cell in zip(maps, column, strict=True):
            row[name] = cell
    return maps
