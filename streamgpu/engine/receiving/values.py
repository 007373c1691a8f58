"""What a Python caller or generator gives, held to the same limits as what sockets bring."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np

from streamgpu.model.batch import Column
from streamgpu.model.errors import Rejected
from streamgpu.model.message import Message, MessageLimits
from streamgpu.model.values import Columns, from_columns, from_data
from streamgpu.wire.arrays import check_image_size
from streamgpu.wire.limits import BYTES_PER_VALUE, check_rows, too_deep

_NUMBERS = frozenset({int, float, bool, type(None)})
_UNCHANGING = _NUMBERS | {str, bytes}


@dataclass(frozen=True)
class AsColumns:
    """Tells a map of columns from a record."""

    columns: Columns


def to_message(data: Any, metadata: Mapping[str, Any], limits: MessageLimits) -> Message:
    """`metadata` goes on every row that has no such column of its own."""
    try:
        if isinstance(data, AsColumns):
            message = from_columns(data.columns)
        elif hasattr(data, "columns"):  # a DataFrame, which would pass for an image
            message = from_columns({name: data[name] for name in data.columns})
        else:
            message = from_data(_as_array(data) if hasattr(data, "__array__") else data)
    except (TypeError, ValueError) as error:
        raise Rejected("undecodable", str(error)) from None
    rows, columns = message.batch.rows, message.batch.columns
    check_rows(rows, limits)
    for name, value in metadata.items():
        columns.setdefault(name, Column.constant(value, rows))
    weight = 0
    for name, column in columns.items():
        if column.is_host:
            if (kinds := column.kinds()) <= _NUMBERS:
                continue
            try:
                if not kinds <= _UNCHANGING:
                    columns[name] = Column.host([_own(cell) for cell in column.values.tolist()])
                weight += _weight(column.values.tolist())
            except RecursionError:
                raise too_deep(limits) from None
        elif column.values.dtype.char in "gG":
            raise Rejected("dtype", f"{name} is {column.values.dtype}; convert it to float64")
        else:
            check_image_size(column.values.shape[1:], limits)
    if weight:  # by which its rows count against `limits.memory`
        message.wire_bytes = weight + sum(column.values.nbytes for column in columns.values())
    return message


def _weight(cells: list[Any]) -> int:
    """Roughly the bytes of the text, arrays and nested values in them."""
    kinds = set(map(type, cells))
    if kinds <= _NUMBERS:
        return 0
    if kinds <= {str, bytes}:
        return sum(map(len, cells))
    weight = 0
    for cell in cells:
        if isinstance(cell, str | bytes):
            weight += len(cell)
        elif isinstance(cell, np.ndarray):
            weight += cell.nbytes
        elif isinstance(cell, list | dict):
            inner = [*cell, *cell.values()] if isinstance(cell, dict) else cell
            weight += len(inner) * BYTES_PER_VALUE // 2 + _weight(inner)
    return weight


def _as_array(data: Any) -> Any:
    """Only records can have nulls, and so keep a mask."""
    is_masked = isinstance(data, np.ma.MaskedArray) and data.dtype.names
    return data if is_masked else np.asarray(data)


def _is_nested(items: list[Any]) -> bool:
    return not {np.ndarray, list, dict}.isdisjoint(map(type, items))


def _own(cell: Any) -> Any:
    """A plain value that stays as it is, whatever the caller does with the original."""
    if isinstance(cell, np.ndarray):
        return cell.copy()
    if isinstance(cell, list):
        return [_own(item) for item in cell] if _is_nested(cell) else cell.copy()
    if isinstance(cell, dict):
        return {key: _own(item) for key, item in cell.items()}
    return cell.item() if isinstance(cell, np.number | np.bool_ | np.str_) else cell
