"""The caller's arrays and dicts as messages, and messages as rows that are the caller's to keep."""

from collections.abc import Mapping, Sequence
from datetime import UTC, datetime, timedelta
from numbers import Integral, Real
from typing import Any, TypeAlias

import numpy as np

from streamgpu.model.batch import Batch, Column, Row
from streamgpu.model.message import Message
from streamgpu.model.schema import TIME, Array

Data: TypeAlias = Array | Mapping[str, Any] | Sequence[Mapping[str, Any]]
Columns: TypeAlias = Mapping[str, Array | Sequence[Any]]
Time: TypeAlias = datetime | np.datetime64 | float | int

_EPOCH = datetime(1970, 1, 1, tzinfo=UTC)
_MAY_HOLD_ARRAYS = frozenset({np.ndarray, list, dict})


def from_data(data: Data) -> Message:
    if isinstance(data, np.ndarray):
        if data.dtype.kind not in "biufc":
            raise TypeError(f"a frame must be an array of numbers, not of {data.dtype}")
        return Message(Batch(1, {"data": _column("data", data[None])}))
    records = [data] if isinstance(data, Mapping) else data
    if not isinstance(records, list | tuple) or not all(isinstance(r, Mapping) for r in records):
        kind = type(data).__name__
        raise TypeError(f"send takes a NumPy array, a dict or a list of dicts, not this {kind}")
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
    if isinstance(mask := getattr(values, "mask", None), np.ndarray):
        column.valid = np.asarray(~mask.all(axis=tuple(range(1, mask.ndim))))
    return column


def label(batch: Batch, stream: str | int | None, time: Time | None, metadata: Row) -> None:
    """Give every row the same stream, time and metadata."""
    if stream is not None:
        metadata = {"stream": stream, **metadata}
    labels = {name: Column.host([value] * batch.rows) for name, value in metadata.items()}
    if time is not None:
        labels["time"] = Column(np.full(batch.rows, _nanoseconds(time), np.int64).view(TIME))
    if twice := labels.keys() & batch.columns.keys():
        raise ValueError(f"{min(twice)!r} is given both in the data and as an argument")
    batch.columns.update(labels)


def _nanoseconds(time: Any) -> int:
    if isinstance(time, datetime):
        nanoseconds = (time.astimezone(UTC) - _EPOCH) // timedelta(microseconds=1) * 1000
    elif isinstance(time, np.datetime64):
        nanoseconds = int(time.astype(TIME).astype(np.int64))
    elif isinstance(time, Integral):
        nanoseconds = int(time)
    elif isinstance(time, Real):
        # Multiplying the whole float by 1e9 would round it to 256 ns.
        seconds, fraction = divmod(float(time), 1)
        nanoseconds = int(seconds) * 10**9 + round(fraction * 1e9)
    else:
        raise TypeError(f"time must be a datetime, float seconds or int nanoseconds, not {time!r}")
    if abs(nanoseconds) >= 1 << 63:
        raise ValueError(f"the time {time!r} is not between the years 1678 and 2262")
    return nanoseconds


def to_rows(message: Message) -> list[Row]:
    rows = message.batch.to_rows()
    for row in rows:
        for name, value in row.items():
            if type(value) in _MAY_HOLD_ARRAYS:
                row[name] = _owned(value)
        if row.get("stream") is None and message.source is not None:
            row["stream"] = message.source
    return rows


def _owned(value: Any) -> Any:
    if type(value) is np.ndarray:
        return np.array(value, value.dtype.newbyteorder("="), order="C")
    if type(value) is list and not _MAY_HOLD_ARRAYS.isdisjoint(map(type, value)):
        return [_owned(item) for item in value]
    if type(value) is dict and not _MAY_HOLD_ARRAYS.isdisjoint(map(type, value.values())):
        return {key: _owned(item) for key, item in value.items()}
    return value
