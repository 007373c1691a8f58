"""A received message as rows that the caller may keep."""

from typing import Any

import numpy as np

from streamgpu.model.batch import Row
from streamgpu.model.message import Message

_MAY_HOLD_ARRAYS = frozenset({np.ndarray, list, dict})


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
