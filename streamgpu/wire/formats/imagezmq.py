"""imagezmq: a JSON header in which `msg` names the sender, then raw pixels or a JPEG file."""

from collections.abc import Iterator

from streamgpu.model.batch import Row
from streamgpu.model.message import Message
from streamgpu.wire import frames
from streamgpu.wire.encodings import json_values, plain
from streamgpu.wire.formats import jpeg, png
from streamgpu.wire.incoming import Incoming
from streamgpu.wire.parts import Part, to_name

LAYOUT = "[JSON header with msg, dtype and shape, raw bytes] or [JSON header, JPEG or PNG file]"


def recognises(incoming: Incoming) -> bool:
    header, payload = incoming.header, incoming.parts[-1]
    if "dtype" in header and "shape" in header:
        return "msg" in header
    # Hand-written senders copy this layout with keys of their own, and send_jpg takes any file.
    return bool(header) and (jpeg.is_file(payload) or png.is_file(payload))


def decode(incoming: Incoming) -> Message:
    header, payload = incoming.header, incoming.parts[-1]
    source = incoming.topic(2)
    if source is None and type(header.get("msg")) in (str, int):
        source = to_name(header.pop("msg")) or None
    if "dtype" in header and "shape" in header:
        return frames.to_message(header, source, incoming)
    image = (jpeg if jpeg.is_file(payload) else png).read(payload, incoming.limits)
    return frames.of_file(source, image, header)


def encode(message: Message, topic: bool) -> Iterator[tuple[int, list[Part]]]:
    """There is never a topic: a hub reads exactly two parts. A JPEG file goes as by `send_jpg`."""
    if not any(column.is_array for column in message.batch.columns.values()):
        rows = plain.rows(message.batch, seconds=True)
        if any(map(jpeg.find_file, rows)):
            return map(_file_to_parts, rows)
    return frames.each_row(message, _to_parts)


def _file_to_parts(row: Row) -> tuple[int, list[Part]]:
    return 1, _to_parts(row, row.pop(jpeg.require_file(row)))


def _to_parts(header: Row, payload: Part) -> list[Part]:
    header["msg"] = header.get("stream", "")
    return [json_values.dump(header), payload]
