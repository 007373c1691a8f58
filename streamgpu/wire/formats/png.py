"""A PNG file as it is, with no header."""

import re
import struct

import numpy as np

from streamgpu.model.errors import Rejected
from streamgpu.model.image_file import ImageFile
from streamgpu.model.message import Message, MessageLimits
from streamgpu.wire import frames
from streamgpu.wire.incoming import Incoming
from streamgpu.wire.limits import check_pixels
from streamgpu.wire.parts import Part

LAYOUT = "[PNG file], perhaps after a topic"

_END = re.compile(rb"IEND\xaeB`\x82")
_GRAY, _ALPHA = 0, 4
_MAX_CHUNKS = 4096


def is_file(part: Part) -> bool:
    return part[:8] == b"\x89PNG\r\n\x1a\n"


def recognises(incoming: Incoming) -> bool:
    return len(incoming.parts) <= 2 and is_file(incoming.parts[-1])


def decode(incoming: Incoming) -> Message:
    return frames.of_file(incoming.topic(1), read(incoming.parts[-1], incoming.limits))


def read(file: Part, limits: MessageLimits) -> ImageFile:
    if len(file) < 26 or file[12:16] != b"IHDR":
        raise Rejected("undecodable", "the PNG image is truncated or damaged in its header")
    width, height, bits, color = struct.unpack_from(">IIBB", file, 16)
    check_pixels(height, width, limits)
    if not _END.match(file[-8:]) and not _END.search(file):
        raise Rejected("undecodable", "the PNG image is truncated")
    is_keyed = b"tRNS" in _chunk_kinds(file)  # OpenCV gives transparent colours a fourth channel
    channels = () if color == _GRAY else (4,) if color & _ALPHA or is_keyed else (3,)
    return ImageFile(
        file, "PNG", np.dtype("u2" if bits == 16 else "u1"), (height, width, *channels)
    )


def _chunk_kinds(file: Part) -> set[bytes]:
    """Of those before the pixels, or in an animation of all.

    OpenCV allocates each of these at the length that it claims, so it must really be there.
    """
    kinds, position = set[bytes](), 8
    for _ in range(_MAX_CHUNKS):
        kinds.add(kind := bytes(file[position + 4 : position + 8]))
        position += 12 + int.from_bytes(file[position : position + 4])
        if position > len(file):
            break
        if kind == b"IEND" or (kind == b"IDAT" and b"acTL" not in kinds):
            return kinds
    raise Rejected("undecodable", "the PNG image is damaged, or has too many chunks")
