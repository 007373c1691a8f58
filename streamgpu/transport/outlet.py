"""The sockets of one output, whatever their type. Each belongs to one sender's thread."""

import time
from collections import deque
from collections.abc import Callable, Sequence
from contextlib import suppress
from typing import Any

import zmq

from streamgpu.transport.sockets import (
    Context,
    Socket,
    attach,
    events,
    is_readable,
    is_writable,
    make_socket,
)

End = tuple[str, bool]
"""An address, and whether to bind it."""

_TICK = 0.05
_NOBLOCK, _MORE = int(zmq.NOBLOCK), int(zmq.SNDMORE)


def _write(socket: Socket, parts: Sequence[Any], flags: int = _NOBLOCK) -> bool:
    with suppress(zmq.Again):  # which only a first part raises
        for part in parts[:-1]:
            socket.send(part, flags | _MORE, copy=False)
        socket.send(parts[-1], flags, copy=False)
        return True
    return False


class Outlet:
    """Gives each message to one peer, and waits while none can take it."""

    type: int = zmq.PUSH
    mark = 16  # kept low: what ZeroMQ holds for a peer that dies is lost

    def __init__(self, context: Context, groups: Sequence[Sequence[End]]) -> None:
        self._sockets: deque[Socket] = deque()
        for group in groups:
            socket = make_socket(context, self.type)
            socket.sndhwm = self.mark
            socket.immediate = 1  # results for an absent peer stay with us, where they are counted
            self._sockets.append(socket)
            for address, bind in group:
                attach(socket, address, bind=bind)

    def send(self, parts: Sequence[Any], give_up: Callable[[], bool]) -> bool:
        """False if it gave up."""
        while True:
            for _ in range(len(self._sockets)):
                self._sockets.rotate()
                if _write(self._sockets[0], parts):
                    return True
            if give_up():
                return False
            self.tend()
            zmq.select([], list(self._sockets), [], _TICK)

    def tend(self) -> bool:
        """Discard what peers have sent, and say if there was any.

        Call it often: only here does a bound PAIR notice that its peer has left, and one that
        connects before then is never served.
        """
        heard = False
        for socket in self._sockets:
            while is_readable(socket):
                heard = bool(socket.recv_multipart())
        return heard

    def close(self, linger: float) -> None:
        for socket in self._sockets:
            socket.close(round(1000 * linger))


class _Pairs(Outlet):
    type = zmq.PAIR


class _Requests(Outlet):
    """A message is delivered once it is answered, and is sent again if a peer leaves before."""

    type = zmq.DEALER  # unlike REQ, it can send again

    def __init__(self, context: Context, groups: Sequence[Sequence[End]]) -> None:
        super().__init__(context, groups)
        self._monitor = self._sockets[0].get_monitor_socket(zmq.EVENT_DISCONNECTED)

    def send(self, parts: Sequence[Any], give_up: Callable[[], bool]) -> bool:
        socket, is_sent = self._sockets[0], False
        while True:
            if self.tend() and is_sent:
                return True
            if give_up():
                return False
            if is_readable(self._monitor) or not is_writable(socket):
                # ZeroMQ tells that a peer has left while it still takes messages for that peer.
                time.sleep(_TICK)
                list(events(self._monitor))
                if self.tend() and is_sent:
                    return True
                is_sent = False
            elif is_sent:
                zmq.select([socket, self._monitor], [], [], _TICK)
            else:
                is_sent = _write(socket, [b"", *parts])

    def close(self, linger: float) -> None:
        self._sockets[0].disable_monitor()
        self._monitor.close(0)
        super().close(0)


class _Broadcast(Outlet):
    """A subscriber that doesn't keep up loses messages, and takes little time from the others.

    The mark must be low, as it counts messages that may be frames. So that a burst of small ones
    survives that, a full queue is waited for, but for no more than a tenth of the time.
    """

    type = zmq.XPUB
    mark = 64
    _MOST_PATIENCE = 0.25
    _MOST_LINGER = 2.0  # or a subscriber that never reads would take up all of the drain

    def __init__(self, context: Context, groups: Sequence[Sequence[End]], budget: int) -> None:
        super().__init__(context, groups)
        self._socket, self._budget = self._sockets[0], budget
        self._socket.xpub_verbose = self._socket.xpub_nodrop = 1
        self._fitted_mark = 0
        self._patience, self._since = self._MOST_PATIENCE, time.monotonic()

    def send(self, parts: Sequence[Any], give_up: Callable[[], bool]) -> bool:
        # Changing the mark of a queue that has been used can stall it for good. So it is fitted
        # once, to the first message, and only repeated for each subscriber that is new.
        self.tend()
        if not self._fitted_mark:
            fitting = self._budget // (1 + sum(map(len, parts)))
            self._socket.sndhwm = self._fitted_mark = min(max(fitting, 4), self.mark)
        if _write(self._socket, parts):
            return True
        began = time.monotonic()
        self._patience = min(self._patience + (began - self._since) / 10, self._MOST_PATIENCE)
        self._socket.sndtimeo = max(int(self._patience * 500), 0)  # half of it
        is_sent = _write(self._socket, parts, 0)
        self._since = time.monotonic()
        self._patience -= self._since - began
        if not is_sent:
            self._socket.xpub_nodrop = 0  # which leaves the full queue out until it has room
            _write(self._socket, parts)
            self._socket.xpub_nodrop = 1
        return True

    def tend(self) -> bool:
        if (heard := super().tend()) and self._fitted_mark:
            self._socket.sndhwm = self._fitted_mark
        return heard

    def close(self, linger: float) -> None:
        super().close(min(linger, self._MOST_LINGER))


def open_outlet(context: Context, kind: str, ends: Sequence[End], budget: int) -> Outlet:
    """`budget` is the bytes to queue for a subscriber."""
    if kind == "pub":
        return _Broadcast(context, [ends], budget)
    if kind == "pair":
        return _Pairs(context, [[end] for end in ends])  # a PAIR has one peer
    return {"push": Outlet, "req": _Requests}[kind](context, [ends])
