"""Rows as plain values, in the shape that the format `json` gives them."""

from base64 import b64encode
from collections.abc import Callable, Mapping
from typing import Any

import msgpack
import numpy as np
import orjson

from streamgpu import Rejected, Time

Row = dict[str, Any]


def to_json(row: Row) -> bytes:
    times = (name for name, cell in row.items() if type(cell) is Time or name == "time")
    try:
        return dump(row | {name: row[name] / 1_000_000_000 for name in times})
    except (TypeError, RecursionError) as error:
        raise Rejected("format", f"it can't be written as JSON: {error}") from None


def dump(value: Any) -> bytes:
    try:
        return orjson.dumps(value, _json_stand_in, orjson.OPT_SERIALIZE_NUMPY)
    except TypeError:
        return orjson.dumps(rebuilt(value, _json_leaf))


def rebuilt(value: Any, leaf: Callable[[Any], Any]) -> Any:
    """With only text as keys, and all text valid: the slow way, for what an encoder refused."""
    if isinstance(value, dict):
        return {_text(key): rebuilt(item, leaf) for key, item in value.items()}
    if isinstance(value, list):
        return [rebuilt(item, leaf) for item in value]
    if isinstance(value, str):
        return _text(value)
    return value if (plainer := leaf(value)) is value else rebuilt(plainer, leaf)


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
    if isinstance(value, msgpack.ExtType):
        return {"code": value.code, "data": value.data}
    if isinstance(value, Mapping):
        return dict(value)
    return list(value) if isinstance(value, tuple | set | frozenset) else str(value)


def _json_stand_in(value: Any) -> Any:
    return b64encode(value).decode() if isinstance(value, bytes) else stand_in(value)


def _json_leaf(value: Any) -> Any:
    if value is None or type(value) in (bool, float, orjson.Fragment):
        return value
    # orjson itself stops at 64 bits.
    return orjson.Fragment(str(value)) if type(value) is int else _json_stand_in(value)


def _text(value: Any) -> str:
    raw = value if isinstance(value, bytes) else str(value).encode(errors="backslashreplace")
    return raw.decode(errors="backslashreplace")
