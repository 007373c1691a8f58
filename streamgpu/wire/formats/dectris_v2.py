"""DECTRIS Stream V2: one CBOR map, whose first key, `type`, is start, image or end."""

import math
import re
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace
from datetime import datetime
from typing import Any

import numpy as np

from streamgpu.model.batch import Column
from streamgpu.model.errors import Rejected, or_fault
from streamgpu.model.image_file import ImageFile, Piece
from streamgpu.model.message import Message
from streamgpu.model.schema import TIME
from streamgpu.model.times import from_datetime
from streamgpu.wire import series
from streamgpu.wire.encodings import cbor_values
from streamgpu.wire.encodings.cbor_values import Tag
from streamgpu.wire.incoming import Incoming
from streamgpu.wire.parts import Part, brief

LAYOUT = "[CBOR map whose first key, `type`, is start, image or end]"

# A text's first byte holds its length: `d` is 4.
_OPENING = re.compile(
    rb"(?:\xd9\xd9\xf7)?(?:[\xa1-\xb7\xbf]|\xb8.|\xb9..)dtype(estart|eimage|cend)", re.DOTALL
)
_SHAPED, _COMPRESSED = 40, 56500
_TYPES = {tag: np.dtype(name) for tag, name in {64: "u1", 69: "<u2", 70: "<u4", 85: "<f4"}.items()}


def is_frame(parts: Sequence[Part]) -> bool:
    return (found := _OPENING.match(parts[0])) is not None and found[1] == b"eimage"


def recognises(incoming: Incoming) -> bool:
    return len(incoming.parts) == 1 and _OPENING.match(incoming.parts[0]) is not None


def decode(incoming: Incoming) -> Message:
    sent = cbor_values.load(incoming.parts[0], incoming.limits)
    kind, id = sent.pop("type"), series.whole_number(sent, "series_id")
    if kind == "start":
        return series.start(id, _plain(sent, incoming))
    if kind == "end":
        return series.end(id)
    if type(channels := sent.get("data")) is not dict or not channels:
        raise Rejected("undecodable", "the detector's image has no `data`")
    fields: dict[str, Any] = {"channel": Column.host(channels)}
    times = {name: _nanoseconds(sent[name], name) for name in series.TIMES if name in sent}
    fields |= {name: time / 1e9 for name, time in times.items()}
    if "series_date" in sent and "start_time" in times:
        time = _time(sent["series_date"], times["start_time"])
        fields["time"] = Column(np.array([time] * len(channels), TIME))
    if (own := sent.get("user_data")) is not None:
        fields["user_data"] = _plain(own, None)
    frames = [_pixels(frame, incoming) for frame in channels.values()]
    if len(frames) > 1:
        size = sum(math.prod(frame.shape) * frame.dtype.itemsize for frame in frames)
        series.check_size(f"the {len(frames)} channels", size, incoming.limits)
    return series.exposure(id, series.whole_number(sent, "image_id"), frames, fields)


def _pixels(value: Any, incoming: Incoming) -> Piece:
    match value:
        case Tag(number, [sizes, Tag(code, content)]) if number == _SHAPED and code in _TYPES:
            dtype = _TYPES[code]
        case _:
            raise Rejected("dtype", "a frame must be an array of uint8, uint16, uint32 or float32")
    match content:
        case memoryview():
            return series.to_pixels(content, None, dtype, sizes, incoming)
        case Tag(number, [kind, unit, memoryview() as payload]) if number == _COMPRESSED:
            if kind == "lz4" or (kind == "bslz4" and unit == dtype.itemsize):
                return series.to_pixels(payload, kind, dtype, sizes, incoming)
            cause = f"{brief(kind)} with elements of {brief(unit)} bytes can't hold {dtype}"
            raise Rejected("undecodable", f"{cause}; set the detector to bslz4 or lz4")
    raise Rejected("undecodable", "a frame's array holds no bytes")


def _vector(typed: Tag, incoming: Incoming) -> Piece:
    """It states no shape, so it is read as a frame of one line."""
    match typed.value:
        case Tag(_, [_, _, memoryview() as payload]):
            size = int.from_bytes(payload[:8])
        case content:
            size = len(content) if type(content) is memoryview else 0
    length = size // _TYPES[typed.number].itemsize
    line = _pixels(Tag(_SHAPED, [[1, length], typed]), incoming)
    return replace(line, shape=(length,)) if isinstance(line, ImageFile) else line[0]


def _plain(value: Any, incoming: Incoming | None) -> Any:
    """Without tags. With the message, a map's arrays are kept for use as frames."""
    match value:
        case dict():
            return {key: _plain(item, incoming) for key, item in value.items()}
        case list():
            return [_plain(item, None) for item in value]
        case Tag(number, _) if number == _SHAPED and incoming:
            return or_fault(_pixels, value, incoming)
        case Tag(code, _) if code in _TYPES and incoming:
            return or_fault(_vector, value, incoming)
        case Tag(_, content):
            return _plain(content, None)
    return bytes(value) if type(value) is memoryview else value


def _nanoseconds(fraction: Any, name: str) -> int:
    if type(fraction) is list and len(fraction) == 2:
        ticks, rate = fraction
        if type(ticks) is type(rate) is int and rate > 0:
            return ticks * 1_000_000_000 // rate
    raise Rejected("undecodable", f"the detector's `{name}` is no fraction: {brief(fraction)}")


def _time(date: Any, offset: int) -> int:
    text = date.value if type(date) is Tag else date
    with suppress(TypeError, ValueError):
        time = from_datetime(datetime.fromisoformat(text)) + offset
        if abs(time) < 1 << 63:
            return time
    raise Rejected("undecodable", f"the detector's `series_date` is no time: {brief(text)}")
