"""The receiving end: lends each message where it lies, until nothing refers to it."""

import array
import mmap
import os
import socket
import threading
import weakref
from collections import deque
from collections.abc import Callable, Sequence
from contextlib import suppress
from typing import Any, TypeAlias

import msgpack
import numpy as np

from streamgpu.model.errors import Rejected
from streamgpu.model.schema import Array
from streamgpu.transport.inlet import Incoming, Requester
from streamgpu.transport.shm import PACKET_BYTES, VERSION
from streamgpu.transport.shm.peers import Peers
from streamgpu.transport.shm.ring import map_ring

Pin: TypeAlias = Callable[[Array], Callable[[], None]]
"""Prepares a ring for use, and gives what undoes that."""

# Milliseconds, for `Ring.has_room`. A reader that never drops needs the spare only where something
# keeps its cells for long, like an output's queue, or garbage that isn't collected yet.
_PATIENCE, _DROPPING_PATIENCE = 1000, 50
_MOST_CREDITS = 1024
# Plain integers, as arithmetic on enums is slow.
_RIGHTS_BYTES, _CLOSE_ON_EXEC = socket.CMSG_SPACE(4), int(socket.MSG_CMSG_CLOEXEC)
_CUT = int(socket.MSG_TRUNC | socket.MSG_CTRUNC)


class _Link:
    def __init__(self, connection: socket.socket, patience: int) -> None:
        self.socket = connection
        self.ring: memoryview | None = None
        self._owed: list[int] = []
        self._lock = threading.RLock()  # a garbage collection may give a credit within another
        self._send(patience)

    def parts(self, packet: bytes) -> list[memoryview]:
        try:
            version, entries, *lease = msgpack.unpackb(packet, use_list=False)
            if version != VERSION:
                raise _malformed(f"its version is not {VERSION}; upgrade the older end")
            if not lease:
                return [memoryview(entry) for entry in entries]
            ticket, group = lease
            if type(ticket) is not int or type(group) is not int:
                raise TypeError
            return self._lend(entries, ticket, group)
        except Rejected:
            raise
        except (ValueError, TypeError):
            raise _malformed("it is not a message; are both ends receiving?") from None

    def _lend(self, entries: Any, ticket: int, group: int) -> list[memoryview]:
        # Whatever views a part keeps this array, whose end is so the message's.
        lease = np.frombuffer(self.ring or b"", np.uint8)
        weakref.finalize(lease, self._credit, ticket, min(group, _MOST_CREDITS))
        ring, parts = lease.data, []
        for entry in entries:
            if type(entry) is bytes:
                parts.append(memoryview(entry))
                continue
            start, size = entry
            if not 0 <= start <= start + size <= len(ring):
                raise _malformed(f"{size} bytes at {start} are outside a ring of {len(ring)}")
            part = ring[start : start + size]
            parts.append(part if group else np.array(part).data)
        return parts

    def _credit(self, ticket: int, group: int) -> None:
        with self._lock:
            self._owed.append(ticket)
            if len(self._owed) >= group:
                tickets, self._owed = self._owed, []
                self._send(tickets)

    def _send(self, news: int | list[int]) -> None:
        with suppress(OSError):  # the writer has left, or has stopped reading them
            self.socket.send(msgpack.packb(news), socket.MSG_NOSIGNAL)

    def close(self) -> None:
        with self._lock:
            self.socket.close()
        self.ring = None


class Reader:
    """An `Inlet`. Writers take turns, and what one sent is read even after it has left."""

    link_descriptor = None
    has_requests = False

    def __init__(
        self,
        ends: Sequence[tuple[str, bool]],
        on_reject: Callable[[Rejected], object],
        pin: Pin | None = None,
        *,
        drops: bool = False,
    ) -> None:
        patience = _DROPPING_PATIENCE if drops else _PATIENCE
        self._peers = Peers(ends, lambda connection, _: _Link(connection, patience))
        self._on_reject, self._pin = on_reject, pin
        self.descriptor = self._peers.descriptor
        self._ready: deque[_Link] = deque()

    @property
    def needs_tending(self) -> bool:
        return self._peers.needs_mending

    def receive(self) -> Incoming | None:
        for _ in range(2):  # so that a flood of bad packets holds nobody up
            while self._ready:
                if (parts := self._read(self._ready.popleft())) is not None:
                    return parts, None
            self._ready.extend(self._peers.ready())
            if not self._ready:
                break
        self._ready.clear()  # `descriptor` still tells of them
        return None

    def reply(self, requester: Requester, parts: Sequence[Any]) -> None:
        """There are no requests."""

    def read_links(self) -> None:
        """`receive` sees to that."""

    def tend(self, is_reading: bool = True) -> None:
        self._peers.mend()

    def close(self, linger: float = 0) -> None:
        self._ready.clear()
        self._peers.close()

    def _read(self, link: _Link) -> list[memoryview] | None:
        try:
            packet, rights, flags, _ = link.socket.recvmsg(
                PACKET_BYTES, _RIGHTS_BYTES, _CLOSE_ON_EXEC
            )
        except (BlockingIOError, ConnectionResetError):  # a reset comes before its last packets
            return None
        except OSError:
            packet, rights, flags = b"", [], 0
        is_lost = not packet
        try:
            if rights or flags & _CUT:
                is_lost = True  # unless this works, as its next messages would be misread
                link.ring = self._adopt(rights, flags)
                is_lost = not packet
            if packet:
                return link.parts(packet)
        except Rejected as error:
            self._on_reject(Rejected(error.reason, str(error)))  # without what its traceback holds
        if is_lost:
            self._peers.drop(link)
        return None

    def _adopt(self, rights: list[tuple[int, int, bytes]], flags: int) -> memoryview:
        descriptors = array.array("i", b"".join(content for *_, content in rights))
        try:
            if flags & _CUT:
                raise _malformed("it is too long, or this process can open no more files")
            mapping = map_ring(descriptors[0])
        finally:
            for descriptor in descriptors:
                os.close(descriptor)
        ring = np.frombuffer(mapping, np.uint8)
        if self._pin:
            weakref.finalize(ring, _unpin, self._pin(ring), mapping)
        return ring.data.toreadonly()


def _unpin(undo: Callable[[], None], _kept_until_now: mmap.mmap) -> None:
    undo()


def _malformed(cause: str) -> Rejected:
    return Rejected("undecodable", f"invalid shared-memory packet: {cause}")
