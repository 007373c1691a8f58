"""Messages from Python's own values, for callers and generators."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from streamgpu.model.batch import Batch, Column
from streamgpu.model.errors import Rejected
from streamgpu.model.message import Message, MessageLimits
from streamgpu.wire.limits import check_pixels, check_rows

_EXPECTED = "an array, a dict (one record) or a list of dicts"


def to_message(data: Any, metadata: Mapping[str, Any], limits: MessageLimits) -> Message:
    """Arrays stay the caller's, but for those inside records. `metadata` goes on every row."""
    if isinstance(data, Mapping):
        data = [data]
    if isinstance(data, list | tuple):
        if not all(isinstance(record, Mapping) for record in data):
            raise Rejected("undecodable", f"expected {_EXPECTED}, got a list of other things")
        check_rows(len(data), limits)
        records = [
            {str(k): _plain(v) for k, v in {**metadata, **record}.items()} for record in data
        ]
        return Message(Batch.from_records(records), records=True)
    if not hasattr(data, "__array__") and not hasattr(data, "__array_interface__"):
        raise Rejected("undecodable", f"expected {_EXPECTED}, got {type(data).__name__}")
    array = np.asarray(data)
    if array.dtype.kind not in "biufc" or array.dtype.char in "gG":
        raise Rejected(
            "dtype", f"the dtype {array.dtype} is not supported; give an array of numbers"
        )
    if array.ndim == 2 or (array.ndim == 3 and array.shape[2] <= 4):
        check_pixels(array.shape[0], array.shape[1], limits)
    columns = {name: Column.host([_plain(value)]) for name, value in metadata.items()}
    return Message(
        Batch(1, {**columns, "data": Column(array[None] if array.ndim else array[None].copy())})
    )


def _plain(value: Any) -> Any:
    if isinstance(value, np.ndarray | list | dict):
        return value.copy()
    return value.item() if isinstance(value, np.number | np.bool_ | np.str_) else value
