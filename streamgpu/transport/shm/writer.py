"""The sending end: gives each message to one reader, or to all."""

import array
import fcntl
import math
import socket
import sys
import termios
import time
from collections.abc import Iterator, Sequence
from contextlib import suppress
from itertools import count
from typing import Any

import msgpack

from streamgpu.model.errors import Error
from streamgpu.transport.patience import Patience
from streamgpu.transport.shm import PACKET_BYTES, SENDER_GREETING, VERSION
from streamgpu.transport.shm.parcel import Parcel, aligned
from streamgpu.transport.shm.peers import Peers
from streamgpu.transport.shm.ring import FIRST_BYTES, MOST_BYTES, Cell, Ring

_NEWS_EVERY = 0.001
_BUFFER_BYTES = 4 << 20  # or the system's most, net.core.wmem_max


class _Link:
    def __init__(self, connection: socket.socket, was_bound: bool) -> None:
        self.socket = connection
        # What connects to us may only be checking that we are there, so it has to speak first.
        self.is_reading = not was_bound
        self.patience = math.inf
        self.is_lagging = self.is_full = False
        self.ring: Ring | None = None
        self._shared: Ring | None = None
        self._tickets = count()
        connection.setsockopt(socket.SOL_SOCKET, socket.SO_SNDBUF, _BUFFER_BYTES)
        self._buffer_bytes = connection.getsockopt(socket.SOL_SOCKET, socket.SO_SNDBUF)
        if was_bound:
            with suppress(OSError):
                connection.send(SENDER_GREETING, socket.MSG_NOSIGNAL)

    def takes_packets(self) -> bool:
        """A poll would say no once a quarter of the buffer is used."""
        unread = fcntl.ioctl(self.socket, termios.TIOCOUTQ, bytes(4))
        return int.from_bytes(unread, sys.byteorder) < self._buffer_bytes

    def ring_for(self, size: int) -> Ring:
        if not self.ring:
            self.ring = Ring(size, FIRST_BYTES)
        elif size > self.ring.cell_bytes:
            # The margin keeps sizes that creep up from making a ring each.
            self.ring = Ring(max(size, aligned(self.ring.cell_bytes * 3 // 2)), self.ring.budget)
        return self.ring

    def has_cell(self, size: int) -> bool:
        ring = self.ring_for(size)
        if ring.can_grow and not ring.has_room(math.inf):
            with suppress(OSError, ValueError, TypeError, OverflowError):
                self.read_credits()
            if not ring.has_room(math.inf):
                ring.can_grow = False
                with suppress(Error):  # the one that it has will do
                    ring = self.ring = Ring(ring.cell_bytes, MOST_BYTES)
        return ring.has_room(self.patience)

    def has_room(self, parcel: Parcel) -> bool:
        if self.is_full or not parcel.cell_bytes or parcel.home_in(self.ring):
            return not self.is_full
        return self.has_cell(parcel.cell_bytes)

    def send(self, parcel: Parcel) -> None:
        if not parcel.cell_bytes:
            self._write([VERSION, parcel.entries(None)])
            return
        ring, ticket = self.ring_for(parcel.cell_bytes), next(self._tickets)
        cell = parcel.home_in(ring) or Cell(ring)
        self._write([VERSION, parcel.entries(cell), ticket, cell.group], ring)
        cell.lend(ticket)

    def read_credits(self) -> None:
        """Returns if the reader has left, and raises `BlockingIOError` if it is still there."""
        while packet := self.socket.recv(PACKET_BYTES):
            news = msgpack.unpackb(packet)
            if type(news) is int:
                self.is_reading, self.patience = True, news / 1000
                continue
            for ticket in array.array("Q", news):
                if self.ring:
                    self.ring.credit(ticket)

    def close(self) -> None:
        self.socket.close()

    def _write(self, fields: list[Any], ring: Ring | None = None) -> None:
        rights = []
        if ring and ring is not self._shared:
            rights = [(socket.SOL_SOCKET, socket.SCM_RIGHTS, array.array("i", [ring.descriptor]))]
        self.socket.sendmsg([msgpack.packb(fields)], rights, socket.MSG_NOSIGNAL)
        self._shared = ring or self._shared


class Writer:
    """What it has sent outlasts it, so closing never waits."""

    def __init__(
        self, ends: Sequence[tuple[str, bool]], *, broadcasts: bool, timeout: float | None = None
    ) -> None:
        self._peers, self._broadcasts = Peers(ends, _Link), broadcasts
        self.descriptor = self._peers.descriptor
        self._patience = Patience(timeout)
        self._waits_until: float | None = None
        self._news_at, self._turn = 0.0, 0

    @property
    def has_reader(self) -> bool:
        return any(self._looks())

    @property
    def is_crowded(self) -> bool:
        return any(link.ring and link.ring.is_crowded for link in self._peers.links.values())

    def reserve(self, size: int) -> Cell | None:
        """Room to write parts in, for `offer`."""
        size = aligned(size)
        for readers in self._looks():
            for link in readers:
                if link.has_cell(size):
                    return Cell(link.ring_for(size))
        return None

    def offer(self, parts: Sequence[Any], cell: Cell | None = None) -> bool:
        """Send, if that takes no waiting. Parts that lie in `cell` may go without a copy."""
        parcel = Parcel(parts, cell)
        if self._broadcasts:
            return self._broadcast(parcel)
        for readers in self._looks():
            homes = [link for link in readers if parcel.home_in(link.ring)]
            if any(self._deliver(link, parcel) for link in homes or readers):
                return True
        return False

    def tend(self, timeout: float = 0) -> bool:
        """Take note of credits, and of readers that came or left. Says whether there were any."""
        news = self._peers.ready(timeout)
        for link in news:
            if link.is_full:
                self._set_full(link, False)
            try:
                link.read_credits()
            except BlockingIOError:
                continue
            except OSError:
                pass
            except (ValueError, TypeError, OverflowError):
                self._peers.warn("a peer is no reader; are both ends sending?")
            self._peers.drop(link)
        self._peers.mend()
        self._news_at = time.monotonic() + _NEWS_EVERY
        return bool(news)

    def close(self, linger: float = 0) -> None:
        self._peers.close()

    def _looks(self) -> Iterator[list[_Link]]:
        """The readers, from the one whose turn it is: by recent news, and then by the latest."""
        if time.monotonic() < self._news_at:
            yield self._readers()
        self.tend()
        yield self._readers()

    def _readers(self) -> list[_Link]:
        readers = [link for link in self._peers.links.values() if link.is_reading]
        first = self._turn % (len(readers) or 1)
        return readers[first:] + readers[:first]

    def _broadcast(self, parcel: Parcel) -> bool:
        """Waits a little for those that have kept up so far, and then goes on without them."""
        for readers in self._looks():
            awaited = [link for link in readers if not link.is_lagging]
            self._find_full(awaited)
            if (is_ready := all(link.has_room(parcel) for link in awaited)) and awaited:
                break
        if not is_ready:
            self._waits_until = self._waits_until or time.monotonic() + self._patience.begin()
            if time.monotonic() < self._waits_until:
                return False
        if self._waits_until:
            self._patience.end(is_ready)
            self._waits_until = None
        for link in readers:
            link.is_lagging = not self._deliver(link, parcel)
        return True

    def _find_full(self, links: list[_Link]) -> None:
        for link in links:
            if not link.takes_packets():
                self._set_full(link, True)

    def _set_full(self, link: _Link, is_full: bool) -> None:
        link.is_full = is_full
        self._peers.watch_room(link, is_full)

    def _deliver(self, link: _Link, parcel: Parcel) -> bool:
        if not link.has_room(parcel):
            return False
        try:
            link.send(parcel)
        except BlockingIOError:
            self._set_full(link, True)
            return False
        except OSError:
            self._peers.drop(link)
            return False
        self._turn += 1
        return True
