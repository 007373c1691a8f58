"""The receiving end."""

import math
import socket
from collections import deque
from collections.abc import Callable, Iterator, Sequence
from typing import Any

from streamgpu.model.errors import Rejected
from streamgpu.model.message import Content
from streamgpu.transport.inlet import Arrival, Requester
from streamgpu.transport.shm.inbound import Arrived, Inbound, Join, Orphans, Pin
from streamgpu.transport.shm.peers import Peers
from streamgpu.transport.shm.ring import FIRST_BYTES

# Milliseconds, for `Ring.has_room`. A reader that never drops needs the spare only where something
# keeps its cells for long, like an output's queue, or garbage that isn't collected yet.
_PATIENCE, _DROPPING_PATIENCE = 1000, 50
_TURN = 12  # packets
_SHORTEST_BACKLOG = 4


class Reader:
    """An `Inlet`. Writers take turns, and what one sent is read even after it has left."""

    link_descriptor = None
    has_requests = False

    def __init__(
        self,
        ends: Sequence[tuple[str, bool]],
        on_reject: Callable[[Rejected], object],
        *,
        pin: Pin | None = None,
        join: Join | None = None,
        drops: bool = False,
        budget: float = math.inf,
    ) -> None:
        """`budget` is the bytes of rings that may be kept after their writers are done."""
        orphans = Orphans(budget)
        patience = _DROPPING_PATIENCE if drops else _PATIENCE
        # Closing never waits, so writers that come and go could leave any number of unread rings.
        backlog = int(min(max(budget / FIRST_BYTES, _SHORTEST_BACKLOG), socket.SOMAXCONN))
        self._peers = Peers(
            ends, lambda link, _: Inbound(link, patience, pin, join, orphans), backlog
        )
        self._on_reject, self._turn = on_reject, _TURN if join else 1
        self.descriptor = self._peers.descriptor
        self._ready: deque[Inbound] = deque()
        self._arrived: deque[Arrived] = deque()

    @property
    def needs_tending(self) -> bool:
        return self._peers.needs_mending

    def receive(self) -> Arrival | None:
        has_looked = False
        while True:
            if self._arrived:
                if not isinstance(arrived := self._arrived.popleft(), Rejected):
                    return arrived, None
                self._on_reject(arrived)
            elif self._ready:
                link = self._ready.popleft()
                self._arrived.extend(link.read(self._turn))
                if link.has_ended:
                    self._peers.drop(link)
            elif has_looked:  # only once, so that a flood of bad packets holds nobody up
                return None
            else:
                self._ready.extend(self._peers.ready())
                has_looked = True

    def last_messages(self) -> Iterator[Content]:
        """Writers are turned away first, and so keep what they haven't sent for another reader."""
        self._peers.stop_receiving()
        while (arrival := self.receive()) or self._peers.ready():
            if arrival:
                yield arrival[0]

    def reply(self, requester: Requester, parts: Sequence[Any]) -> None:
        """There are no requests."""

    def read_ahead(self) -> None:
        """A ring has its own room."""

    def read_links(self) -> None:
        """`receive` sees to that."""

    def tend(self, is_reading: bool = True) -> None:
        self._peers.mend()

    def close(self, linger: float = 0) -> None:
        self._ready.clear()
        self._arrived.clear()
        self._peers.close()
