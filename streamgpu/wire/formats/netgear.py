"""VidGear's NetGear: a JSON header, then a JPEG file or raw pixels. A lone header ends a stream."""

import re
from collections.abc import Sequence
from typing import Any

from streamgpu.model.batch import Batch
from streamgpu.model.errors import Rejected
from streamgpu.model.message import Message
from streamgpu.wire import frames
from streamgpu.wire.encodings import json_values, plain
from streamgpu.wire.formats import jpeg
from streamgpu.wire.incoming import Incoming
from streamgpu.wire.parts import ERROR, Part, to_name

LAYOUT = "[NetGear's JSON header, JPEG file or raw bytes]"
END_KEY = "terminate_flag"

_END = re.compile(rb'\{"terminate_flag": ?true(?:, ?"port": ?"?\d+"?)?\}\Z')
_FRAME = re.compile(rb'\{(?:"port": ?"?\d+"?, ?)?"terminate_flag": ?false, ?"compression"')


def recognises(incoming: Incoming) -> bool:
    parts, header = incoming.parts, incoming.header
    if header:
        return END_KEY in header and "compression" in header and len(parts) == 2
    return len(parts) == 1 and _END.match(parts[0]) is not None


def decode(incoming: Incoming) -> Message:
    header = incoming.header or json_values.load(incoming.parts[0], incoming.limits)
    # Several servers have a port each, which is the only name that they give.
    source = to_name(port) if type(port := header.get("port")) in (str, int) else None
    if header[END_KEY]:
        return Message(Batch(0, {}), source)
    metadata = _metadata(header.get("message"))
    if not header["compression"]:
        layout = {"dtype": header.get("dtype"), "shape": header.get("shape")}
        return frames.to_message(metadata | layout, source, incoming)
    if not jpeg.is_file(payload := incoming.parts[1]):
        raise Rejected("undecodable", "NetGear's header says that a JPEG file follows; none does")
    # Whatever `colorspace` the sender's array had, the file holds true colours.
    return frames.of_file(source, jpeg.read(payload, incoming.limits), metadata)


def _metadata(message: Any) -> dict[str, Any]:
    if type(message) is not dict:
        return {} if message is None else {"message": message}
    return {f"{key}_" if key in ("dtype", "shape") else key: message[key] for key in message}


def awaits_reply(parts: Sequence[Part]) -> bool:
    """Whether its sender waits for `reply`, if its socket is one that can receive."""
    return len(parts) == 2 and _FRAME.match(parts[0]) is not None


def reply(address: str, rows: Message | None = None, error: str | None = None) -> list[Part]:
    """What the sender's `send` returns.

    A header doesn't tell its sender's mode. So this is what the bidirectional and the multi-client
    modes need, in the one part that the plain mode reads and ignores.
    """
    data: Any = rows and plain.rows(rows.batch, seconds=True)
    data = data if error is None else ERROR.decode() + error
    port = address.rpartition(":")[2]
    return [json_values.dump({"port": port, "return_type": type(data).__name__, "data": data})]
