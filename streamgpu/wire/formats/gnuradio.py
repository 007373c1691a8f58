"""GNU Radio's stream blocks with Pass Tags: a header, tags, and samples, all in one part.

Without Pass Tags they send and take `raw`.
"""

import struct
from collections.abc import Iterator
from dataclasses import dataclass, field
from itertools import pairwise
from typing import Any

import numpy as np

from streamgpu.model.batch import ROLES, Batch, Column, Row
from streamgpu.model.errors import Rejected
from streamgpu.model.message import Message
from streamgpu.model.schema import TIME, Array
from streamgpu.wire import arrays, frames
from streamgpu.wire.encodings import pmt_values
from streamgpu.wire.formats import raw
from streamgpu.wire.incoming import Incoming
from streamgpu.wire.limits import BYTES_PER_VALUE, check_rows
from streamgpu.wire.parts import Part, from_name

LAYOUT = "[GNU Radio's tag header, tags and samples], perhaps after a key"

_MAGIC = b"\xf0\x5f\x01"  # with the version
_HEADER = "<3sQQ"  # the magic, the index of the first item, and the number of tags
_HEADER_BYTES, _SMALLEST_TAG = struct.calcsize(_HEADER), 11
_ROW_BYTES = 2048  # of a waiting row, beside its samples
_OWN = (*ROLES, "data", "offset")
_LATEST = 9e9  # seconds, which as nanoseconds fit an int64


@dataclass(slots=True)
class Tagged(Message):
    """Samples that were cut at their tags, so that each row's tags are on its first sample."""

    pieces: list[Batch] = field(default_factory=list)
    """The batch's rows, each by itself, as only rows of one length make a column of arrays."""


def recognises(incoming: Incoming) -> bool:
    part = incoming.parts[-1]
    if part[:3] != _MAGIC or len(part) < _HEADER_BYTES or len(incoming.parts) > 2:
        return False
    # Raw samples may begin with any three bytes, but hardly go on with a number of tags that fits.
    tags: int = struct.unpack_from(_HEADER, part)[2]
    return tags * _SMALLEST_TAG <= len(part) - _HEADER_BYTES


def decode(incoming: Incoming) -> Message:
    if incoming.hints.dtype is None:
        cause = "GNU Radio's samples don't say their type; set `dtype`, usually to complex64"
        raise Rejected("dtype", cause)
    reader = pmt_values.Reader(incoming.parts[-1], incoming.limits)
    _, first, count = reader.unpack(_HEADER)
    tags = _read_tags(reader, first, count)
    samples = raw.to_samples(reader.rest, incoming.hints.dtype)
    if tags and not 0 <= min(tags) <= max(tags) < len(samples):
        cause = f"a tag is outside the message's {len(samples)} items; check `dtype` and `channels`"
        raise Rejected("mismatch", cause)
    if first + len(samples) >= 1 << 63:
        raise Rejected("undecodable", f"the index of the message's first item, {first}, is absurd")
    if not len(samples):
        return Message(Batch(0, {}), incoming.topic(1))
    cuts = sorted({0, *tags, len(samples)})
    rows, names = len(cuts) - 1, {name for each in tags.values() for name in each}
    check_rows(rows, incoming.limits)
    size = (rows - 1) * (_ROW_BYTES + len(names) * BYTES_PER_VALUE)
    reader.allowance.take(size, f"a row for each of {len(tags)} tagged samples")
    pieces = [_to_row(samples[a:b], first + a, tags.get(a, {})) for a, b in pairwise(cuts)]
    return Tagged(Batch.join(pieces), incoming.topic(1), records=True, pieces=pieces)


def _read_tags(reader: pmt_values.Reader, first: int, count: int) -> dict[int, Row]:
    """By their place in the message."""
    tags: dict[int, Row] = {}
    for _ in range(count):
        [index], name, value = reader.unpack("<Q"), reader.name(), reader.value()
        reader.value()  # the block that made it
        tags.setdefault(index - first, {})[f"{name}_" if name in _OWN else name] = value
    return tags


def _to_row(samples: Array, offset: int, tags: Row) -> Batch:
    batch = frames.to_batch(samples, tags)
    batch.columns["offset"] = Column(np.array([offset], np.int64))
    match tags.get("rx_time"):
        case [int(seconds), float(fraction)] if abs(seconds) + abs(fraction) < _LATEST:
            time = seconds * 10**9 + round(fraction * 1e9)
            batch.columns["rx_time"] = Column(np.array([time], TIME))
    return batch


def encode(message: Message, topic: bool) -> Iterator[tuple[int, list[Part]]]:
    """A row's other columns are tags on its first sample.

    Every message counts its items from 0. A source needs the index only to place the tags.
    """
    names, columns = frames.array_names(message.batch), message.batch.columns
    times = {name for name, column in columns.items() if column.values.dtype == TIME}

    def encode_row(row: Row) -> tuple[int, list[Part]]:
        samples = frames.pop_array(row, names)
        tags = [
            _dump_tag(name, value, name in times)
            for name, value in row.items()
            if not (name in _OWN or value is None or (name == "gap" and value is False))
        ]
        body = b"".join([struct.pack(_HEADER, _MAGIC, 0, len(tags)), *tags, arrays.raw(samples)])
        return 1, [from_name(row.get("stream", "")), body] if topic else [body]

    return map(encode_row, message.batch.to_rows())


def _dump_tag(name: str, value: Any, is_time: bool) -> bytes:
    content = pmt_values.dump_time(value) if is_time else pmt_values.dump(value)
    return bytes(8) + pmt_values.dump(name) + content + pmt_values.dump("streamgpu")
