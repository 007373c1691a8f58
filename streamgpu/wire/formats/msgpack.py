"""Records as msgpack: a map, a list of maps, or a map of columns. Also a msgpack-numpy array."""

import re
from collections.abc import Iterator

import numpy as np

from streamgpu.model.message import Message
from streamgpu.wire import arrays, frames, records
from streamgpu.wire.encodings import msgpack_values, plain
from streamgpu.wire.incoming import Incoming
from streamgpu.wire.parts import Part

LAYOUT = "[msgpack map or list of maps], perhaps after a topic"

_OPENING = re.compile(
    rb"""
    [\x81-\x8f\xde\xdf]                                         # a map
    | (?: [\x91-\x9f] | \xdc.. | \xdd.... ) [\x80-\x8f\xde\xdf]   # a list that starts with one
    | (?: \x80 | \x90 | \xdc\0\0 | \xdd\0\0\0\0 ) \Z              # empty: a pickle's 0x80 goes on
    """,
    re.VERBOSE | re.DOTALL,
)


def recognises(incoming: Incoming) -> bool:
    return records.find(incoming, _OPENING) is not None


def decode(incoming: Incoming) -> Message:
    source, body = records.split(incoming, _OPENING)
    value = msgpack_values.load(body, incoming.limits)
    if isinstance(value, np.ndarray):
        if value.dtype.names:
            return records.from_structured(value, source, incoming.limits)
        arrays.parse_dtype(value.dtype.str)  # text is for a field, and makes no frame
        return Message(frames.to_batch(value, {}), source)
    return records.to_message(value, source, incoming)


def encode(message: Message, topic: bool) -> Iterator[tuple[int, list[Part]]]:
    return records.each_row(message, msgpack_values.dump_each, topic=topic, seconds=False)


def encode_reply(message: Message) -> list[Part]:
    return [msgpack_values.dump(plain.rows(message.batch, seconds=False))]


def encode_error(error: str) -> list[Part]:
    return [msgpack_values.dump({"error": error})]
