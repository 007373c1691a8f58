"""streamgpu's own format, which holds any batch: `[source, msgpack header, raw buffers...]`.

docs/formats.md is its specification. Add to it only keys that an older reader can safely ignore;
anything else needs a new version.
"""

from collections.abc import Iterator, Mapping
from itertools import starmap
from typing import Any, TypeVar

import numpy as np

from streamgpu.model.batch import Batch, Column
from streamgpu.model.errors import Rejected
from streamgpu.model.message import Message
from streamgpu.model.schema import TIME, Array, DType
from streamgpu.wire import arrays
from streamgpu.wire.encodings import msgpack_values
from streamgpu.wire.incoming import Incoming
from streamgpu.wire.limits import Allowance, check_nesting, check_rows, exceeded
from streamgpu.wire.parts import Part, brief, from_name, to_name

LAYOUT = "[source, native header, raw buffers...]"
VERSION = 1

# The header is a list that starts with a string, which no record or list of records does.
_MAGIC = "streamgpu"
_PACKED_MAGIC = b"\xa9streamgpu"

_TYPES: Mapping[str, DType] = {
    "time": TIME.newbyteorder("<"),
    **{np.dtype(code).name: np.dtype(f"<{code}") for code in "?bBhHiIqQefdFD"},
}
_TYPE_NAMES: Mapping[DType, str] = {
    dtype.newbyteorder(order): name for name, dtype in _TYPES.items() for order in ("<", ">")
}
_VALID, _LENGTH = _TYPES["uint8"], _TYPES["uint32"]

_INLINE_BYTES = 1024  # below this a copy into the header costs less than a part
_MAX_BUFFERS = 62

_T = TypeVar("_T")


class ErrorReply(Rejected):
    """The message is a peer's report of an error, in place of rows."""


def recognises(incoming: Incoming) -> bool:
    parts = incoming.parts
    return len(parts) >= 2 and parts[1][1:11] == _PACKED_MAGIC and 0x92 <= parts[1][0] <= 0x9F


def decode(incoming: Incoming) -> Message:
    return from_header(_read_header(incoming), incoming)


def from_header(header: dict[str, Any], incoming: Incoming) -> Message:
    if header.get("error") is not None:
        raise ErrorReply("undecodable", to_name(_get(header, "error", str)))
    rows = _count(header, "rows")
    check_rows(rows, incoming.limits)
    reader = _ColumnReader(incoming, rows)
    columns = {}
    for entry in _maps(header, "columns"):
        name = to_name(_get(entry, "name", str))
        if name in columns:
            raise _malformed(f"two columns are named {brief(name)}")
        try:
            columns[name] = reader.read(entry)
        except Rejected as error:
            raise Rejected(error.reason, f"column {brief(name)}: {error}") from None
    return Message(
        Batch(rows, columns),
        source=to_name(incoming.parts[0]) or None,
        epoch=None if header.get("epoch") is None else _count(header, "epoch"),
        index=None if header.get("index") is None else _count(header, "index"),
        records=header.get("records") is True,
    )


def _read_header(incoming: Incoming) -> dict[str, Any]:
    # The version is read from its one byte, as a newer header might not even parse.
    part = incoming.parts[1]
    version = part[11] if len(part) > 11 else 0
    if VERSION < version < 0x80:
        cause = f"the message is in native version {version}, and this reads version {VERSION}"
        raise Rejected("undecodable", f"{cause}; upgrade streamgpu")
    header = msgpack_values.load_any_depth(part, incoming.limits, str_keys=False)
    if version == VERSION and len(header) == 3 and type(header[2]) is dict:
        return header[2]
    raise _malformed(f"it must be [{_MAGIC!r}, {VERSION}, a map]")


def _malformed(cause: str) -> Rejected:
    return Rejected("undecodable", f"invalid native header: {cause}")


def _get(fields: dict[str, Any], key: str, kind: type[_T]) -> _T:
    value = fields.get(key)
    if type(value) is not kind:
        raise _malformed(f"{key} must be {kind.__name__}, got {brief(value)}")
    return value


def _count(fields: dict[str, Any], key: str) -> int:
    if (count := _get(fields, key, int)) < 0:
        raise _malformed(f"{key} is negative")
    return count


def _maps(fields: dict[str, Any], key: str) -> list[dict[str, Any]]:
    items = _get(fields, key, list)
    for item in items:
        if type(item) is not dict:
            raise _malformed(f"{key} must be a list of maps")
    return items


def _read_type(entry: dict[str, Any]) -> tuple[DType, tuple[int, ...]]:
    name = _get(entry, "type", str)
    if name not in _TYPES:
        raise Rejected("dtype", f"the type {brief(name)} is not one of {', '.join(_TYPES)}")
    return _TYPES[name], () if entry.get("shape") is None else arrays.parse_shape(entry["shape"])


class _ColumnReader:
    """Reads one message's columns, and sees that they take no more memory than it may."""

    def __init__(self, incoming: Incoming, rows: int) -> None:
        self._limits, self._rows = incoming.limits, rows
        self._unread = dict(enumerate(incoming.parts[2:]))
        self._table_bytes = 0
        self._allowance = Allowance(incoming.limits)

    def read(self, entry: dict[str, Any]) -> Column:
        if entry.get("values") is not None:
            return self._host(_get(entry, "values", list))
        column = self._table(entry) if entry.get("fields") is not None else self._tensor(entry)
        if entry.get("valid") is not None:
            column.valid = arrays.view(self._buffer(entry, "valid"), _VALID, (self._rows,)) != 0
        return column

    def _buffer(self, entry: dict[str, Any], key: str) -> Part:
        buffer = entry.get(key)
        if type(buffer) is bytes:
            return buffer
        if (number := _get(entry, key, int)) not in self._unread:
            raise Rejected("mismatch", f"buffer {number} is missing, or is used twice")
        return self._unread.pop(number)

    def _host(self, values: list[Any]) -> Column:
        if len(values) != self._rows:
            raise Rejected("mismatch", f"there are {len(values)} values for {self._rows} rows")
        check_nesting(values, self._limits)  # the list counts as a record's map does
        return Column.host(values)

    def _tensor(self, entry: dict[str, Any]) -> Column:
        dtype, shape = _read_type(entry)
        values = arrays.view(self._buffer(entry, "data"), dtype, (self._rows, *shape))
        arrays.check_image_size(shape, self._limits)
        if not values.size:
            self._allowance.take_if_empty(values.shape)
        return Column(values)

    def _table(self, entry: dict[str, Any]) -> Column:
        fields = [
            (_get(field, "name", str), *_read_type(field)) for field in _maps(entry, "fields")
        ]
        try:
            dtype = np.dtype(fields)
        except ValueError:
            raise _malformed("the fields repeat a name, or are too large") from None
        if not dtype.itemsize:
            raise _malformed("the fields are empty")
        capacity = _count(entry, "capacity")
        self._table_bytes += max(self._rows, 1) * capacity * dtype.itemsize
        if self._table_bytes > self._limits.message_size:
            raise exceeded(self._limits, "message_size", f"tables take {self._table_bytes} bytes")
        length = arrays.view(self._buffer(entry, "length"), _LENGTH, (self._rows,))
        if length.max(initial=0) > capacity:
            raise Rejected("mismatch", f"a table is longer than its capacity of {capacity}")
        items = arrays.view(self._buffer(entry, "data"), dtype, (int(length.sum()),))
        for *_, shape in fields:
            self._allowance.take_if_empty((len(items), *shape))
        values = np.zeros((self._rows, capacity), dtype)
        values[_filled(length)] = items
        return Column(values, length=length.astype(np.int32))


def _filled(length: Array) -> tuple[Array, ...]:
    """The row and place of each real item of a column of tables, at no cost for unused capacity."""
    length = length.astype(np.intp)
    rows = np.repeat(np.arange(len(length)), length)
    return rows, np.arange(len(rows)) - (np.cumsum(length) - length)[rows]


def encode(message: Message, topic: bool) -> Iterator[tuple[int, list[Part]]]:
    """The source always comes first, and serves as the topic."""
    yield message.batch.rows, encode_reply(message)


def encode_reply(message: Message) -> list[Part]:
    header: dict[str, Any] = {}
    if message.epoch is not None:
        header["epoch"] = message.epoch
    if message.index is not None:
        header["index"] = message.index
    if message.records:
        header["records"] = True
    writer = _ColumnWriter()
    header["rows"] = message.batch.rows
    header["columns"] = list(starmap(writer.write, message.batch.columns.items()))
    return [from_name(message.source or ""), _write_header(header), *writer.buffers]


def encode_error(error: str) -> list[Part]:
    return [b"", _write_header({"error": error, "rows": 0, "columns": []})]


def _write_header(header: dict[str, Any]) -> bytes:
    return msgpack_values.dump([_MAGIC, VERSION, header], keep_arrays=True)


def _write_type(name: str, dtype: DType, shape: tuple[int, ...]) -> dict[str, Any]:
    if not (type := _TYPE_NAMES.get(dtype)):
        raise Rejected("format", f"{name!r} has the dtype {dtype}, which can't be sent")
    return {"name": name, "type": type, "shape": shape} if shape else {"name": name, "type": type}


class _ColumnWriter:
    """Describes one message's columns, and collects the buffers that follow the header."""

    def __init__(self) -> None:
        self.buffers: list[Part] = []

    def write(self, name: str, column: Column) -> dict[str, Any]:
        if column.is_host:
            return {"name": name, "values": column.cells()}
        if column.length is None:
            entry = _write_type(name, column.values.dtype, column.values.shape[1:])
            entry["data"] = self._buffer(column.values, _TYPES[entry["type"]])
        else:
            # A null row's length is whatever its memory held.
            length = column.length if column.valid is None else column.length * (column.valid != 0)
            entry = self._table(name, column.values, length)
        if column.valid is not None:
            entry["valid"] = self._buffer(column.valid, _VALID)
        return entry

    def _buffer(self, array: Array, dtype: DType) -> Part | int:
        array = array.astype(dtype, copy=False)
        if array.nbytes < _INLINE_BYTES or len(self.buffers) == _MAX_BUFFERS:
            return array.tobytes()
        self.buffers.append(arrays.raw(array))
        return len(self.buffers) - 1

    def _table(self, name: str, values: Array, length: Array) -> dict[str, Any]:
        types = {field: values.dtype[field] for field in values.dtype.names or ()}
        fields = [_write_type(field, dtype.base, dtype.shape) for field, dtype in types.items()]
        packed = np.dtype([(f["name"], _TYPES[f["type"]], f.get("shape", ())) for f in fields])
        items = values[0, : length[0]] if len(length) == 1 else values[_filled(length)]
        return {
            "name": name,
            "fields": fields,
            "capacity": values.shape[1],
            "length": self._buffer(length, _LENGTH),
            "data": self._buffer(items, packed),
        }
