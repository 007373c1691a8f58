"""What GNU Radio's message blocks send: a PDU, a dictionary, or a pair of a name and a value."""

import re
from collections.abc import Iterator

import numpy as np

from streamgpu.model.batch import Batch, Row
from streamgpu.model.errors import Rejected
from streamgpu.model.message import Message
from streamgpu.wire import frames
from streamgpu.wire.encodings import plain, pmt_values
from streamgpu.wire.incoming import Incoming
from streamgpu.wire.parts import Part

LAYOUT = "[PMT: a PDU, a dictionary, or a pair of a symbol and a value]"

# A dictionary's first entry; or a pair that begins with a symbol, a dictionary or an empty one.
_OPENING = re.compile(rb"\x09\x07|\x07[\x02\x06\x09]")


def is_pmt(part: Part) -> bool:
    return _OPENING.match(part) is not None


def recognises(incoming: Incoming) -> bool:
    return len(incoming.parts) == 1 and is_pmt(incoming.parts[0])


def decode(incoming: Incoming) -> Message:
    reader = pmt_values.Reader(incoming.parts[0], incoming.limits)
    value = reader.value()
    if reader.rest:
        raise Rejected("undecodable", f"{len(reader.rest)} bytes follow the message's PMT")
    match value:
        case dict():
            return Message(Batch.from_records([value]), records=True)
        case [dict() | None as metadata, np.ndarray() as samples]:
            return Message(frames.to_batch(samples, metadata or {}), records=True)
        case [str(name), content]:
            return Message(Batch.from_records([{name: content}]), records=True)
    raise Rejected("undecodable", f"expected {LAYOUT}, got another PMT")


def encode(message: Message, topic: bool) -> Iterator[tuple[int, list[Part]]]:
    """A PDU if there is an array, or else a dictionary. The message blocks know no topics."""
    names = frames.array_names(message.batch)

    def encode_row(row: Row) -> tuple[int, list[Part]]:
        if not names:
            return 1, [pmt_values.dump(row)]
        array = frames.pop_array(row, names)
        return 1, [pmt_values.dump_pair(row, array)]

    pieces = plain.in_pieces(message.batch, seconds=True)
    return map(encode_row, (row for piece in pieces for row in piece))
