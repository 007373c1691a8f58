"""Bare samples, as GNU Radio's sinks send them. Only the input's `dtype` says what they are."""

from collections.abc import Iterator

from streamgpu.model.batch import Batch, Row
from streamgpu.model.errors import Rejected
from streamgpu.model.message import Message
from streamgpu.model.schema import Array, DType
from streamgpu.wire import arrays, frames
from streamgpu.wire.incoming import Incoming
from streamgpu.wire.parts import Part, from_name

LAYOUT = "[raw samples], perhaps after a topic"


def recognises(incoming: Incoming) -> bool:
    return incoming.hints.dtype is not None and len(incoming.parts) <= 2


def decode(incoming: Incoming) -> Message:
    assert incoming.hints.dtype is not None
    samples = to_samples(incoming.parts[-1], incoming.hints.dtype)
    return Message(
        frames.to_batch(samples, {}) if len(samples) else Batch(0, {}), incoming.topic(1)
    )


def to_samples(payload: Part, dtype: DType) -> Array:
    """`dtype` is of one sample, whose shape is its channels."""
    samples, extra = divmod(len(payload), dtype.itemsize)
    if extra:
        of, keys = (
            (f" of {dtype.shape[0]} channels", " and `channels`") if dtype.shape else ("", "")
        )
        cause = f"{len(payload)} bytes are no whole number of {dtype.base} samples{of}"
        raise Rejected("mismatch", f"{cause}; check `dtype`{keys}")
    return arrays.view(payload, dtype.base, (samples, *dtype.shape))


def encode(message: Message, topic: bool) -> Iterator[tuple[int, list[Part]]]:
    names = frames.array_names(message.batch)

    def encode_row(row: Row) -> tuple[int, list[Part]]:
        samples = arrays.raw(frames.pop_array(row, names))
        return 1, [from_name(row.get("stream", "")), samples] if topic else [samples]

    return map(encode_row, message.batch.to_rows())
