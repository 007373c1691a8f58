"""Decodes a camera's waiting frames as one message, which costs little more than one frame does."""

from collections.abc import Sequence
from itertools import chain
from typing import Any

import msgpack

from streamgpu.model.message import Message, MessageLimits
from streamgpu.wire.encodings import msgpack_values
from streamgpu.wire.formats import native
from streamgpu.wire.incoming import Incoming
from streamgpu.wire.parts import Part

_OPENING = msgpack.packb(["streamgpu", native.VERSION, None])[:-1]
_PLAIN = {"name", "type", "shape"}


def join_native(
    limits: MessageLimits, source: bytes, headers: Sequence[bytes], payload: Part
) -> Message | None:
    """For native messages of one row and one buffer, whose buffers in order are `payload`.

    None unless they are valid, consecutive, and alike but for their values. Each can then be
    decoded by itself, and be blamed for its own faults.
    """
    size = len(payload) + len(source) + sum(map(len, headers))
    if size > limits.message_size or limits.parts < 3:
        return None
    try:
        incoming = Incoming([source, headers[0], payload], limits, "C")
        header = _merge(headers) if native.recognises(incoming) else None
        message = native.from_header(header, incoming) if header else None
    except (ValueError, TypeError, LookupError, AttributeError, OverflowError):
        return None
    if message:
        message.wire_bytes, message.is_joined = size, True
    return message


def _merge(parts: Sequence[bytes]) -> dict[str, Any] | None:
    if msgpack_values.may_hold_arrays(b"".join(parts)):
        return None
    first, rows, pack = b"", [], msgpack.Packer().pack
    for number, part in enumerate(parts):
        *_, header = whole = msgpack.unpackb(part)
        if type(header["index"]) is not int:
            return None
        header["index"] -= number
        rows.append(
            [each.pop("data" if "type" in each else "values") for each in header["columns"]]
        )
        packed = pack(whole)  # to Python, 1 equals both 1.0 and True
        if packed != (first := first or packed):
            return None
    if any(part[:12] != _OPENING for part in parts):
        return None
    if type(header["rows"]) is not int or header["rows"] != 1:
        return None
    for column, cells in zip(header["columns"], zip(*rows, strict=True), strict=True):
        if not column.keys() <= _PLAIN:
            return None
        kinds = set(map(type, cells))
        if kinds == {int} and not any(cells):
            column["data"] = 0
        elif kinds == {bytes} and len(set(map(len, cells))) == 1:
            column["data"] = b"".join(cells)
        elif kinds == {list} and set(map(len, cells)) == {1} and "type" not in column:
            column["values"] = list(chain(*cells))
        else:
            return None
    header["rows"] = len(parts)
    return header  # type: ignore[no-any-return]
