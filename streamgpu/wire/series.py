"""What DECTRIS's two formats share: a series has a start, frames and an end."""

import math
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import numpy as np

from streamgpu.model.batch import Batch, Column
from streamgpu.model.errors import Rejected
from streamgpu.model.image_file import ImageFile, Piece
from streamgpu.model.lz4 import Compression, read_chain
from streamgpu.model.message import Message, MessageLimits, Series
from streamgpu.model.schema import DType
from streamgpu.wire import arrays
from streamgpu.wire.incoming import Incoming
from streamgpu.wire.limits import check_pixels, exceeded
from streamgpu.wire.parts import Part, brief

TIMES = ("start_time", "stop_time", "real_time")


def whole_number(fields: Mapping[str, Any], name: str) -> int:
    if type(number := fields.get(name)) is not int or not 0 <= number < 1 << 62:
        cause = f"the detector's `{name}` must be a whole number, got {brief(number)}"
        raise Rejected("undecodable", cause)
    return number


def to_pixels(
    payload: Part, kind: Compression | None, dtype: DType, sizes: Any, incoming: Incoming
) -> Piece:
    """`sizes` are the height and the width. What is compressed stays so."""
    shape, limits = arrays.parse_shape(sizes), incoming.limits
    if len(shape) != 2 or not all(shape):
        raise Rejected("undecodable", f"a frame needs a height and a width, got {brief(sizes)}")
    check_pixels(shape[0], shape[1], limits)
    if not kind:
        return arrays.view(payload, dtype, shape)
    check_size("the frame", size := math.prod(shape) * dtype.itemsize, limits)
    if kind != "bare lz4":
        read_chain(kind, payload, dtype, size)
    return ImageFile(payload, kind, dtype, shape, is_plain=True, message=incoming.parts)


def check_size(what: str, size: int, limits: MessageLimits) -> None:
    if size > limits.message_size:
        raise exceeded(limits, "message_size", f"{what} would decompress to {size} bytes")


def start(id: int, values: Mapping[str, Any]) -> Message:
    return Message(Batch(0, {}), series=Series(id, "start", dict(_flattened(values))))


def _flattened(values: Mapping[str, Any], prefix: str = "") -> Iterator[tuple[str, Any]]:
    for key, value in values.items():
        if type(value) is dict:
            yield from _flattened(value, f"{prefix}{key}_")
        else:
            yield prefix + key, value


def exposure(id: int, number: int, frames: Sequence[Piece], fields: Mapping[str, Any]) -> Message:
    """A row for each channel's frame. Of the fields, only columns differ between the rows."""
    first, rows = frames[0], len(frames)
    if any(_type(frame) != _type(first) for frame in frames[1:]):
        raise Rejected("mismatch", "the channels' frames differ in size, type or compression")
    columns = {"seq": Column(np.array([number] * rows)), "series_id": Column(np.array([id] * rows))}
    for name, value in fields.items():
        columns[name] = value if type(value) is Column else Column.host([value] * rows)
    image = first if isinstance(first, ImageFile) else None
    if rows > 1:
        columns["data"] = Column.host(frames) if image else Column(np.array(frames))
    elif not image:
        columns["data"] = Column(np.asarray(first)[None])
    series = Series(id, "frame", is_by_channel=rows > 1)
    return Message(Batch(rows, columns), image=image, series=series)


def _type(frame: Piece) -> object:
    return frame.dtype, frame.shape, isinstance(frame, ImageFile) and frame.kind


def end(id: int) -> Message:
    return Message(Batch(0, {}), series=Series(id, "end"))
