"""A PNG file as it is, with no header."""

import re
import struct

from streamgpu.model.errors import Rejected
from streamgpu.model.message import Message, MessageLimits
from streamgpu.model.schema import Array
from streamgpu.wire import frames, images
from streamgpu.wire.incoming import Incoming
from streamgpu.wire.limits import check_pixels
from streamgpu.wire.parts import Part

LAYOUT = "[PNG file], perhaps after a topic"

_END = re.compile(rb"IEND\xaeB`\x82")


def is_file(part: Part) -> bool:
    return part[:8] == b"\x89PNG\r\n\x1a\n"


def recognises(incoming: Incoming) -> bool:
    return len(incoming.parts) <= 2 and is_file(incoming.parts[-1])


def decode(incoming: Incoming) -> Message:
    source = incoming.topic(1)
    image = pixels(incoming.parts[-1], incoming.limits)
    return Message(frames.to_batch(image, {}), source, compressed=True)


def pixels(file: Part, limits: MessageLimits) -> Array:
    if len(file) < 24 or file[12:16] != b"IHDR":
        raise Rejected("undecodable", "the PNG image is truncated or damaged in its header")
    width, height = struct.unpack_from(">II", file, 16)
    check_pixels(height, width, limits)
    if not _END.match(file[-8:]) and not _END.search(file):
        raise Rejected("undecodable", "the PNG image is truncated")
    return images.decompress(file, "PNG")
