"""CBOR (RFC 8949). Unlike cbor2, this leaves byte strings where they lie, as they are frames."""

import struct
from typing import Any, NamedTuple

from streamgpu.model.errors import Rejected
from streamgpu.model.message import MessageLimits
from streamgpu.wire.limits import BYTES_PER_VALUE, Allowance, too_deep
from streamgpu.wire.parts import Part, to_name

_UNSIGNED, _NEGATIVE, _BYTES, _TEXT, _ARRAY, _MAP, _TAG, _SIMPLE = range(8)
_UNTIL_BREAK, _BREAK = 31, 0xFF
_WHOLE = {24 + i: struct.Struct(f">{code}") for i, code in enumerate("BHIQ")}
_FLOATS = {25 + i: struct.Struct(f">{code}") for i, code in enumerate("efd")}
_CONSTANTS = {20: False, 21: True}
_SAYS_CBOR = 55799


class Tag(NamedTuple):
    number: int
    value: Any


def load(part: Part, limits: MessageLimits) -> Any:
    """Byte strings are views of the part, and keys are text."""
    reader = _Reader(part, limits)
    try:
        value = reader.value(limits.nesting)
    except (IndexError, KeyError, struct.error):
        raise _damaged() from None
    if reader.at != len(part):
        raise Rejected("undecodable", f"{len(part) - reader.at} bytes follow the message's CBOR")
    return value


def _damaged() -> Rejected:
    return Rejected("undecodable", "the CBOR is truncated or damaged")


class _Reader:
    def __init__(self, part: Part, limits: MessageLimits) -> None:
        self._part, self._limits, self._allowance = memoryview(part), limits, Allowance(limits)
        self.at = 0

    def value(self, levels: int) -> Any:
        part, at = self._part, self.at + 1
        kind, number = divmod(part[at - 1], 32)
        if number == _UNTIL_BREAK:
            self.at = at
            return self._until_break(kind, levels)
        if number >= 24:
            is_float = kind == _SIMPLE and number in _FLOATS
            layout = (_FLOATS if is_float else _WHOLE)[number]
            [number], at = layout.unpack_from(part, at), at + layout.size
            if is_float:
                self.at = at
                return number
        if kind in (_TEXT, _BYTES):
            self.at = end = at + number
            if end > len(part):
                raise _damaged()
            return (
                part[at:end] if kind == _BYTES else str(part[at:end], "utf-8", "backslashreplace")
            )
        self.at = at
        if kind <= _NEGATIVE:
            return number if kind == _UNSIGNED else -1 - number
        if kind == _SIMPLE:
            return _CONSTANTS.get(number)
        if kind == _TAG:
            self._enter(1, levels)
            value = self.value(levels - 1)
            return value if number == _SAYS_CBOR else Tag(number, value)
        self._enter(count := number if kind == _ARRAY else 2 * number, levels)
        return _collected(kind, [self.value(levels - 1) for _ in range(count)])

    def _until_break(self, kind: int, levels: int) -> Any:
        items = []
        while self._part[self.at] != _BREAK:
            self._enter(1, levels)
            items.append(self.value(levels - 1))
        self.at += 1
        if kind == _ARRAY or (kind == _MAP and len(items) % 2 == 0):
            return _collected(kind, items)
        if kind == _BYTES and all(type(item) is memoryview for item in items):
            return memoryview(b"".join(items))
        if kind == _TEXT and all(type(item) is str for item in items):
            return "".join(items)
        raise _damaged()

    def _enter(self, values: int, levels: int) -> None:
        if not levels:
            raise too_deep(self._limits)
        if values > len(self._part) - self.at:
            raise _damaged()
        self._allowance.take(values * BYTES_PER_VALUE, "the message's CBOR values")


def _collected(kind: int, items: list[Any]) -> Any:
    if kind == _ARRAY:
        return items
    return dict(zip(map(to_name, items[::2]), items[1::2], strict=True))
