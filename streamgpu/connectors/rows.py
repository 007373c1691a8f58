"""Rows as plain values, in the shape that the format `json` gives them."""

from base64 import b64encode
from typing import Any

import msgpack
import numpy as np
import orjson

from streamgpu import Rejected

Row = dict[str, Any]


def to_json(row: Row) -> bytes:
    options = orjson.OPT_SERIALIZE_NUMPY | orjson.OPT_NON_STR_KEYS
    try:
        return orjson.dumps(row | {"time": row["time"] / 1_000_000_000}, json_stand_in, options)
    except TypeError as error:
        raise Rejected("format", f"it can't be written as JSON: {error}") from None


def json_stand_in(value: Any) -> Any:
    return b64encode(value).decode() if isinstance(value, bytes) else stand_in(value)


def stand_in(value: Any) -> Any:
    """The nearest plain thing. A table is a list of maps."""
    if isinstance(value, np.ndarray) and (names := value.dtype.names):
        return [dict(zip(names, item, strict=True)) for item in value.tolist()]
    if isinstance(value, np.ndarray | np.generic):
        return value.tolist()
    if isinstance(value, complex):
        return [value.real, value.imag]
    if isinstance(value, msgpack.Timestamp):
        return value.to_unix()
    return str(value)
