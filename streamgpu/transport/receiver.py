"""The thread that reads a pipeline's input sockets, and hands their messages on in order.

There is one, however many sockets there are. It touches no payload, so it needs no help, and more
threads would only take the GIL from each other.
"""

import selectors
import socket as os_socket
import threading
import time
from collections import deque
from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager, suppress
from functools import partial
from typing import Any, Protocol

from streamgpu.transport.inlet import Content, Inlet, Requester

Reply = Callable[[Sequence[Any]], None]

_TURN = 0.0005  # seconds for one socket, before the others get theirs
_TICK = 0.05


class Handler(Protocol):
    """What becomes of one socket's messages. None of its methods raises."""

    def take(self, parts: Content, reply: Reply | None, resume: Callable[[], None]) -> bool:
        """If it gives False, the socket isn't read until `resume` is called."""

    def refuse(self, reply: Reply) -> None:
        """A request came too late to be served."""


class _Lane:
    def __init__(
        self, inlet: Inlet, handler: Handler, tell: Callable[["_Lane", int], None]
    ) -> None:
        self.inlet, self.handler = inlet, handler
        self.resume = partial(tell, self, 1)
        self.pauses = 0
        self.is_watched = True


class Receiver:
    def __init__(
        self,
        after_round: Callable[[bool], None],
        on_error: Callable[[BaseException], None],
        baton: AbstractContextManager[None],
    ) -> None:
        """`after_round` follows each round of reading, and is told whether more is waiting.

        `baton` is held for each socket's turn.
        """
        self._after_round, self._on_error, self._baton = after_round, on_error, baton
        self._lanes: list[_Lane] = []
        # ZeroMQ's descriptors signal only a change, so a lane is due until it is found empty.
        self._due: dict[_Lane, None] = {}
        self._ailing: set[_Lane] = set()
        self._news: deque[tuple[_Lane, int]] = deque()
        self._bell, self._rope = os_socket.socketpair()
        self._rope.setblocking(False)
        self._may_sleep = False
        self._selector = selectors.DefaultSelector()
        self._selector.register(self._bell, selectors.EVENT_READ)
        self._stop_at: float | None = None
        self._thread = threading.Thread(target=self._run, name="receiver", daemon=True)
        self._polling = threading.Event()

    def add(self, inlet: Inlet, handler: Handler) -> None:
        lane = _Lane(inlet, handler, self._tell)
        self._lanes.append(lane)
        for descriptor in inlet.descriptor, inlet.link_descriptor:
            if descriptor is not None:
                self._selector.register(descriptor, selectors.EVENT_READ, lane)
        self._due[lane] = None

    def start(self) -> None:
        """Returns once the sockets are polled: a bound SUB subscribes only then."""
        self._thread.start()
        self._polling.wait()

    def stop(self, grace: float) -> None:
        """Take what is on its way for up to `grace` seconds, and keep replies for `close`."""
        self._stop_at = time.monotonic() + grace
        self._ring()

    def join(self, timeout: float) -> None:
        """It outlasts its grace only while it runs a batch."""
        if self._thread.is_alive():
            self._thread.join(timeout)

    def close(self, linger: float) -> None:
        """Answers every request, read or not. Call it after `join`."""
        deadline = time.monotonic() + min(linger, 0.2)
        lanes, self._lanes = self._lanes, []
        for lane in lanes:
            inlet = lane.inlet
            while inlet.has_requests and time.monotonic() < deadline:
                if not (incoming := inlet.receive()) or not incoming[1]:
                    break
                lane.handler.refuse(partial(inlet.reply, incoming[1]))
            inlet.close(linger)
        for held in self._selector, self._bell, self._rope:
            held.close()

    def _run(self) -> None:
        try:
            for lane in self._lanes:
                lane.inlet.read_links()
            self._round(0)
            self._polling.set()
            while self._stop_at is None:
                self._round(_TICK if self._ailing else None)
            while time.monotonic() < self._stop_at:
                if not self._round(_TICK) and not any(lane.pauses for lane in self._lanes):
                    break
            for lane in self._lanes:
                for content in lane.inlet.last_messages():
                    lane.handler.take(content, None, lane.resume)
            self._after_round(True)
        except Exception as error:
            self._on_error(error)
        finally:
            self._polling.set()

    def _round(self, timeout: float | None) -> bool:
        """Says whether anything happened."""
        self._may_sleep = True
        ready = self._selector.select(0 if self._due or self._news else timeout)
        self._may_sleep = False
        due, self._due = self._due, {}
        for key, _ in ready:
            if not (lane := key.data):
                self._bell.recv(4096)
                continue
            due[lane] = None
            if key.fd == lane.inlet.link_descriptor:
                lane.inlet.read_links()
            elif lane.pauses:
                self._selector.unregister(key.fd)
                lane.is_watched = False
        while self._news:
            lane, resumes = self._news.popleft()
            lane.pauses -= resumes
            due[lane] = None
        for lane in (due | dict.fromkeys(self._ailing)) if self._ailing else due:
            with self._baton:
                self._serve(lane)
        self._after_round(bool(self._due))
        return bool(due)

    def _serve(self, lane: _Lane) -> None:
        inlet, take, is_running = lane.inlet, lane.handler.take, self._stop_at is None
        if not lane.is_watched and not lane.pauses:
            self._selector.register(inlet.descriptor, selectors.EVENT_READ, lane)
            lane.is_watched = True
        end = time.monotonic() + _TURN
        while True:
            if is_running:  # before the last look for a message, as sending uses up the signal
                inlet.tend(not lane.pauses)
            if lane.pauses or not (incoming := inlet.receive()):
                break
            parts, requester = incoming
            if not take(parts, requester and partial(self._reply, lane, requester), lane.resume):
                lane.pauses += 1
            elif time.monotonic() > end:
                self._due[lane] = None
                break
        if inlet.needs_tending and is_running:
            self._ailing.add(lane)
        else:
            self._ailing.discard(lane)

    def _reply(self, lane: _Lane, requester: Requester, parts: Sequence[Any]) -> None:
        lane.inlet.reply(requester, parts)
        self._tell(lane, 0)

    def _tell(self, lane: _Lane, resumes: int) -> None:
        self._news.append((lane, resumes))
        if self._may_sleep:
            self._may_sleep = False
            self._ring()

    def _ring(self) -> None:
        with suppress(OSError):  # it is ringing already, or closed
            self._rope.send(b"\0")
