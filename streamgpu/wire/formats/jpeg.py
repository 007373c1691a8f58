"""A JPEG file as it is, with no header."""

import re
import struct

import numpy as np

from streamgpu.model.batch import Batch
from streamgpu.model.errors import Rejected
from streamgpu.model.image_file import ImageFile
from streamgpu.model.message import Message, MessageLimits
from streamgpu.wire.incoming import Incoming
from streamgpu.wire.limits import check_pixels
from streamgpu.wire.parts import Part

LAYOUT = "[JPEG file], perhaps after a topic"

_MARKER = re.compile(rb"\xff[^\x00\x01\xd0-\xd8\xff]")  # those that are followed by a length
_END = re.compile(rb"\xff\xd9")
_START_OF_FRAME = frozenset(range(0xC0, 0xD0)) - {0xC4, 0xC8, 0xCC}
_BASELINE, _START_OF_SCAN = 0xC0, 0xDA
_BYTE = np.dtype(np.uint8)
_MAX_SEGMENTS = 4096


def is_file(part: Part) -> bool:
    return part[:3] == b"\xff\xd8\xff"


def recognises(incoming: Incoming) -> bool:
    return len(incoming.parts) <= 2 and is_file(incoming.parts[-1])


def decode(incoming: Incoming) -> Message:
    source = incoming.topic(1)
    return Message(Batch(1, {}), source, image=read(incoming.parts[-1], incoming.limits))


def read(file: Part, limits: MessageLimits) -> ImageFile:
    (marker, bits, height, width, channels), scan = _read_header(file)
    check_pixels(height, width, limits)
    # libjpeg may fill in what is missing with grey. Some cameras pad the file after its end.
    if file[-2:] != b"\xff\xd9" and not _END.search(file, scan):
        raise Rejected("undecodable", "the JPEG image is truncated")
    if bits != 8 or not height or not width:
        cause = f"the JPEG image is {width}x{height} with {bits} bits; it needs a size, and 8 bits"
        raise Rejected("undecodable", cause)
    shape = (height, width) if channels == 1 else (height, width, 3)
    return ImageFile(file, "JPEG", _BYTE, shape, marker == _BASELINE and channels in (1, 3))


def _read_header(file: Part) -> tuple[tuple[int, ...], int]:
    """The frame's marker and fields, and where the pixels start, stepping over any thumbnail."""
    frame, position = None, 2
    for _ in range(_MAX_SEGMENTS):
        marker = _MARKER.search(file, position)
        if not marker or marker.end() + 8 > len(file):
            break
        position = marker.end()
        kind = file[position - 1]
        if kind in _START_OF_FRAME:
            frame = frame or (kind, *struct.unpack_from(">BHHB", file, position + 2))
        elif kind == _START_OF_SCAN and frame:
            return frame, position
        position += file[position] << 8 | file[position + 1]
    raise Rejected("undecodable", "the JPEG image is truncated or damaged in its header")
