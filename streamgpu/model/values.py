"""Messages from Python's own arrays and dicts. Arrays stay the caller's."""

from collections.abc import Mapping, Sequence
from typing import Any, TypeAlias

import numpy as np

from streamgpu.model.batch import Batch, Column
from streamgpu.model.message import Message
from streamgpu.model.schema import TIME, Array

Data: TypeAlias = Array | Mapping[str, Any] | Sequence[Mapping[str, Any]]
Columns: TypeAlias = Mapping[str, Array | Sequence[Any]]


def from_data(data: Data) -> Message:
    if isinstance(data, np.ndarray):
        if data.dtype.kind not in "biufc":
            raise TypeError(f"a frame must be an array of numbers, not of {data.dtype}")
        return Message(Batch(1, {"data": _column("data", data[None])}))
    records = [data] if isinstance(data, Mapping) else data
    if not isinstance(records, list | tuple) or not all(isinstance(r, Mapping) for r in records):
        kind = type(data).__name__
        raise TypeError(f"expected a NumPy array, a dict or a list of dicts, not this {kind}")
    rows = [{str(name): value for name, value in record.items()} for record in records]
    return Message(Batch.from_records(rows), records=True)


def from_columns(mapping: Columns) -> Message:
    columns = {str(name): _column(name, values) for name, values in mapping.items()}
    lengths = {name: len(column.values) for name, column in columns.items()}
    if len(set(lengths.values())) > 1:
        raise ValueError(f"columns must be of equal length, got {lengths}")
    are_frames = "data" in columns and columns["data"].is_array
    return Message(Batch(max(lengths.values(), default=0), columns), records=not are_frames)


def _column(name: str, values: Any) -> Column:
    if isinstance(values, list | tuple | range):
        return Column.host(values)
    array = np.asarray(values)
    if array.ndim == 0 or array.dtype.kind not in "biufcMOUST":
        raise TypeError(f"column {name!r} must be a list, or an array of numbers, times or text")
    if array.dtype.kind in "OUST":
        return Column.host(values.tolist() if isinstance(values, np.ndarray) else array.tolist())
    column = Column(array.astype(TIME) if array.dtype.kind == "M" else array)
    if array.dtype.kind == "M" and (array.astype("M8[Y]") != column.values.astype("M8[Y]")).any(
        where=~np.isnat(array)
    ):
        raise ValueError(f"column {name!r} has a time that isn't between the years 1678 and 2262")
    if isinstance(mask := getattr(values, "mask", None), np.ndarray):
        column.valid = np.asarray(~mask.all(axis=tuple(range(1, mask.ndim))))
    return column
