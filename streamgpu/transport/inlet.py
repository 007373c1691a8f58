"""What the receiver needs from an input's socket."""

from collections.abc import Iterable, Sequence
from typing import Any, NamedTuple, Protocol, TypeAlias

from streamgpu.model.message import Content


class Requester(NamedTuple):
    """Where a reply goes."""

    envelope: list[bytes]
    descriptor: int


Arrival: TypeAlias = tuple[Content, Requester | None]
"""A message, and who waits for its reply."""


class Inlet(Protocol):
    """Belongs to the receiver's thread, and never waits. Only `reply` is called from others."""

    descriptor: int
    """Becomes readable when a message arrives after `receive` has given None."""
    has_requests: bool

    @property
    def link_descriptor(self) -> int | None:
        """Becomes readable when there is something for `read_links`."""

    @property
    def needs_tending(self) -> bool:
        """Whether to call `tend` again soon, even if nothing happens."""

    def receive(self) -> Arrival | None: ...

    def read_ahead(self) -> None:
        """`receive` is called soon. Make room for more until then, if more at once cost less."""

    def last_messages(self) -> Iterable[Content]:
        """At a drain, all that has been sent, if there is a way to make that finite."""

    def reply(self, requester: Requester, parts: Sequence[Any]) -> None:
        """Queue a reply, for `tend` or `close` to send."""

    def read_links(self) -> None:
        """Take note of peers that came or left."""

    def tend(self, is_reading: bool) -> None:
        """Send what is owed, and mend connections. It is called for every message."""

    def close(self, linger: float) -> None: ...
