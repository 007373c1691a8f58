"""Reads a detector's waiting Stream V2 images by the first, as CBOR is slow to walk in Python.

They differ only in their frame and a few numbers. Any that differ in more are left as they came.
"""

import re
from collections.abc import Iterator, Sequence
from itertools import groupby
from operator import attrgetter
from typing import NamedTuple

import numpy as np

from streamgpu.model.batch import Batch, Column
from streamgpu.model.errors import Rejected, or_fault
from streamgpu.model.image_file import ImageFile
from streamgpu.model.message import Content, Message
from streamgpu.model.schema import TIME
from streamgpu.wire.decoder import Decoder
from streamgpu.wire.encodings import cbor_values
from streamgpu.wire.series import TIMES

_NUMBER = rb"([\x00-\x17]|\x18.|\x19..|\x1a.{4}|\x1b\x00.{7})"
_VARYING = re.compile(rb"(himage_id|ireal_time\x82|jstart_time\x82|istop_time\x82)" + _NUMBER, re.S)
_FRAME = re.compile(rb"\xd9\xdc\xb4\x83(?:ebslz4|clz4).(\x58.|\x59..|\x5a.{4})", re.S)
_FIELD_BYTES, _CHAIN_HEADER = 1024, 12


class _Image(NamedTuple):
    parts: list[memoryview]
    rest: list[bytes] | None = None
    """What lies around its numbers, by turns with their keys; its frame's header; and its end."""
    numbers: Sequence[int] = ()
    frame: memoryview = memoryview(b"")


def join_images(decoder: Decoder, waiting: list[list[memoryview]]) -> Iterator[Content]:
    for rest, run in groupby(map(_split, waiting), attrgetter("rest")):
        images = list(run)
        whole = _joined(decoder, images) if rest and len(images) > 1 else None
        yield from [whole] if whole else [image.parts for image in images]


def _split(parts: list[memoryview]) -> _Image:
    if len(parts) > 1 or not (found := _FRAME.search(part := parts[0], 0, _FIELD_BYTES)):
        return _Image(parts)
    start = found.end()
    end = start + int.from_bytes(found[1][1:])
    if not start + _CHAIN_HEADER <= end <= len(part) <= end + _FIELD_BYTES:
        return _Image(parts)
    rest = _VARYING.split(bytes(part[: found.start(1)]))
    numbers = [int.from_bytes(number[1:] or number) for number in rest[2::3]]
    del rest[2::3]
    rest += bytes(part[start : start + _CHAIN_HEADER]), bytes(part[end:])
    return _Image(parts, rest, numbers, part[start:end])


def _joined(decoder: Decoder, images: list[_Image]) -> Message | None:
    sizes, first = [len(image.parts[0]) for image in images], images[0]
    message = or_fault(decoder.decode, first.parts)
    if isinstance(message, Rejected) or max(sizes) > decoder.limits.message_size:
        return None
    file, rows = message.image, len(images)
    if not (
        file and message.series and message.batch.rows == 1 and file.nbytes == len(first.frame)
    ):
        return None
    sent = cbor_values.load(first.parts[0], decoder.limits)
    names = [key[1:].removesuffix(b"\x82").decode() for key in (first.rest or [])[1:-2:2]]
    if names != [key for key in sent if key in ("image_id", *TIMES)]:
        return None

    numbers = dict(zip(names, zip(*[image.numbers for image in images], strict=True), strict=True))
    columns = {name: Column(c.values.repeat(rows)) for name, c in message.batch.columns.items()}
    columns["seq"] = Column(np.array(numbers.pop("image_id")))
    for name, ticks in numbers.items():
        times = [each * 1_000_000_000 // sent[name][1] for each in ticks]
        columns[name] = Column.host([time / 1e9 for time in times])
        if name == "start_time" and "time" in columns:
            began = columns["time"].values[0].item() - times[0]
            if began + max(times) >= 1 << 63:
                return None
            columns["time"] = Column(np.array([began + time for time in times], TIME))
    files = [ImageFile(i.frame, file.kind, file.dtype, file.shape, True, i.parts) for i in images]
    batch = Batch(rows, {"data": Column.host(files), **columns})
    return Message(batch, image=file, wire_bytes=sum(sizes), is_joined=True, series=message.series)
