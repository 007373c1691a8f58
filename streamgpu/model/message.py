"""A decoded message, and the limits that it was held to."""

from dataclasses import dataclass
from typing import Any, Literal, NamedTuple, TypeAlias

from streamgpu.model.batch import Batch
from streamgpu.model.image_file import ImageFile

LONGEST_NAME = 1024
"""Of a source. A longer one is cut short."""


class Series(NamedTuple):
    """A message's place in a detector's series of frames."""

    id: int
    event: Literal["start", "frame", "end"]
    values: dict[str, Any] | None = None
    """What a start says. One that can't be read is a `Rejected`, for whoever asks for it."""
    is_by_channel: bool = False
    """Each `channel` is a stream."""


@dataclass(slots=True)
class Message:
    """The rows that one sender sent at once. Arrays may be read-only views of the wire's bytes."""

    batch: Batch
    source: str | None = None
    """The sender's own name, if it gave one."""
    epoch: int | None = None
    """Random for each start of the sender."""
    index: int | None = None
    """How many rows the sender had sent under this name in this epoch. A jump is a loss."""
    records: bool = False
    """Rows are free-form records: an absent field is null, and a list of numbers is an array."""
    image: ImageFile | None = None
    """The file that `data` came as. After a lazy decoder, the batch has no such column yet.

    With several rows, that column has each row's file, and this is the first."""
    wire_bytes: int = 0
    is_joined: bool = False
    """Its rows were sent as a message each, and so are better not kept together at any cost."""
    sent_at: int | None = None
    """Stands in for the time of arrival, if the message may be sent again."""
    series: Series | None = None


Content: TypeAlias = list[memoryview] | Message
"""A message's parts, where they arrived; or several messages that were decoded as one."""


@dataclass(frozen=True, slots=True)
class MessageLimits:
    """What one message may hold. Decoders check these before they allocate."""

    message_size: int = 256 << 20
    """Bytes, over all parts."""
    pixels: int = 1 << 27
    """Width times height of one image, compressed or not."""
    parts: int = 256
    nesting: int = 32
    """Depth of lists and maps."""
    rows: int = 1 << 24
