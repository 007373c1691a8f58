"""A message in, parts out. Large parts are views of the batch's arrays, not copies."""

from collections.abc import Iterator

from streamgpu.model.message import Message
from streamgpu.wire.formats import find_writer
from streamgpu.wire.parts import Part

BATCH_FORMATS = ("native", "arrow")
"""These give one message for a batch, and the others one for each row."""


def encode(format: str, message: Message, *, topic: bool) -> Iterator[tuple[int, list[Part]]]:
    """The number of rows and the parts of each message to send.

    Where `numpy` or `imagezmq` can't carry a row, `next` raises `Rejected("format", ...)` in that
    row's place, and the iterator then goes on with the next row.
    """
    return find_writer(format).encode(message, topic)
