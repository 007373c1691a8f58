"""Bare samples, as GNU Radio's sinks send them. Only the input's `dtype` says what they are."""

from streamgpu.model.batch import Batch
from streamgpu.model.errors import Rejected
from streamgpu.model.message import Message
from streamgpu.wire import arrays, frames
from streamgpu.wire.incoming import Incoming

LAYOUT = "[raw samples], perhaps after a topic"


def recognises(incoming: Incoming) -> bool:
    return incoming.hints.dtype is not None and len(incoming.parts) <= 2


def decode(incoming: Incoming) -> Message:
    dtype, payload = incoming.hints.dtype, incoming.parts[-1]
    assert dtype is not None
    samples, extra = divmod(len(payload), dtype.itemsize)
    if extra:
        cause = f"{len(payload)} bytes are no whole number of {dtype} samples; check `dtype`"
        raise Rejected("mismatch", cause)
    if not samples:
        return Message(Batch(0, {}), incoming.topic(1))
    return Message(frames.to_batch(arrays.view(payload, dtype, (samples,)), {}), incoming.topic(1))
