"""Messages from Python's own arrays and dicts. Arrays of numbers stay the caller's."""

from collections.abc import Mapping, Sequence
from itertools import chain
from typing import Any, TypeAlias

import numpy as np

from streamgpu.model.batch import Batch, Column
from streamgpu.model.message import Message
from streamgpu.model.schema import TIME, Array

Data: TypeAlias = Array | Mapping[str, Any] | Sequence[Mapping[str, Any]]
Columns: TypeAlias = Mapping[str, Array | Sequence[Any]]


def from_data(data: Data) -> Message:
    if isinstance(data, np.ndarray | np.void) and data.dtype.names:
        return Message(from_columns(_fields(data)).batch, records=True)
    if isinstance(data, np.ndarray):
        if data.dtype.kind not in "biufc":
            raise TypeError(f"a frame must be an array of numbers, not of {data.dtype}")
        return Message(Batch(1, {"data": _column("data", data[None])}))
    records = [data] if isinstance(data, Mapping) else data
    if not isinstance(records, list | tuple) or not all(isinstance(r, Mapping) for r in records):
        kind = type(data).__name__
        raise TypeError(f"expected a NumPy array, a dict or a list of dicts, not this {kind}")
    are_plain = set(map(type, records)) <= {dict} and set(map(type, chain(*records))) <= {str}
    rows = records if are_plain else [{str(k): v for k, v in each.items()} for each in records]
    return Message(Batch.from_records(rows), records=True)


def from_columns(mapping: Columns) -> Message:
    columns = {str(name): _column(name, values) for name, values in mapping.items()}
    lengths = {name: len(column.values) for name, column in columns.items()}
    if len(set(lengths.values())) > 1:
        raise ValueError(f"columns must be of equal length, got {lengths}")
    are_frames = "data" in columns and columns["data"].is_array
    return Message(Batch(max(lengths.values(), default=0), columns), records=not are_frames)


def _fields(records: Any) -> dict[str, Array]:
    """Each in one piece, as steps and sockets take them."""
    if records.ndim > 1:
        raise TypeError(f"an array of records must have one dimension, not {records.ndim}")
    records = np.atleast_1d(records)
    return {name: records[name].copy() for name in records.dtype.names}


def _column(name: str, values: Any) -> Column:
    if isinstance(values, list | tuple | range):
        return Column.host(values)
    if isinstance(values, np.ma.MaskedArray) and not values.dtype.names:
        column, mask = _column(name, values.data), np.ma.getmaskarray(values)
        valid = np.asarray(~mask.all(axis=tuple(range(1, mask.ndim))))
        if column.is_host:
            return Column.host(Column(column.values, valid).cells())
        return Column(column.values, valid if column.valid is None else valid & column.valid)
    array: Array = _from_pandas(values) if hasattr(values, "isna") else np.asarray(values)
    if isinstance(array, np.ma.MaskedArray):
        return _column(name, array)
    if array.ndim == 1 and array.dtype.names:
        return Column.host(from_data(array).batch.to_rows())
    if array.ndim == 0 or array.dtype.kind not in "biufcMmOUST":
        raise TypeError(f"column {name!r} must be a list, or an array of numbers, times or text")
    if array.dtype.kind == "S":  # the text of C, and of most structured arrays
        return Column.host(np.strings.decode(array, "utf-8", "backslashreplace").tolist())
    if array.dtype.kind in "OUT":
        return Column.host(array.tolist())
    if array.dtype.kind == "m":
        return Column(array / np.timedelta64(1, "s"))
    if array.dtype.kind != "M" or array.dtype == TIME:
        return Column(array)
    times = array.astype(TIME)
    if (array.astype("M8[Y]") != times.astype("M8[Y]")).any(where=~np.isnat(array)):
        raise ValueError(f"column {name!r} has a time that isn't between the years 1678 and 2262")
    return Column(times)


def _from_pandas(series: Any) -> Array:
    """NumPy alone would round integers that have nulls, and make objects of times with a zone."""
    if getattr(series.dtype, "tz", None):
        return np.asarray(series.to_numpy(f"M8[{series.dtype.unit}]"))
    if isinstance(series.dtype, np.dtype) and series.dtype.kind != "O":
        return np.asarray(series)
    if series.dtype.kind in "biuf":
        dtype = np.dtype(getattr(series.dtype, "numpy_dtype", np.float64))
        values = series.to_numpy(dtype, na_value=dtype.type(0))
        return np.ma.MaskedArray(values, np.asarray(series.isna()))
    return np.asarray(series.to_numpy(object, na_value=None))
