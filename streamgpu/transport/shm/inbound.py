"""A reader's link to one writer: lends each message where it lies, until nothing refers to it."""

import array
import mmap
import os
import socket
import threading
import weakref
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from typing import Any, TypeAlias

import msgpack
import numpy as np

from streamgpu.model.errors import Rejected
from streamgpu.model.message import Content, Message
from streamgpu.model.schema import Array
from streamgpu.transport.shm import PACKET_BYTES, SENDER_GREETING, VERSION
from streamgpu.transport.shm.ring import map_ring

Pin: TypeAlias = Callable[[Array], Callable[[], None]]
"""Prepares a ring for use, and gives what undoes that."""

Join: TypeAlias = Callable[[bytes, list[bytes], memoryview], Message | None]
"""Decodes messages of `[name, header, payload]` as one, if it can, given the payloads as one."""

Arrived: TypeAlias = Content | Rejected

_MOST_CREDITS = 1024
_FIELDS = (int, tuple, int, int), (int, tuple)
# Plain integers, as arithmetic on enums is slow.
_RIGHTS_BYTES, _CLOSE_ON_EXEC = socket.CMSG_SPACE(4), int(socket.MSG_CMSG_CLOEXEC)
_CUT, _NO_SIGNAL = int(socket.MSG_TRUNC | socket.MSG_CTRUNC), int(socket.MSG_NOSIGNAL)


@dataclass(slots=True)
class _Packet:
    entries: tuple[Any, ...]
    ticket: int | None = None
    group: int = 0

    def is_followed_by(self, other: "_Packet") -> bool:
        """Whether both are `[name, header, payload]`, of one name and size, and lie end to end."""
        try:
            (name, _, (start, size)), (same, header, place) = self.entries, other.entries
            is_next = same == name and place == (start + size, size)
        except (ValueError, TypeError):
            return False
        return is_next and type(header) is bytes and self.group > 0 and other.group > 0


class Orphans:
    """Rings that their writers are done with, which only waiting messages keep.

    One message keeps a whole ring. So past the budget, messages are copied out and keep none.
    """

    def __init__(self, budget: float) -> None:
        self._budget, self._sizes = budget, dict[int, int]()

    def add(self, ring: memoryview) -> None:
        if ring:
            self._sizes[id(ring.obj)] = len(ring)
            weakref.finalize(ring.obj, self._sizes.pop, id(ring.obj))

    @property
    def are_too_many(self) -> bool:
        return sum(self._sizes.copy().values()) >= self._budget


class Inbound:
    def __init__(
        self,
        connection: socket.socket,
        patience: int,
        pin: Pin | None,
        join: Join | None,
        orphans: Orphans,
    ) -> None:
        self.socket, self._pin, self._join, self._orphans = connection, pin, join, orphans
        self.has_ended = False
        self._ring = memoryview(b"")
        self._owed: list[int] = []
        self._lock = threading.RLock()  # a garbage collection may give a credit within another
        self._send(patience)

    def read(self, most: int) -> Iterator[Arrived]:
        """Up to `most` packets. Those whose payloads follow each other in the ring are joined."""
        run: list[_Packet] = []
        must_copy = self._orphans.are_too_many
        for _ in range(most):
            try:
                content, rights, flags, _ = self.socket.recvmsg(
                    PACKET_BYTES, _RIGHTS_BYTES, _CLOSE_ON_EXEC
                )
            except (BlockingIOError, ConnectionResetError):  # a reset precedes its last packets
                break
            except OSError:
                content, rights, flags = b"", [], 0
            if rights or flags & _CUT or not content:
                yield from self._lend(run)
                if problem := self._adopt(rights, flags):
                    yield problem
                if problem or not content:
                    self.has_ended = True
                    return
            if content == SENDER_GREETING:
                continue
            packet = _parse(content)
            if must_copy and type(packet) is _Packet:
                packet.group = 0
            if run and not (type(packet) is _Packet and run[-1].is_followed_by(packet)):
                yield from self._lend(run)
            if isinstance(packet, Rejected):
                yield packet
            else:
                run.append(packet)
        yield from self._lend(run)

    def close(self) -> None:
        with self._lock:
            self.socket.close()
        self._replace_ring(memoryview(b""))

    def _replace_ring(self, ring: memoryview) -> None:
        self._orphans.add(self._ring)
        self._ring = ring

    def _lend(self, run: list[_Packet]) -> list[Arrived]:
        """Empties the run."""
        packets, run[:], ring = run[:], [], self._ring
        if tickets := [packet.ticket for packet in packets if packet.ticket is not None]:
            # Whatever views a part keeps this array, whose end is so the messages'.
            lease = np.frombuffer(ring, np.uint8)
            weakref.finalize(lease, self._credit, tickets, min(packets[0].group, _MOST_CREDITS))
            ring = lease.data
        # A run is as valid as its first, if the payloads' end is in the ring too.
        first = [_parts(packet, ring) for packet in packets[:1]]
        if len(packets) > 1 and self._join and isinstance(first[0], list):
            name, _, (start, size) = packets[0].entries
            payload = ring[start : start + size * len(packets)]
            headers = [packet.entries[1] for packet in packets]
            if len(payload) == size * len(packets) and (
                joined := self._join(name, headers, payload)
            ):
                return [joined]
        return [*first, *(_parts(packet, ring) for packet in packets[1:])]

    def _adopt(self, rights: list[tuple[int, int, bytes]], flags: int) -> Rejected | None:
        """Map the ring that came with a packet, if one did."""
        descriptors = array.array("i", b"".join(content for *_, content in rights))
        try:
            if flags & _CUT:
                return _malformed("it is too long, or this process can open no more files")
            if descriptors:
                mapping = map_ring(descriptors[0])
                ring = np.frombuffer(mapping, np.uint8)
                if self._pin:
                    weakref.finalize(ring, _unpin, self._pin(ring), mapping)
                self._replace_ring(ring.data.toreadonly())
        except Rejected as error:
            return Rejected(*error.args)  # without what its traceback holds
        finally:
            for descriptor in descriptors:
                os.close(descriptor)
        return None

    def _credit(self, tickets: Sequence[int], group: int) -> None:
        with self._lock:
            self._owed += tickets
            if len(self._owed) >= group:
                tickets, self._owed = self._owed, []
                self._send(tickets)

    def _send(self, news: int | Sequence[int]) -> None:
        with suppress(OSError):  # the writer has left, or has stopped reading
            self.socket.send(msgpack.packb(news), _NO_SIGNAL)


def _parse(content: bytes) -> _Packet | Rejected:
    try:
        fields = msgpack.unpackb(content, use_list=False)
    except (ValueError, TypeError):
        fields = None
    if type(fields) is tuple and fields:
        if fields[0] != VERSION:
            return _malformed(f"its version is not {VERSION}; upgrade the older end")
        if tuple(map(type, fields)) in _FIELDS:
            return _Packet(*fields[1:])
    return _malformed("it is not a message; are both ends receiving?")


def _parts(packet: _Packet, ring: memoryview) -> list[memoryview] | Rejected:
    parts = []
    for entry in packet.entries:
        if type(entry) is bytes:
            parts.append(memoryview(entry))
            continue
        if packet.ticket is None or type(entry) is not tuple or [*map(type, entry)] != [int, int]:
            return _malformed("it is not a message, as a part is neither bytes nor a place")
        start, size = entry
        if not 0 <= start <= start + size <= len(ring):
            return _malformed(f"{size} bytes at {start} are outside a ring of {len(ring)}")
        part = ring[start : start + size]
        parts.append(part if packet.group else np.array(part).data)
    return parts


def _unpin(undo: Callable[[], None], _kept_until_now: mmap.mmap) -> None:
    undo()


def _malformed(cause: str) -> Rejected:
    return Rejected("undecodable", f"invalid shared-memory packet: {cause}")
