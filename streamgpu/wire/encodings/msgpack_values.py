"""msgpack values, with arrays in them as the msgpack-numpy package writes them.

That package's own decoder unpickles object arrays, so it is never used.
"""

import re
from collections.abc import Callable
from datetime import UTC, datetime
from functools import partial
from typing import Any

import msgpack
import numpy as np

from streamgpu.model.errors import Rejected
from streamgpu.model.message import MessageLimits
from streamgpu.wire import arrays, structured
from streamgpu.wire.encodings import plain
from streamgpu.wire.limits import Allowance, check_nesting, too_deep
from streamgpu.wire.parts import Part, to_name

_ARRAY_KEY = re.compile(rb"nd[\xc2\xc3]")
_SHORT_LIST = 4096
_PACKABLE = (type(None), int, float, str, bytes, list, dict)


def load(body: Part, limits: MessageLimits) -> Any:
    value = load_any_depth(body, limits, str_keys=True)
    if len(body) > limits.nesting:
        check_nesting(value, limits)
    return value


def load_any_depth(body: Part, limits: MessageLimits, *, str_keys: bool) -> Any:
    """`str_keys` lets a map with text keys be an array too, as old senders write them."""
    # The hook is a Python call for every map, so it is left out where it would find nothing.
    hook = partial(_array_or_map, Allowance(limits), str_keys) if may_hold_arrays(body) else None
    try:
        return _unpack(body, hook)
    except Rejected:
        raise
    except msgpack.StackError:
        raise too_deep(limits) from None
    except msgpack.ExtraData:
        raise Rejected("undecodable", "invalid msgpack: more bytes follow the value") from None
    except (ValueError, TypeError, msgpack.UnpackException) as error:
        cause = str(error) or "it is cut short or damaged"
        raise Rejected("undecodable", f"invalid msgpack: {cause}") from None


def may_hold_arrays(body: Part) -> bool:
    return _ARRAY_KEY.search(body) is not None


def _unpack(body: Part, hook: Callable[[dict[Any, Any]], Any] | None, longest: int = 0) -> Any:
    try:
        return msgpack.unpackb(
            body,
            object_hook=hook,
            strict_map_key=False,
            unicode_errors="surrogateescape",  # old senders put binary data in strings
            max_array_len=longest or _SHORT_LIST,
        )
    except ValueError as error:
        if longest or "max_array_len" not in str(error):
            raise
    # msgpack allocates a list at its claimed length, so first see that the items are really there.
    scanner = msgpack.Unpacker(max_buffer_size=len(body))
    scanner.feed(body)
    scanner.skip()
    return _unpack(body, hook, len(body))


def _array_or_map(allowance: Allowance, str_keys: bool, fields: dict[Any, Any]) -> Any:
    if b"nd" not in fields and not (str_keys and "nd" in fields):
        return fields
    named = {to_name(key): value for key, value in fields.items()}
    data, spelling = named.get("data"), named.get("type")
    if type(named["nd"]) is not bool or spelling is None or not isinstance(data, bytes | str):
        return fields
    if named.get("kind") in (b"O", "O"):
        raise Rejected(
            "pickle",
            "a msgpack-numpy object array is a pickle, which can run code and so is never opened; "
            "send an array of numbers, or a list (array.tolist())",
        )
    if isinstance(data, str):
        data = data.encode("utf-8", "surrogateescape")
    shape = arrays.parse_shape(named.get("shape")) if named["nd"] else ()
    array = arrays.view(data, structured.parse(spelling), shape)
    arrays.check_image_size(shape, allowance.limits)
    allowance.take_if_empty(shape)
    structured.check_text(array)
    return array if named["nd"] or array.dtype.names else array.item()


def dump(value: Any, *, keep_arrays: bool = False) -> bytes:
    """Never fails. Arrays become nested lists, or with `keep_arrays` msgpack-numpy maps."""
    default = _array_or_stand_in if keep_arrays else _stand_in
    packer = msgpack.Packer(default=default, unicode_errors="backslashreplace")
    try:
        return packer.pack(value)  # type: ignore[no-any-return]
    except (ValueError, TypeError, OverflowError):
        return packer.pack(plain.rebuild(value, _same, _same))  # type: ignore[no-any-return]


def dump_each(values: list[Any]) -> list[bytes]:
    packer = msgpack.Packer(default=_stand_in)  # an error handler would slow every string
    try:
        return list(map(packer.pack, values))
    except (ValueError, TypeError, OverflowError):
        return list(map(dump, values))


def _same(value: Any) -> Any:
    return value


def _stand_in(value: Any) -> Any:
    if isinstance(value, datetime):
        return msgpack.Timestamp.from_datetime(value.astimezone(UTC))
    value = plain.stand_in(value)
    # msgpack asks only once for each value, and a NumPy scalar may give a complex or a datetime.
    return value if isinstance(value, _PACKABLE) else _stand_in(value)


def _array_or_stand_in(value: Any) -> Any:
    if not isinstance(value, np.ndarray) or not arrays.dtype_name(value.dtype):
        return _stand_in(value)
    return {
        b"nd": True,
        b"type": value.dtype.str,
        b"kind": b"",
        b"shape": value.shape,
        b"data": arrays.raw(value),
    }
