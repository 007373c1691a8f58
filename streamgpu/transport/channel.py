"""One ZeroMQ input socket at one address, whatever its type."""

import logging
import os
import socket as os_socket
import time
from collections import deque
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from itertools import chain
from typing import Any

import zmq
from zmq.utils.monitor import recv_monitor_message

from streamgpu.model.errors import ConfigError
from streamgpu.model.message import Content
from streamgpu.transport.bursts import Bursts, FileJoiner, Joiner
from streamgpu.transport.curve import Door
from streamgpu.transport.inlet import Arrival, Requester
from streamgpu.transport.sockets import (
    Context,
    attach,
    events,
    is_readable,
    make_socket,
    spread_peers,
    write,
)

log = logging.getLogger("streamgpu")

# ROUTER and DEALER stand in for REP and REQ, as they survive a peer that leaves in mid-exchange.
_TYPES = {"sub": zmq.SUB, "pull": zmq.PULL, "rep": zmq.ROUTER, "req": zmq.DEALER, "pair": zmq.PAIR}
_FAILED = zmq.EVENT_HANDSHAKE_FAILED_NO_DETAIL | zmq.EVENT_HANDSHAKE_FAILED_PROTOCOL
_WATCHED = zmq.EVENT_LISTENING | (
    zmq.EVENT_HANDSHAKE_SUCCEEDED | zmq.EVENT_DISCONNECTED | zmq.EVENT_CONNECT_RETRIED | _FAILED
)
_RETRY_PATIENCE = 0.25
_MOST_FILES = 16  # that are read ahead, to be joined
_BYTES_PER_MARK = 3 << 20  # of those files, for each message that ZeroMQ may queue
_NOBLOCK = int(zmq.NOBLOCK)

AwaitsReply = Callable[[Sequence[memoryview]], bool]


@dataclass(frozen=True)
class ChannelOptions:
    kind: str
    address: str
    bind: bool
    max_part: int
    """ZeroMQ cuts off a peer that sends a larger part."""
    max_parts: int
    """One more than this are kept, to show the excess."""
    mark: int = 4
    """Messages queued for each peer. It stays as it is: raising or lowering the mark of a
    connection in use can stall it for good, as its two ends then count differently."""
    prefixes: Sequence[bytes] = (b"",)
    request: bytes = b""
    io_thread: int | None = None


class Channel:
    """An `Inlet`. The parts that it gives are ZeroMQ's own buffers."""

    def __init__(
        self,
        context: Context,
        options: ChannelOptions,
        door: Door,
        on_cut: Callable[[], None],
    ) -> None:
        self.options, self._on_cut = options, on_cut
        self._has_keys = door.curve is not None
        self._socket = socket = make_socket(context, _TYPES[options.kind])
        socket.maxmsgsize = options.max_part
        door.fit(socket)
        if options.io_thread is not None:
            socket.affinity = 1 << options.io_thread
        if options.kind == "sub":
            for prefix in options.prefixes:
                socket.subscribe(prefix)
        elif options.kind == "req":
            socket.immediate = 1
        elif options.kind == "rep":
            socket.sndhwm = 1 << 16  # a ROUTER drops replies past its mark
        socket.rcvhwm = options.mark
        self._bursts: Bursts | None = None
        self._files: FileJoiner | None = None
        self._awaits_reply: AwaitsReply | None = None
        self._arrived: Iterator[Content] = iter(())
        self._waiting: list[list[memoryview]] = []  # read ahead, and behind those that arrived
        self._has_files = False  # by the last message that was read
        self._monitor = socket.get_monitor_socket(_WATCHED)
        self.descriptor, self.link_descriptor = socket.fileno(), self._monitor.fileno()
        self.has_requests = options.kind == "rep"
        self._replies: deque[tuple[Requester, Sequence[Any]]] = deque()
        self._owes_request = self._greeted = self._warned = False
        self._lost_at: float | None = None
        try:
            attach(socket, options.address, bind=options.bind)
        except ConfigError:
            self.close(0)
            raise
        if options.bind and options.kind != "pair" and options.address.startswith("tcp://"):
            spread_peers(socket, int(recv_monitor_message(self._monitor)["value"]))

    @property
    def needs_tending(self) -> bool:
        return self._owes_request or self._lost_at is not None

    def adapt(
        self,
        prefixes: Sequence[bytes],
        request: bytes,
        awaits_reply: AwaitsReply,
        joiner: Joiner,
        files: FileJoiner,
    ) -> None:
        """What can change while it is open. On `pair`, only a message tells if it is a request."""
        old = self.options
        self.options = replace(old, prefixes=prefixes, request=request)
        if old.kind == "sub":
            for prefix in set(prefixes).difference(old.prefixes):
                self._socket.subscribe(prefix)
            for prefix in set(old.prefixes).difference(prefixes):
                self._socket.unsubscribe(prefix)
        self._awaits_reply = awaits_reply if old.kind == "pair" else None
        if old.kind not in ("rep", "req"):  # a request has an answer of its own, and stays apart
            self._bursts, self._files = Bursts(self._socket, joiner), files

    def reconnect(self) -> None:
        """Whatever has arrived and is unread is lost."""
        self._lost_at, self._greeted = None, False
        with suppress(zmq.ZMQError):
            self._socket.disconnect(self.options.address)
        self._socket.connect(self.options.address)

    def renew_link(self) -> bool:
        """Reconnect, unless there is something to read, or no link. Says whether it did."""
        self.read_links()
        if is_renewed := self._greeted and not is_readable(self._socket):
            self.reconnect()
        return is_renewed

    def receive(self) -> Arrival | None:
        if content := next(self._arrived, None):
            return content, self._paired_requester(content) if self._awaits_reply else None
        if self._waiting:
            return self._join_waiting()
        try:
            frame = self._socket.recv(_NOBLOCK, False)
        except zmq.Again:
            return None
        parts = [frame.buffer]
        if frame.more:
            self._read_rest(parts)
        if self.has_requests:
            body = _body_start(parts)
            return parts[body:], Requester(list(map(bytes, parts[:body])), _descriptor(frame))
        if self._awaits_reply and (requester := self._paired_requester(parts)):
            return parts, requester
        if self.options.kind == "req":
            parts, self._owes_request = parts if parts[0] else parts[1:], True
        self._has_files = bool(self._files and self._files.suits(parts))
        if self._has_files:
            self._waiting.append(parts)
            return self._join_waiting()
        burst, unlike = self._bursts.read(parts) if self._bursts else (None, [])
        if not burst:
            return parts, None
        if unlike and self._socket.rcvmore:
            self._read_rest(unlike)
        self._arrived = chain(burst, [unlike] if unlike else [])
        return next(self._arrived), None

    def _paired_requester(self, content: Content) -> Requester | None:
        asks = self._awaits_reply and isinstance(content, list) and self._awaits_reply(content)
        return Requester([], -1) if asks else None

    def read_ahead(self) -> None:
        if not (self._has_files and (files := self._files)):
            return
        waiting, most = self._waiting, _BYTES_PER_MARK * self.options.mark
        size = sum([len(part) for parts in waiting for part in parts])
        with suppress(zmq.Again):
            while self._has_files and len(waiting) < _MOST_FILES and size < most:
                frame = self._socket.recv(_NOBLOCK, False)
                waiting.append(parts := [frame.buffer])
                if frame.more:
                    self._read_rest(parts)
                size += sum(map(len, parts))
                self._has_files = files.suits(parts)

    def _join_waiting(self) -> Arrival | None:
        assert self._files
        self.read_ahead()
        waiting, self._waiting = self._waiting, []
        self._arrived = iter(list(self._files.join(waiting)) if len(waiting) > 1 else waiting)
        return self.receive()

    def _read_rest(self, parts: list[memoryview]) -> None:
        while True:
            frame = self._socket.recv(0, False)
            if len(parts) <= self.options.max_parts + 8:  # leaves room for an envelope
                parts.append(frame.buffer)
            if not frame.more:
                return

    def last_messages(self) -> Iterable[Content]:
        return chain(self._arrived, self._waiting)

    def reply(self, requester: Requester, parts: Sequence[Any]) -> None:
        self._replies.append((requester, parts))

    def _send_replies(self) -> None:
        while self._replies:
            requester, parts = self._replies.popleft()
            write(self._socket, [*requester.envelope, *parts])

    def read_links(self) -> None:
        asks = self.options.kind == "req"
        for event in events(self._monitor):
            if event == zmq.EVENT_HANDSHAKE_SUCCEEDED:
                # Not as the last peer leaves: ZeroMQ tells of that while it still takes requests.
                self._greeted, self._owes_request = True, asks
            elif event == zmq.EVENT_DISCONNECTED:
                self._owes_request = asks and self.options.bind  # other peers may be waiting
                self._lost_at = None if self.options.bind else time.monotonic()
            elif event == zmq.EVENT_CONNECT_RETRIED:
                self._lost_at, self._greeted = None, False
            elif event & _FAILED:
                self._warn_of_mismatch()

    def _warn_of_mismatch(self) -> None:
        if not self._warned:
            self._warned = True
            keys = ", or has other keys or none" if self._has_keys else ""
            where, kind = self.options.address, self.options.kind
            log.warning("%s: a peer is no match for %s%s", where, kind, keys)

    def tend(self, is_reading: bool) -> None:
        if self._replies:
            self._send_replies()
        if not is_reading:
            return
        if self._owes_request:
            with suppress(zmq.Again):
                self._socket.send_multipart([b"", self.options.request], zmq.NOBLOCK)
                self._owes_request = False
        # After a part that is too large, ZeroMQ never retries. That silence is the only sign.
        if self._lost_at and time.monotonic() - self._lost_at > _RETRY_PATIENCE:
            self.read_links()
            if self._lost_at and not is_readable(self._socket):
                if self._greeted:
                    self._on_cut()
                else:  # the monitor tells of a wrong socket type only if the peer hangs up first
                    self._warn_of_mismatch()
                self.reconnect()

    def close(self, linger: float) -> None:
        # A REQ peer that sends its next request into a closing connection waits for ever. Corked,
        # its last reply and the close arrive as one packet, and it keeps the request for later.
        for requester, _ in self._replies if hasattr(os_socket, "TCP_CORK") else ():
            with suppress(OSError), os_socket.socket(fileno=os.dup(requester.descriptor)) as link:
                link.setsockopt(os_socket.IPPROTO_TCP, os_socket.TCP_CORK, 1)
        self._send_replies()
        self._socket.disable_monitor()
        self._monitor.close(0)
        self._socket.close(round(linger * 1000) if self.options.kind in ("rep", "pair") else 0)


def _body_start(parts: Sequence[memoryview]) -> int:
    """REQ ends its envelope of short ids with an empty part. A DEALER may send none."""
    for i, part in enumerate(parts[1:8], 1):
        if len(part) > 16:
            break
        if not part:
            return i + 1
    return 1


def _descriptor(frame: zmq.Frame) -> int:
    try:
        return int(frame.get(zmq.SRCFD))
    except zmq.ZMQError:
        return -1
