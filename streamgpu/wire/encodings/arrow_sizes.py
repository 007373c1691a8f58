"""What an Arrow IPC stream would unpack to, before it is unpacked.

A few bytes can stand for any number: compressed, or as nulls and runs, which take none. pyarrow
allocates before it tells, so this reads the sizes from each batch's own description.
"""

import struct
from collections.abc import Iterator

import pyarrow as pa

from streamgpu.model.message import MessageLimits
from streamgpu.wire.limits import exceeded


def check_size(stream: memoryview, limits: MessageLimits) -> None:
    items = size = 0
    for message in pa.ipc.MessageReader.open_stream(pa.py_buffer(stream)):
        if message.type not in ("record batch", "dictionary"):
            continue
        described = message.metadata.to_pybytes()
        batch = _Table(described, struct.unpack_from("<I", described)[0]).table(2)
        batch = batch.table(1) if message.type == "dictionary" else batch
        items += sum(abs(length) for length, _ in batch.pairs(1))
        for start, length in batch.pairs(2) if batch.has(3) else ():
            if length:  # a compressed buffer opens with its full size
                size += max(struct.unpack_from("<q", message.body, start)[0], 0)
    if max(size, items) > limits.message_size:
        raise exceeded(limits, "message_size", f"it unpacks to {items} values in {size} bytes")


class _Table:
    """Of FlatBuffers. Its fields go by their numbers in Arrow's Message.fbs."""

    def __init__(self, content: bytes, start: int) -> None:
        self._content, self._start = content, start

    def has(self, field: int) -> bool:
        return bool(self._offset(field))

    def table(self, field: int) -> "_Table":
        return _Table(self._content, self._target(field))

    def pairs(self, field: int) -> Iterator[tuple[int, ...]]:
        if self.has(field):
            start = self._target(field) + 4
            end = start + 16 * self._number("<I", start - 4)
            yield from struct.iter_unpack("<qq", self._content[start:end])

    def _target(self, field: int) -> int:
        place = self._start + self._offset(field)
        return place + self._number("<I", place)

    def _offset(self, field: int) -> int:
        index, entry = self._start - self._number("<i", self._start), 4 + 2 * field
        return self._number("<H", index + entry) if entry < self._number("<H", index) else 0

    def _number(self, code: str, place: int) -> int:
        return int(struct.unpack_from(code, self._content, place)[0])
