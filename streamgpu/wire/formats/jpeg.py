"""A JPEG file as it is, with no header."""

import re
import struct
from collections.abc import Iterator

import numpy as np

from streamgpu.model.batch import Row
from streamgpu.model.errors import Rejected
from streamgpu.model.image_file import ImageFile
from streamgpu.model.message import Message, MessageLimits
from streamgpu.wire import frames
from streamgpu.wire.incoming import Incoming
from streamgpu.wire.limits import check_pixels
from streamgpu.wire.parts import Part, from_name

LAYOUT = "[JPEG file], perhaps after a topic"

_MARKER = re.compile(rb"\xff[^\x00\x01\xd0-\xd8\xff]")  # those that are followed by a length
_NO_LENGTH = frozenset({0x00, 0x01, *range(0xD0, 0xD9), 0xFF})
_END = re.compile(rb"\xff\xd9")
_START_OF_FRAME = frozenset(range(0xC0, 0xD0)) - {0xC4, 0xC8, 0xCC}
_BASELINE, _HUFFMAN_TABLES, _START_OF_SCAN, _ADOBE = 0xC0, 0xC4, 0xDA, 0xEE
_BYTE = np.dtype(np.uint8)
_MAX_SEGMENTS = 4096


def is_file(part: Part) -> bool:
    return part[:3] == b"\xff\xd8\xff"


def recognises(incoming: Incoming) -> bool:
    return len(incoming.parts) <= 2 and is_file(incoming.parts[-1])


def decode(incoming: Incoming) -> Message:
    return frames.of_file(incoming.topic(1), read(incoming.parts[-1], incoming.limits))


def read(file: Part, limits: MessageLimits) -> ImageFile:
    segments = _find_segments(file)
    kind = next(filter(_START_OF_FRAME.__contains__, segments), None)
    if kind is None or _START_OF_SCAN not in segments:
        raise Rejected("undecodable", "the JPEG image is truncated or damaged in its header")
    bits, height, width, channels, first_id = struct.unpack_from(">BHHBB", file, segments[kind])
    check_pixels(height, width, limits)
    # libjpeg may fill in what is missing with grey. Some cameras pad the file after its end.
    if file[-2:] != b"\xff\xd9" and not _END.search(file, segments[_START_OF_SCAN]):
        raise Rejected("undecodable", "the JPEG image is truncated")
    if bits != 8 or not height or not width:
        cause = f"the JPEG image is {width}x{height} with {bits} bits; it needs a size, and 8 bits"
        raise Rejected("undecodable", cause)
    adobe = segments.get(_ADOBE)
    is_rgb = first_id == ord("R") or (adobe and file[adobe + 11 : adobe + 12] == b"\0")
    is_usual = channels == 1 or (channels == 3 and not is_rgb)
    shape = (height, width) if channels == 1 else (height, width, 3)
    is_plain = is_usual and kind == _BASELINE and _HUFFMAN_TABLES in segments
    return ImageFile(file, "JPEG", _BYTE, shape, is_plain)


def _find_segments(file: Part) -> dict[int, int]:
    """Where the first of each kind has its fields, up to the scan, stepping over any thumbnail."""
    segments: dict[int, int] = {}
    position, last = 2, len(file) - 11
    for _ in range(_MAX_SEGMENTS):
        # Searching is slower, and only needed where there are stray bytes.
        if position <= last and (file[position] != 0xFF or file[position + 1] in _NO_LENGTH):
            position = marker.start() if (marker := _MARKER.search(file, position)) else len(file)
        if position > last:
            break
        segments.setdefault(kind := file[position + 1], position + 4)
        if kind == _START_OF_SCAN:
            break
        position += 2 + (file[position + 2] << 8 | file[position + 3])
    return segments


def encode(message: Message, topic: bool) -> Iterator[tuple[int, list[Part]]]:
    """Each row's one file, which the step `encode` made."""

    def encode_row(row: Row) -> tuple[int, list[Part]]:
        file = row[require_file(row)]
        return 1, [from_name(row.get("stream", "")), file] if topic else [file]

    return map(encode_row, message.batch.to_rows())


def find_file(row: Row) -> str | None:
    """The last column that holds a JPEG file."""
    return next((n for n in reversed(row) if type(row[n]) is bytes and is_file(row[n])), None)


def require_file(row: Row) -> str:
    if (name := find_file(row)) is None:
        raise Rejected("format", "the row has no image; filter such rows, or change `send`")
    return name
