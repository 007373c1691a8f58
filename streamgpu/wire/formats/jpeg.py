"""A JPEG file as it is, with no header."""

import re
import struct

from streamgpu.model.errors import Rejected
from streamgpu.model.message import Message, MessageLimits
from streamgpu.model.schema import Array
from streamgpu.wire import frames, images
from streamgpu.wire.incoming import Incoming
from streamgpu.wire.limits import check_pixels
from streamgpu.wire.parts import Part

LAYOUT = "[JPEG file], perhaps after a topic"

_MARKER = re.compile(rb"\xff[^\x00\x01\xd0-\xd8\xff]")  # those that are followed by a length
_END = re.compile(rb"\xff\xd9")
_START_OF_FRAME = frozenset(range(0xC0, 0xD0)) - {0xC4, 0xC8, 0xCC}
_START_OF_SCAN = 0xDA
_MAX_SEGMENTS = 4096


def is_file(part: Part) -> bool:
    return part[:3] == b"\xff\xd8\xff"


def recognises(incoming: Incoming) -> bool:
    return len(incoming.parts) <= 2 and is_file(incoming.parts[-1])


def decode(incoming: Incoming) -> Message:
    source = incoming.topic(1)
    image = pixels(incoming.parts[-1], incoming.limits)
    return Message(frames.to_batch(image, {}), source, compressed=True)


def pixels(file: Part, limits: MessageLimits) -> Array:
    height, width, scan = _read_header(file)
    check_pixels(height, width, limits)
    # libjpeg may fill in what is missing with grey. Some cameras pad the file after its end.
    if file[-2:] != b"\xff\xd9" and not _END.search(file, scan):
        raise Rejected("undecodable", "the JPEG image is truncated")
    return images.decompress(file, "JPEG")


def _read_header(file: Part) -> tuple[int, int, int]:
    """The height, the width and where the pixels start, stepping over any thumbnail."""
    size, position = None, 2
    for _ in range(_MAX_SEGMENTS):
        marker = _MARKER.search(file, position)
        if not marker or marker.end() + 7 > len(file):
            break
        position = marker.end()
        length, _, height, width = struct.unpack_from(">HBHH", file, position)
        if file[position - 1] in _START_OF_FRAME:
            size = size or (height, width)
        elif file[position - 1] == _START_OF_SCAN and size:
            return *size, position
        position += length
    raise Rejected("undecodable", "the JPEG image is truncated or damaged in its header")
