"""Arrow IPC: a whole stream or file in one part. pyarrow is imported only once one is met."""

import re
from collections.abc import Iterator
from importlib.util import find_spec

from streamgpu.model.errors import Rejected
from streamgpu.model.message import Message
from streamgpu.wire.incoming import Incoming
from streamgpu.wire.parts import Part, from_name

LAYOUT = "[Arrow IPC stream or file], perhaps after a topic"
MISSING = "Arrow needs pyarrow: pip install 'streamgpu[arrow]'"

_OPENING = re.compile(rb"(ARROW1\0+)?\xff\xff\xff\xff")


def is_installed() -> bool:
    return find_spec("pyarrow") is not None


def recognises(incoming: Incoming) -> bool:
    parts = incoming.parts
    return len(parts) <= 2 and not incoming.header and _OPENING.match(parts[-1]) is not None


def decode(incoming: Incoming) -> Message:
    try:
        from streamgpu.wire.encodings import arrow_reading
    except ImportError:
        raise Rejected("undecodable", MISSING) from None
    # A file is a stream between a signature and an index.
    opening = _OPENING.match(incoming.parts[-1])
    stream = memoryview(incoming.parts[-1])[opening.end() - 4 if opening else 0 :]
    return Message(arrow_reading.read(stream, incoming.limits), incoming.topic(1), records=True)


def encode(message: Message, topic: bool) -> Iterator[tuple[int, list[Part]]]:
    from streamgpu.wire.encodings import arrow_writing

    stream = arrow_writing.write(message.batch)
    yield message.batch.rows, [from_name(message.source or ""), stream] if topic else [stream]
