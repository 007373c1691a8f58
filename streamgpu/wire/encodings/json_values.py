"""JSON text: read as leniently as Python writes it, and written strictly.

orjson does the work. It is imported on first use, so that a client of `native` never loads it.
"""

import json
from base64 import b64encode
from typing import Any

import msgpack

from streamgpu.model.errors import Rejected
from streamgpu.model.message import MessageLimits
from streamgpu.wire.encodings import plain
from streamgpu.wire.limits import check_nesting, too_deep
from streamgpu.wire.parts import Part, to_name


def load(text: Part, limits: MessageLimits) -> Any:
    import orjson

    try:
        value = orjson.loads(text)
    except ValueError:
        value = _load_leniently(text, limits)
    if len(text) > 2 * limits.nesting:  # each level takes two brackets
        check_nesting(value, limits)
    return value


def _load_leniently(text: Part, limits: MessageLimits) -> Any:
    """Also takes NaN, Infinity, lone surrogates, a byte order mark, and a C string's last NUL."""
    try:
        return json.loads(str(text, "utf-8-sig").removesuffix("\0"))
    except RecursionError:
        raise too_deep(limits) from None
    except ValueError as error:
        raise Rejected("undecodable", f"invalid JSON: {error}") from None


def dump(value: Any) -> bytes:
    """Never fails. NaN and the infinities become null."""
    import orjson

    try:
        return orjson.dumps(value, _stand_in, orjson.OPT_SERIALIZE_NUMPY)
    except TypeError:
        return orjson.dumps(plain.rebuild(value, to_name, _leaf))


def dump_each(values: list[Any]) -> list[bytes]:
    import orjson

    try:
        return [orjson.dumps(value, _stand_in, orjson.OPT_SERIALIZE_NUMPY) for value in values]
    except TypeError:
        return list(map(dump, values))


def _stand_in(value: Any) -> Any:
    if isinstance(value, bytes | bytearray | memoryview):
        return b64encode(bytes(value)).decode()
    if isinstance(value, msgpack.Timestamp):
        return value.to_unix()
    if isinstance(value, msgpack.ExtType):
        return {"code": value.code, "data": value.data}
    return plain.stand_in(value)


def _leaf(value: Any) -> Any:
    import orjson

    if value is None or type(value) in (bool, float):
        return value
    if isinstance(value, int):
        return orjson.Fragment(str(int(value)))  # orjson itself stops at 64 bits
    if isinstance(value, str):
        return to_name(value)
    value = _stand_in(value)
    return value if isinstance(value, dict | list) else _leaf(value)
