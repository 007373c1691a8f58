"""The sockets of one output, whatever their type. One thread uses them at a time."""

import time
from abc import ABC, abstractmethod
from collections import deque
from collections.abc import Callable, Sequence
from contextlib import ExitStack
from typing import Any

import zmq

from streamgpu.model.errors import Error
from streamgpu.transport.curve import Door
from streamgpu.transport.patience import Patience
from streamgpu.transport.shm import is_shared
from streamgpu.transport.shm.peers import TICK
from streamgpu.transport.shm.writer import Writer
from streamgpu.transport.sockets import (
    Context,
    Socket,
    attach,
    events,
    is_readable,
    is_writable,
    make_socket,
    write,
    write_lossily,
)

End = tuple[str, bool]
"""An address, and whether to bind it."""

_TICK = 0.05
_NEWS_EVERY = 0.0001
_SMALL_MARK = 1000  # ZeroMQ's own default


class Refused(Error):
    """The peer has answered a message with an error."""


class Outlet(ABC):
    has_skipped = False
    """Whether the last `send` left out a subscriber whose queue was full."""

    @abstractmethod
    def offer(self, parts: Sequence[Any]) -> bool:
        """Send, if that takes no waiting."""

    def send(self, parts: Sequence[Any], give_up: Callable[[], bool]) -> bool:
        """False if it gave up."""
        while not self.offer(parts):
            if give_up():
                return False
            self._wait()
        return True

    @abstractmethod
    def tend(self) -> bool:
        """Deal with what peers have sent, and say if there was any. Call it often."""

    @abstractmethod
    def close(self, linger: float) -> None: ...

    @abstractmethod
    def _wait(self) -> None:
        """Until there may be room, but only briefly."""


class _Shared(Writer, Outlet):
    def _wait(self) -> None:
        self.tend(TICK)


class _Pushes(Outlet):
    """Gives each message to one peer, and waits while none can take it."""

    type: int = zmq.PUSH
    # Messages queued for each peer: few, as those of a peer that dies are lost. It is set only
    # before binding. Later that can stall a connection, or crash ZeroMQ if a peer is leaving.
    mark = 16

    def __init__(self, sockets: Sequence[Socket]) -> None:
        self._sockets = deque(sockets)

    def offer(self, parts: Sequence[Any]) -> bool:
        for _ in range(len(self._sockets)):
            self._sockets.rotate()
            socket = self._sockets[0]
            # A send looks for news of room only once a millisecond, and asking makes it look.
            if write(socket, parts) or (is_writable(socket) and write(socket, parts)):
                return True
        return False

    def _wait(self) -> None:
        self.tend()
        zmq.select([], list(self._sockets), [], _TICK)

    def tend(self) -> bool:
        """Only here does a bound PAIR notice that its peer left. Until then it serves no other."""
        heard = False
        for socket in self._sockets:
            while is_readable(socket):
                heard = bool(socket.recv_multipart())
        return heard

    def close(self, linger: float) -> None:
        for socket in self._sockets:
            socket.close(round(1000 * linger))


class _Pairs(_Pushes):
    type = zmq.PAIR


class _Requests(_Pushes):
    """A message is delivered once it is answered, and is sent again if a peer leaves before."""

    type = zmq.DEALER  # unlike REQ, it can send again
    numbers = False

    def __init__(self, sockets: Sequence[Socket]) -> None:
        super().__init__(sockets)
        self._number = 0
        self._monitor = self._sockets[0].get_monitor_socket(zmq.EVENT_DISCONNECTED)

    def offer(self, parts: Sequence[Any]) -> bool:
        return False

    def send(self, parts: Sequence[Any], give_up: Callable[[], bool]) -> bool:
        socket, is_sent = self._sockets[0], False
        self._number += 1
        envelope = [(self._number % (1 << 32)).to_bytes(4), b""] if self.numbers else [b""]
        while True:
            if self._is_answered(envelope, is_sent):
                return True
            if give_up():
                return False
            if is_readable(self._monitor) or not is_writable(socket):
                # ZeroMQ tells that a peer has left while it still takes messages for that peer.
                time.sleep(_TICK)
                list(events(self._monitor))
                if self._is_answered(envelope, is_sent):
                    return True
                is_sent = False
            elif is_sent:
                zmq.select([socket, self._monitor], [], [], _TICK)
            else:
                is_sent = write(socket, [*envelope, *parts])

    def _is_answered(self, envelope: list[bytes], is_awaited: bool) -> bool:
        socket, is_answered = self._sockets[0], False
        while is_readable(socket):
            answer = socket.recv_multipart()
            if is_awaited and (answer[0] == envelope[0] or not self.numbers):
                if answer[-1].startswith(b"ERROR: "):
                    raise Refused(answer[-1][:500].decode(errors="replace"))
                is_answered = True
        return is_answered

    def close(self, linger: float) -> None:
        self._sockets[0].disable_monitor()
        self._monitor.close(0)
        super().close(0)


class _NumberedRequests(_Requests):
    """As by REQ_CORRELATE, so that a second answer to one message isn't taken for the next's."""

    numbers = True


class _Answers(_Pushes):
    """Gives each message to the peer that has asked, whatever its request holds."""

    type = zmq.ROUTER  # unlike REP, it tells that a peer has left since it asked

    def __init__(self, sockets: Sequence[Socket]) -> None:
        super().__init__(sockets)
        self._socket = self._sockets[0]
        self._socket.router_mandatory = 1

    def offer(self, parts: Sequence[Any]) -> bool:
        while is_readable(self._socket):
            request = self._socket.recv_multipart()
            envelope = request[: request.index(b"") + 1 if b"" in request else 1]
            try:
                if write(self._socket, [*envelope, *parts]):
                    return True
            except zmq.ZMQError as error:
                if error.errno != zmq.EHOSTUNREACH:
                    raise
        return False

    def _wait(self) -> None:
        zmq.select([self._socket], [], [], _TICK)

    def tend(self) -> bool:
        """Requests stay with ZeroMQ until there is something to answer them with."""
        is_readable(self._socket)
        return False


class _Broadcast(_Pushes):
    """A subscriber that doesn't keep up loses messages, and takes little time from the others.

    The mark must be low, as it counts messages that may be frames. So that a burst of small ones
    survives that, a full queue is waited for, but for no more than a tenth of the time.
    """

    type = zmq.XPUB
    mark = 64
    _MOST_LINGER = 2.0  # or a subscriber that never reads would take up all of the drain

    def __init__(self, sockets: Sequence[Socket]) -> None:
        super().__init__(sockets)
        self._news_at = 0.0
        self._socket = self._sockets[0]
        self._socket.xpub_nodrop = 1
        self._patience = Patience()

    def offer(self, parts: Sequence[Any]) -> bool:
        # Tending takes note of new subscribers and of room at once, but costs more than a send.
        if (now := time.monotonic()) < self._news_at and write(self._socket, parts):
            return True
        self._news_at = now + _NEWS_EVERY
        self.tend()
        return write(self._socket, parts)

    def send(self, parts: Sequence[Any], give_up: Callable[[], bool]) -> bool:
        self.has_skipped = False
        if self.offer(parts):
            return True
        self._socket.sndtimeo = int(1000 * self._patience.begin())
        is_sent = write(self._socket, parts, 0)
        self._patience.end(is_sent)
        if not is_sent:
            write_lossily(self._socket, parts)
            self.has_skipped = True
        return True

    def close(self, linger: float) -> None:
        super().close(min(linger, self._MOST_LINGER))


def open_outlet(
    context: Context, kind: str, ends: Sequence[End], door: Door, *, small: bool, native: bool
) -> Outlet:
    """`small` says that messages will be, so that many may queue; `native`, that peers know us."""
    if is_shared((address for address, _ in ends), kind):
        return _Shared(ends, broadcasts=kind == "pub")
    groups = [[end] for end in ends] if kind == "pair" else [ends]  # a PAIR has one peer
    requests = _NumberedRequests if native else _Requests
    kinds = {"push": _Pushes, "pair": _Pairs, "req": requests, "rep": _Answers, "pub": _Broadcast}
    outlet = kinds[kind]
    with ExitStack() as undo:
        sockets = [undo.enter_context(make_socket(context, outlet.type)) for _ in groups]
        for socket, group in zip(sockets, groups, strict=True):
            socket.sndhwm = _SMALL_MARK if small else outlet.mark
            socket.immediate = 1  # results for an absent peer stay with us, where they are counted
            door.fit(socket)
            for address, bind in group:
                attach(socket, address, bind=bind)
        undo.pop_all()
    return outlet(sockets)
