"""Columns and host values as the plain maps, lists and scalars that JSON and msgpack can hold."""

from collections.abc import Callable, Iterator, Mapping
from functools import lru_cache
from typing import Any

import numpy as np

from streamgpu.model.batch import Batch, Column, Row, zip_rows
from streamgpu.model.schema import Array, DType

_MAX_DEPTH = 200  # the encoders give up at 255
_PIECE = 512


def rows(batch: Batch, *, seconds: bool) -> list[Row]:
    """A map for each row. Arrays stay arrays; times are float seconds, or else nanoseconds."""
    if batch.rows == 1:
        return [{name: _cells(column, seconds)[0] for name, column in batch.columns.items()}]
    return zip_rows(batch.rows, {name: _cells(c, seconds) for name, c in batch.columns.items()})


def in_pieces(batch: Batch, *, seconds: bool) -> Iterator[list[Row]]:
    """The same, some at a time: a socket may take only a few, and maps take far more memory."""
    if batch.rows <= _PIECE:
        yield rows(batch, seconds=seconds)
        return
    for start in range(0, batch.rows, _PIECE):
        yield rows(batch.take(slice(start, start + _PIECE)), seconds=seconds)


def _cells(column: Column, seconds: bool) -> list[Any]:
    values = column.values
    if column.length is not None:
        return [None if table is None else _maps(table, seconds) for table in column.cells()]
    if values.dtype.kind == "M":
        if values.ndim > 1:
            column = Column(values.view(np.int64), column.valid)
        if seconds:
            return [None if time is None else time / 1_000_000_000 for time in column.cells()]
    if column.valid is not None:
        return column.cells()
    if values.ndim == 1:
        return values.tolist()  # type: ignore[no-any-return]
    # Iterating over an array ends in an exception, which is slow beside one row's work.
    return [values[row] for row in range(len(values))]


def _maps(table: Array, seconds: bool) -> list[Row]:
    if _is_flat(table.dtype):
        names = table.dtype.names or ()
        return [dict(zip(names, item, strict=True)) for item in table.tolist()]
    fields = {name: Column(table[name]) for name in table.dtype.names or ()}
    return rows(Batch(len(table), fields), seconds=seconds)


@lru_cache(maxsize=256)
def _is_flat(item: DType) -> bool:
    """Whether its fields are single numbers."""
    return all(item[name].kind in "biufc" for name in item.names or ())


def stand_in(value: Any) -> Any:
    """The nearest plain thing to a value that neither JSON nor msgpack has a type for."""
    if isinstance(value, np.ndarray | np.generic):
        if value.dtype.names and value.ndim == 1:
            return _maps(np.asarray(value), seconds=False)
        if value.dtype.char in "gG":  # tolist leaves long doubles as they are
            value = value.astype(complex if value.dtype.kind == "c" else float)
        return value.tolist()
    if isinstance(value, complex):
        return [value.real, value.imag]
    if isinstance(value, Mapping):
        return dict(value)
    if isinstance(value, tuple | set | frozenset):
        return list(value)
    return str(value)


def rebuild(
    value: Any, key: Callable[[Any], Any], leaf: Callable[[Any], Any], depth: int = 0
) -> Any:
    """A copy with each key and leaf converted: the slow way, for what an encoder has refused."""
    if depth > _MAX_DEPTH:
        return None
    if not isinstance(value, dict | list):
        value = leaf(value)
    if isinstance(value, dict):
        return {key(name): rebuild(item, key, leaf, depth + 1) for name, item in value.items()}
    if isinstance(value, list):
        return [rebuild(item, key, leaf, depth + 1) for item in value]
    return value
