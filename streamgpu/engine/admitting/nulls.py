"""A null has no type, and another type would restart its stream's state: so it takes the last."""

from collections.abc import Iterator, Sequence
from typing import TypeAlias

import numpy as np

from streamgpu.engine.admitting.fields import BadField
from streamgpu.model.batch import Batch, Column
from streamgpu.model.schema import Array, Axis, DType
from streamgpu.model.streams import Streams

Key: TypeAlias = tuple[str, str]
"""A route's `after`, and a column's name."""
Kind: TypeAlias = tuple[DType, tuple[int, ...], Axis | None]


class NullTypes:
    """Scalars count as one type, so that a column of them alone costs nothing for each stream."""

    def __init__(self, streams: Streams) -> None:
        self._streams = streams
        self._usual: dict[Key, Kind] = {}
        """The column's first type; or its last, for as long as all were scalars."""
        self._others: dict[Key, dict[int, Kind]] = {}
        """By stream id. Only columns that have had an array are in it."""

    def fill(
        self, key: Key, column: Column, axis: Axis | None, batch: Batch, ids: Array | None
    ) -> tuple[Column, Axis | None]:
        """The column with its nulls' type. Raises `BadField` if its rows must go apart."""
        values, others = column.values, self._others.get(key)
        if (others is None and values.ndim == 1) or column.length is not None:
            return column, axis
        if not (usual := self._usual.get(key)) or not (is_null := _nulls(column)).any():
            return column, axis
        kind, known, wanted = (values.dtype, values.shape[1:], axis), {}, set()
        for id, null in zip(self._ids(batch, ids), is_null.tolist(), strict=True):
            if not null:
                known[id] = kind
            wanted.add(known.get(id) or (others or {}).get(id, usual))
        if all(_are_alike(kind, other) for other in wanted):
            return column, axis
        if len(wanted) > 1:
            raise BadField(key[1], "of one shape", None)
        [(dtype, shape, axis)] = wanted
        return all_null(batch.rows, dtype, shape), axis

    def has_had(self, key: Key) -> bool:
        """Whether any row has had a value in this column."""
        return key in self._usual

    def scalar(self, key: Key, rows: int) -> Column:
        """For a field that no row has a value in."""
        dtype, shape, _ = self._usual.get(key, (None, (), None))
        return all_null(rows, np.dtype(np.float64) if shape or dtype is None else dtype, ())

    def note(
        self, key: Key, column: Column, axis: Axis | None, batch: Batch, ids: Array | None
    ) -> None:
        """Once the steps have taken it."""
        # A table's capacity may differ in each message, and is nothing to a null.
        shape = column.values.shape[1:] if column.length is None else (1,)
        kind = column.values.dtype, shape, axis
        if (usual := self._usual.get(key)) == kind and not self._others.get(key):
            return
        if (is_null := _nulls(column)).all():
            return
        if usual is None or not (kind[1] or key in self._others):
            self.adopt(key, kind, ())
            return
        others = self._others.setdefault(key, {})
        for id in {*np.compress(~is_null, self._ids(batch, ids)).tolist()} - {-1}:
            if _are_alike(kind, usual):
                others.pop(id, None)
            else:
                others[id] = kind

    def forget(self, ids: Array) -> None:
        for others in filter(None, list(self._others.values())):
            for id in ids.tolist():
                others.pop(id, None)

    def export(self) -> Iterator[tuple[Key, Kind, list[int]]]:
        """Each column's usual type, without streams, and then the others with theirs."""
        for key, usual in list(self._usual.items()):
            by_kind: dict[Kind, list[int]] = {}
            for id, kind in self._others.get(key, {}).copy().items():
                by_kind.setdefault(kind, []).append(id)
            yield from ((key, kind, ids) for kind, ids in [(usual, []), *by_kind.items()])

    def adopt(self, key: Key, kind: Kind, ids: Sequence[int]) -> None:
        if not ids:
            self._usual[key] = kind
        if ids or kind[1]:
            self._others.setdefault(key, {}).update(dict.fromkeys(ids, kind))

    def _ids(self, batch: Batch, ids: Array | None) -> list[int]:
        return list((self._streams.ids(batch.columns["stream"]) if ids is None else ids).tolist())


def all_null(rows: int, dtype: DType, shape: tuple[int, ...]) -> Column:
    values = np.broadcast_to(np.zeros((), dtype), (rows, *shape))
    return Column(values, np.zeros(rows, bool), np.zeros(rows, np.int32) if dtype.names else None)


def _nulls(column: Column) -> Array:
    """A lone NaN is how pandas writes a missing list."""
    values = column.values
    is_null = np.zeros(len(values), bool) if column.valid is None else column.valid == 0
    return is_null | np.isnan(values) if values.ndim == 1 and values.dtype.kind == "f" else is_null


def _are_alike(one: Kind, other: Kind) -> bool:
    return one == other or not (one[1] or other[1])
