"""pyzmq's `send_array` recipe: a JSON header with `dtype` and `shape`, then the raw bytes."""

from collections.abc import Iterator

from streamgpu.model.batch import Row
from streamgpu.model.message import Message
from streamgpu.wire import frames
from streamgpu.wire.encodings import json_values
from streamgpu.wire.incoming import Incoming
from streamgpu.wire.parts import Part, from_name

LAYOUT = "[JSON header with dtype and shape, raw bytes], perhaps after a topic"


def recognises(incoming: Incoming) -> bool:
    return "dtype" in incoming.header and "shape" in incoming.header


def decode(incoming: Incoming) -> Message:
    return frames.to_message(incoming.header, incoming.topic(2), incoming)


def encode(message: Message, topic: bool) -> Iterator[tuple[int, list[Part]]]:
    def to_parts(header: Row, payload: Part) -> list[Part]:
        parts = [json_values.dump(header), payload]
        return [from_name(header.get("stream", "")), *parts] if topic else parts

    return frames.each_row(message, to_parts)
