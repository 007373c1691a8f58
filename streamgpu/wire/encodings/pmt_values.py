"""GNU Radio's polymorphic types (PMTs), as its `pmt.serialize` writes them.

Each is a byte that says its kind, and then big-endian numbers. None says its length.
"""

import struct
from typing import Any

import numpy as np

from streamgpu.model.errors import Rejected
from streamgpu.model.message import MessageLimits
from streamgpu.model.schema import Array
from streamgpu.wire.encodings import plain
from streamgpu.wire.limits import BYTES_PER_VALUE, Allowance, too_deep
from streamgpu.wire.parts import Part, from_name, to_name

_TRUE, _FALSE, _SYMBOL, _INT32, _DOUBLE, _COMPLEX, _NIL = range(7)
_PAIR, _VECTOR, _DICT, _UNIFORM, _UINT64, _TUPLE, _INT64 = range(7, 14)

_CONSTANTS = {_TRUE: True, _FALSE: False, _NIL: None}
_NUMBERS = {_INT32: ">i", _INT64: ">q", _UINT64: ">Q", _DOUBLE: ">d"}
_ELEMENTS = [np.dtype(f">{code}") for code in "BbHhIiQqfdFD"]
_LONGEST_SYMBOL = 0xFFFF


class Reader:
    """Walks a part. Pairs, lists, tuples and vectors become lists, and uniform vectors arrays."""

    def __init__(self, part: Part, limits: MessageLimits) -> None:
        self._part, self._limits = memoryview(part), limits
        self._position = 0
        self.allowance = Allowance(limits)

    @property
    def rest(self) -> memoryview:
        return self._part[self._position :]

    def unpack(self, layout: str) -> tuple[Any, ...]:
        return struct.unpack(layout, self._take(struct.calcsize(layout)))

    def value(self, depth: int = 0) -> Any:
        self.allowance.take(BYTES_PER_VALUE, "the message's PMT values")
        [kind] = self._take(1)
        if kind in _CONSTANTS:
            return _CONSTANTS[kind]
        if kind in _NUMBERS:
            return self.unpack(_NUMBERS[kind])[0]
        if kind == _SYMBOL:
            return to_name(self._take(*self.unpack(">H")))
        if kind == _COMPLEX:
            return complex(*self.unpack(">dd"))
        if kind == _UNIFORM:
            return self._array()
        if depth >= self._limits.nesting:
            raise too_deep(self._limits)
        if kind in (_VECTOR, _TUPLE):
            return [self.value(depth + 1) for _ in range(*self.unpack(">I"))]
        if kind in (_PAIR, _DICT):
            return self._list(depth + 1) if kind == _PAIR else self._dict(depth + 1)
        raise Rejected("undecodable", f"no PMT is of the kind {kind:#04x}")

    def name(self) -> str:
        """A key. One that held others would, as text, double its escapes at each level."""
        if (rest := self.rest) and rest[0] != _SYMBOL and rest[0] not in _NUMBERS:
            raise Rejected("undecodable", "a key in a PMT or tag must be a symbol or a number")
        return to_name(self.value())

    def _list(self, depth: int) -> list[Any]:
        """Each pair holds the next. A loop follows them, as length isn't depth."""
        items = [self.value(depth)]
        while self._skips(_PAIR):
            items.append(self.value(depth))
        return items if self._skips(_NIL) else [*items, self.value(depth)]

    def _dict(self, depth: int) -> dict[str, Any]:
        entries = []
        while self._skips(_PAIR):
            entries.append((self.name(), self.value(depth)))
            if self._skips(_NIL):
                return dict(reversed(entries))  # the newest comes first
            if not self._skips(_DICT):
                break
        raise Rejected("undecodable", "a PMT dictionary is truncated or damaged")

    def _array(self) -> Array:
        element, count, padding = self.unpack(">BIB")
        if element >= len(_ELEMENTS):
            raise Rejected("dtype", f"no PMT vector has elements of the kind {element:#04x}")
        dtype = _ELEMENTS[element]
        values = np.frombuffer(self._take(padding + count * dtype.itemsize)[padding:], dtype)
        return values.astype(dtype.newbyteorder("="))

    def _skips(self, kind: int) -> bool:
        is_next = self._position < len(self._part) and self._part[self._position] == kind
        self._position += is_next
        return is_next

    def _take(self, size: int) -> memoryview:
        start, self._position = self._position, self._position + size
        if self._position > len(self._part):
            raise Rejected("undecodable", "a PMT is truncated, or claims more than there is")
        return self._part[start : self._position]


def dump(value: Any) -> bytes:
    """Raises `Rejected` for what no PMT can hold."""
    if value is None or type(value) is bool:
        return bytes([_NIL if value is None else _TRUE if value else _FALSE])
    if type(value) is int:
        return _dump_integer(value)
    if type(value) is float:
        return struct.pack(">Bd", _DOUBLE, value)
    if type(value) is complex:
        return struct.pack(">Bdd", _COMPLEX, value.real, value.imag)
    if type(value) is str:
        if len(text := from_name(value)) > _LONGEST_SYMBOL:
            cause = f"GNU Radio takes text of up to {_LONGEST_SYMBOL} bytes; change `send`"
            raise Rejected("format", cause)
        return struct.pack(">BH", _SYMBOL, len(text)) + text
    if type(value) is list:
        return struct.pack(">BI", _VECTOR, len(value)) + b"".join(map(dump, value))
    if type(value) is dict:
        entries = (dump_pair(to_name(key), value[key]) for key in reversed(value))
        return b"".join(bytes([_DICT]) + entry for entry in entries) + bytes([_NIL])
    if type(value) is bytes:
        return _dump_array(np.frombuffer(value, np.uint8))
    if isinstance(value, np.ndarray) and value.dtype.char in "?BbHhIiLlQqefdFD":
        return _dump_array(value)
    return dump(plain.stand_in(value))


def dump_pair(first: Any, second: Any) -> bytes:
    return bytes([_PAIR]) + dump(first) + dump(second)


def dump_time(nanoseconds: int) -> bytes:
    """As UHD has it: a tuple of whole seconds and their fraction. It has none before 1970."""
    seconds, rest = divmod(max(nanoseconds, 0), 10**9)
    return struct.pack(">BIBQ", _TUPLE, 2, _UINT64, seconds) + dump(rest / 1e9)


def _dump_integer(value: int) -> bytes:
    for kind, low, high in (_INT32, -1, 31), (_INT64, -1, 63), (_UINT64, 0, 64):
        if low << high <= value < 1 << high:
            return bytes([kind]) + struct.pack(_NUMBERS[kind], value)
    return dump(str(value))


def _dump_array(array: Array) -> bytes:
    """Flat, as a uniform vector has no shape."""
    dtype = np.dtype({"?": "B", "e": "f"}.get(array.dtype.char, array.dtype)).newbyteorder(">")
    head = struct.pack(">BBIBx", _UNIFORM, _ELEMENTS.index(dtype), array.size, 1)
    return head + array.astype(dtype).tobytes()
