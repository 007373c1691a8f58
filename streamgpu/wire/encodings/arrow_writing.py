"""A batch as an Arrow IPC stream."""

from contextlib import suppress
from typing import Any

import numpy as np
import pyarrow as pa

from streamgpu.model.batch import Batch, Column
from streamgpu.model.message import MessageLimits
from streamgpu.model.schema import Array
from streamgpu.wire.encodings import json_values
from streamgpu.wire.limits import check_nesting
from streamgpu.wire.parts import to_name


def write(batch: Batch) -> memoryview:
    table = pa.table({to_name(name): _array(column) for name, column in batch.columns.items()})
    sink = pa.BufferOutputStream()
    with pa.ipc.new_stream(sink, table.schema) as writer:
        writer.write_table(table)
    return memoryview(sink.getvalue()).cast("B")


def _array(column: Column) -> Any:
    if column.is_host:
        return _host(column.cells())
    nulls = None if column.valid is None else column.valid == 0
    if column.length is None:
        return _tensor(column.values, nulls)
    length = column.length if nulls is None else np.where(nulls, 0, column.length)
    items = column.values[np.arange(column.values.shape[1]) < length[:, None]]
    names = items.dtype.names or ()
    maps = pa.StructArray.from_arrays([_tensor(items[name], None) for name in names], names)
    offsets = np.concatenate([[0], np.cumsum(length)]).astype(np.int32)
    return pa.ListArray.from_arrays(offsets, maps, mask=None if nulls is None else pa.array(nulls))


def _tensor(values: Array, nulls: Array | None) -> Any:
    values = values.astype(values.dtype.newbyteorder("="), copy=False)
    if values.dtype.kind == "c":
        values = np.stack([values.real, values.imag], axis=-1)
    if values.ndim == 1:
        array = pa.array(values, mask=nulls)
        return array.cast(pa.timestamp("ns", "UTC")) if values.dtype.kind == "M" else array
    rows, size, *inner = values.shape
    items = _tensor(values.reshape(rows * size, *inner), None)
    validity = None if nulls is None else pa.array(~nulls).buffers()[1]
    return pa.Array.from_buffers(pa.list_(items.type, size), rows, [validity], children=[items])


def _host(cells: list[Any]) -> Any:
    """An Arrow column has one type. Values that have none in common go as JSON text."""
    kinds = set(map(type, cells))
    if np.ndarray in kinds:
        cells = [cell.tolist() if type(cell) is np.ndarray else cell for cell in cells]
    if bool not in kinds or kinds.isdisjoint((int, float)):  # or true would become 1.0
        for kind in None, *[pa.uint64()] * (kinds <= {int, type(None)}):
            with suppress(pa.ArrowException, OverflowError, TypeError, ValueError):
                check_nesting(cells, MessageLimits())  # Arrow's own limit isn't far above
                return pa.array(cells, kind)
    return pa.array([None if cell is None else _text(cell) for cell in cells], pa.string())


def _text(cell: Any) -> str:
    return to_name(cell) if type(cell) is str else json_values.dump(cell).decode()
