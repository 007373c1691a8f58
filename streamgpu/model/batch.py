"""A batch: a table whose columns are tensors and whose rows are frames or records."""

from collections.abc import Collection, Iterable, Sequence
from dataclasses import dataclass, replace
from typing import Any, TypeAlias

import numpy as np

from streamgpu.model.schema import Array

Row: TypeAlias = dict[str, Any]

ROLES = ("stream", "seq", "time")
"""The columns that every row has, and that every result starts with."""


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

    @property
    def is_host(self) -> bool:
        return self.values.dtype.kind == "O"

    @property
    def is_array(self) -> bool:
        return self.values.ndim > 1 and self.length is None

    def take(self, rows: slice | Array) -> "Column":
        return Column(
            self.values[rows],
            None if self.valid is None else self.valid[rows],
            None if self.length is None else self.length[rows],
        )

    def cells(self) -> list[Any]:
        """Each row's value: a Python scalar (times in nanoseconds), an array, a table or None."""
        cells: list[Any]
        if self.length is not None:
            cells = [table[:n] for table, n in zip(self.values, self.length, strict=True)]
        else:
            cells = list(self.values) if self.values.ndim > 1 else self.values.tolist()
        if self.valid is None:
            return cells
        return [cell if valid else None for cell, valid in zip(cells, self.valid, strict=True)]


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
        names = dict.fromkeys(name for record in records for name in record)
        columns = {name: Column.host([record.get(name) for record in records]) for name in names}
        return cls(len(records), columns)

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
            column = self.columns[name]
            self.columns[name] = Column(column.values.copy(), column.valid, column.length)
        self.lent = ()
        return self

    def mark_gap(self, rows: int | Array = 0) -> None:
        """Say that rows were lost before these. The old column may be shared, and stays."""
        if gap := self.columns.get("gap"):
            self.columns["gap"] = Column(gap.values.copy())
            self.columns["gap"].values[rows] = True

    def to_rows(self) -> list[Row]:
        cells: Iterable[tuple[Any, ...]] = [()] * self.rows
        if self.columns:
            cells = zip(*(column.cells() for column in self.columns.values()), strict=True)
        return [dict(zip(self.columns, row, strict=True)) for row in cells]
