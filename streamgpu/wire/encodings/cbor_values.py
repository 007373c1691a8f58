"""CBOR (RFC 8949). Unlike cbor2, this leaves byte strings where they lie, as they are frames."""

import struct
from typing import Any, NamedTuple

from streamgpu.model.errors import Rejected
from streamgpu.model.message import MessageLimits
from streamgpu.wire.limits import BYTES_PER_VALUE, Allowance, too_deep
from streamgpu.wire.parts import Part, to_name

_UNSIGNED, _NEGATIVE, _BYTES, _TEXT, _ARRAY, _MAP, _TAG = range(7)
_UNTIL_BREAK, _BREAK = 31, 0xFF
_WHOLE = {24 + i: struct.Struct(f">{code}") for i, code in enumerate("BHIQ")}
_FLOATS = {0xF9 + i: struct.Struct(f">{code}") for i, code in enumerate("efd")}
_CONSTANTS = {20: False, 21: True}
_SAYS_CBOR = 55799


class Tag(NamedTuple):
    number: int
    value: Any


def load(part: Part, limits: MessageLimits) -> Any:
    """Byte strings are views of the part, and keys are text."""
    reader = _Reader(memoryview(part), limits)
    try:
        [value], end = reader.values(0, 1, limits.nesting)
    except (IndexError, KeyError, struct.error):
        raise _damaged() from None
    if end > len(part):
        raise _damaged()
    if end < len(part):
        raise Rejected("undecodable", f"{len(part) - end} bytes follow the message's CBOR")
    return value


def _damaged() -> Rejected:
    return Rejected("undecodable", "the CBOR is truncated or damaged")


class _Reader:
    """Each method gives what it has read from a place, and the place after that."""

    def __init__(self, part: memoryview, limits: MessageLimits) -> None:
        self._part, self._limits, self._allowance = part, limits, Allowance(limits)

    def values(self, at: int, count: int, levels: int) -> tuple[list[Any], int]:
        part, values = self._part, []
        value: Any
        if levels < 0:
            raise too_deep(self._limits)
        if at + count > len(part):
            raise _damaged()
        self._allowance.take(count * BYTES_PER_VALUE, "the message's CBOR values")
        for _ in range(count):
            opening, at = part[at], at + 1
            kind, value = opening >> 5, opening & 31
            if value == _UNTIL_BREAK:
                value, at = self._until_break(at, kind, levels)
                values.append(value)
                continue
            if value >= 24:
                layout = _FLOATS.get(opening) or _WHOLE[value]
                [value], at = layout.unpack_from(part, at), at + layout.size
            if kind == _TEXT:
                value = str(part[at : (at := at + value)], "utf-8", "backslashreplace")
            elif kind == _UNSIGNED:
                pass
            elif kind == _ARRAY:
                value, at = self.values(at, value, levels - 1)
            elif kind == _TAG:
                [inner], at = self.values(at, 1, levels - 1)
                value = inner if value == _SAYS_CBOR else Tag(value, inner)
            elif kind == _MAP:
                items, at = self.values(at, 2 * value, levels - 1)
                value = _to_map(items)
            elif kind == _BYTES:
                value = part[at : (at := at + value)]
            elif kind == _NEGATIVE:
                value = -1 - value
            elif opening not in _FLOATS:
                value = _CONSTANTS.get(value)
            values.append(value)
        return values, at

    def _until_break(self, at: int, kind: int, levels: int) -> tuple[Any, int]:
        items: list[Any] = []
        while self._part[at] != _BREAK:
            item, at = self.values(at, 1, levels - 1)
            items += item
        if kind == _ARRAY:
            return items, at + 1
        if kind == _MAP and len(items) % 2 == 0:
            return _to_map(items), at + 1
        if kind == _BYTES and all(type(item) is memoryview for item in items):
            return memoryview(b"".join(items)), at + 1
        if kind == _TEXT and all(type(item) is str for item in items):
            return "".join(items), at + 1
        raise _damaged()


def _to_map(items: list[Any]) -> dict[str, Any]:
    keys = [key if type(key) is str else to_name(key) for key in items[::2]]
    return dict(zip(keys, items[1::2], strict=True))
