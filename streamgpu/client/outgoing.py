"""What a publisher makes of its arguments: arrays to fill, and labels for every row."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from datetime import UTC, datetime
from numbers import Integral, Real
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import DTypeLike

from streamgpu.model.batch import Batch, Column, Row
from streamgpu.model.schema import TIME, Array
from streamgpu.model.times import from_datetime, to_nanoseconds

Stream: TypeAlias = str | int | None
Time: TypeAlias = datetime | np.datetime64 | float | int | None
Shape: TypeAlias = int | Sequence[int]
Types: TypeAlias = Mapping[str, DTypeLike]
Arrays: TypeAlias = dict[str, Array]


def model_frame(shape: Shape, dtype: DTypeLike) -> Arrays:
    """It checks the shape and type, and takes no memory."""
    model = np.broadcast_to(np.empty((), dtype), shape)
    if model.dtype.kind not in "biufc":
        raise TypeError(f"a frame must be an array of numbers, not of {model.dtype}")
    return {"data": model}


def model_columns(rows: int, dtypes: Types) -> Arrays:
    items = {name: np.empty((), dtype) for name, dtype in dtypes.items()}
    for name, item in items.items():
        if item.dtype.kind not in "biufc" and item.dtype != TIME:
            raise TypeError(f"column {name!r} must be of numbers or {TIME}, not of {item.dtype}")
    return {name: np.broadcast_to(item, (rows, *item.shape)) for name, item in items.items()}


@contextmanager
def lending(arrays: Arrays) -> Iterator[None]:
    """After this their memory may be another message's."""
    try:
        yield
    finally:
        for array in arrays.values():
            array.flags.writeable = False


def label(batch: Batch, stream: Stream, time: Time, metadata: Row) -> None:
    """Give every row the same stream, time and metadata."""
    if stream is not None:
        metadata = {"stream": stream, **metadata}
    labels = {name: Column.constant(value, batch.rows) for name, value in metadata.items()}
    if time is not None:
        labels["time"] = Column(np.full(batch.rows, _nanoseconds(time), np.int64).view(TIME))
    if twice := labels.keys() & batch.columns.keys():
        raise ValueError(f"{min(twice)!r} is given both in the data and as an argument")
    batch.columns.update(labels)


def _nanoseconds(time: Any) -> int:
    if isinstance(time, datetime):
        nanoseconds = from_datetime(time.astimezone(UTC))
    elif isinstance(time, np.datetime64):
        nanoseconds = int(time.astype(TIME).astype(np.int64))
    elif isinstance(time, Integral):
        nanoseconds = int(time)
    elif isinstance(time, Real):
        nanoseconds = to_nanoseconds(float(time), 10**9)
    else:
        raise TypeError(f"time must be a datetime, float seconds or int nanoseconds, not {time!r}")
    if abs(nanoseconds) >= 1 << 63:
        raise ValueError(f"the time {time!r} is not between the years 1678 and 2262")
    return nanoseconds
