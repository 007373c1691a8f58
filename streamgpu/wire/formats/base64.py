"""A JPEG file as base64 text, as SmoothStream and the scripts that follow it send."""

import binascii
import re
from collections.abc import Iterator

from streamgpu.model.batch import Row
from streamgpu.model.errors import Rejected
from streamgpu.model.message import Message
from streamgpu.wire import frames, records
from streamgpu.wire.formats import jpeg
from streamgpu.wire.incoming import Incoming
from streamgpu.wire.parts import Part

LAYOUT = "[JPEG file as base64 text], perhaps after a topic"

_URL = b"data:image/jpeg;base64,"
_OPENING = re.compile(b"(?:%s)?/9j/" % _URL)


def is_file(part: Part) -> bool:
    return _OPENING.match(part) is not None


def recognises(incoming: Incoming) -> bool:
    return not incoming.header and records.find(incoming, _OPENING) is not None


def decode(incoming: Incoming) -> Message:
    source, text = records.split(incoming, _OPENING)
    try:
        # Not strictly, as MIME's encoders break lines.
        file = binascii.a2b_base64(text[len(_URL) :] if text[: len(_URL)] == _URL else text)
    except binascii.Error:
        raise Rejected("undecodable", "the base64 text is truncated or damaged") from None
    return frames.of_file(source, jpeg.read(file, incoming.limits))


def encode(message: Message, topic: bool) -> Iterator[tuple[int, list[Part]]]:
    """There is never a topic: a viewer takes each part for an image."""

    def encode_row(row: Row) -> tuple[int, list[Part]]:
        return 1, [binascii.b2a_base64(row[jpeg.require_file(row)], newline=False)]

    return map(encode_row, message.batch.to_rows())
