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
from concurrent.futures import Future
from contextlib import AbstractContextManager, suppress
from functools import partial
from itertools import islice
from typing import Any, Protocol

from streamgpu.model.message import Content
from streamgpu.transport.inlet import Inlet, Requester

Reply = Callable[[Sequence[Any]], None]

_TURN = 0.0005  # seconds for one socket, before the others get theirs
_STRETCH = 0.002  # seconds with the baton, as waiting for it takes longer than reading one frame
# The places in the line at which a socket reads ahead, as a slice. ZeroMQ refills its short queue
# in between, so that one turn has several times as many frames to share its cost.
_AHEAD = 2, 7, 2
_LAST_TURN = 0.25
_TICK = 0.05


class Handler(Protocol):
    """What becomes of one socket's messages. None of its methods raises."""

    def take(self, parts: Content, reply: Reply | None, resume: Callable[[], None]) -> bool:
        """If it gives False, the socket isn't read until `resume` is called."""

    def refuse(self, parts: Content, reply: Reply) -> None:
        """A request came too late to be served."""


class Lane:
    """One socket."""

    def __init__(self, inlet: Inlet, handler: Handler, tell: Callable[["Lane", int], None]) -> None:
        self.inlet, self.handler = inlet, handler
        self.resume = partial(tell, self, 1)
        self.pauses = 0
        self.is_watched = self.is_open = True
        self.seconds = 0.0
        """Spent on reading it."""


class Receiver:
    def __init__(
        self,
        after_round: Callable[[bool], None],
        on_error: Callable[[BaseException], None],
        baton: AbstractContextManager[None],
    ) -> None:
        """`after_round` follows each round of reading, and is told whether more is waiting.

        `baton` is held during sockets' turns.
        """
        self._after_round, self._on_error, self._baton = after_round, on_error, baton
        self._lanes: list[Lane] = []
        # ZeroMQ's descriptors signal only a change, so a lane is due until it is found empty.
        self._due: dict[Lane, None] = {}
        self._ailing: set[Lane] = set()
        self._news: deque[tuple[Lane, int]] = deque()
        self._bell, self._rope = os_socket.socketpair()
        self._rope.setblocking(False)
        self._may_sleep = False
        self._selector = selectors.DefaultSelector()
        self._selector.register(self._bell, selectors.EVENT_READ)
        self._stop_at: float | None = None
        self._thread = threading.Thread(target=self._run, name="receiver", daemon=True)
        self._polling = threading.Event()
        self._calls: deque[tuple[Callable[[], None], Future[None]]] = deque()
        self._calling = threading.Lock()
        self._is_running = self._is_in_demand = False
        self.busy_since: float | None = None

    def call(self, function: Callable[[], None]) -> None:
        """Run it where sockets may be used: in the thread, unless there is none."""
        with self._calling:
            if not self._is_running:
                return function()
            self._calls.append((function, done := Future[None]()))
        self._ring()
        return done.result()

    def add(self, inlet: Inlet, handler: Handler) -> Lane:
        """It is for `call`, and so are `look_at`, `retire` and `remove`."""
        lane = Lane(inlet, handler, self._tell)
        self._lanes.append(lane)
        for descriptor in inlet.descriptor, inlet.link_descriptor:
            if descriptor is not None:
                self._selector.register(descriptor, selectors.EVENT_READ, lane)
        inlet.read_links()
        self.look_at(lane)
        return lane

    def look_at(self, lane: Lane) -> None:
        """After any use of its socket, which may have used up the signal."""
        self._due[lane] = None

    def retire(self, lane: Lane) -> None:
        """Take what has arrived, and then nothing more. Its replies still go out."""
        deadline = time.monotonic() + _LAST_TURN
        while time.monotonic() < deadline and (arrival := lane.inlet.receive()):
            parts, requester = arrival
            lane.handler.take(parts, requester and partial(self._reply, lane, requester), _nothing)
        for content in lane.inlet.last_messages():
            lane.handler.take(content, None, _nothing)
        lane.pauses += 1

    def remove(self, lane: Lane, linger: float, deadline: float) -> None:
        """Answers its requests, read or not, until this time."""
        inlet, lane.is_open = lane.inlet, False
        self._lanes.remove(lane)
        self._ailing.discard(lane)
        for descriptor in inlet.descriptor if lane.is_watched else None, inlet.link_descriptor:
            if descriptor is not None:
                self._selector.unregister(descriptor)
        while inlet.has_requests and time.monotonic() < deadline:
            if (arrival := inlet.receive()) and arrival[1]:
                lane.handler.refuse(arrival[0], partial(inlet.reply, arrival[1]))
            elif self._is_in_demand:  # a request that crossed the close would never be answered
                time.sleep(_TICK / 10)
            else:
                break
        inlet.close(linger)

    def start(self) -> None:
        """Returns once the sockets are polled: a bound SUB subscribes only then."""
        with self._calling:
            if self._lanes and not self._thread.ident and self._stop_at is None:
                self._is_running = True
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
        for lane in list(self._lanes):
            self.remove(lane, linger, deadline)
        for held in self._selector, self._bell, self._rope:
            held.close()

    def _run(self) -> None:
        try:
            self._round(0)
            self._polling.set()
            while self._stop_at is None:
                self._round(_TICK if self._ailing else None)
            while time.monotonic() < self._stop_at:
                self._is_in_demand = self._round(_TICK) or any(n.pauses for n in self._lanes)
                if not self._is_in_demand:
                    break
            for lane in self._lanes:
                for content in lane.inlet.last_messages():
                    lane.handler.take(content, None, lane.resume)
            self._after_round(True)
        except Exception as error:
            self._on_error(error)
        finally:
            self._polling.set()
            with self._calling:
                self._is_running, self.busy_since = False, None
                self._answer_calls()

    def _answer_calls(self) -> None:
        while self._calls:
            function, done = self._calls.popleft()
            try:
                done.set_result(function())
            except Exception as error:
                done.set_exception(error)

    def _round(self, timeout: float | None) -> bool:
        """Says whether anything happened."""
        self._may_sleep, self.busy_since = True, None
        ready = self._selector.select(0 if self._due or self._news else timeout)
        self._may_sleep, self.busy_since = False, time.monotonic()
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
        lanes = deque((due | dict.fromkeys(self._ailing)) if self._ailing else due)
        while lanes:
            with self._baton:
                self._serve_some(lanes)
        if self._calls:
            self._answer_calls()
        self._after_round(bool(self._due))
        return bool(due)

    def _serve_some(self, lanes: deque[Lane]) -> None:
        end = time.monotonic() + _STRETCH
        while lanes:
            for later in islice(lanes, *_AHEAD):
                if later.is_open and not later.pauses:
                    later.inlet.read_ahead()
            if (lane := lanes.popleft()).is_open:
                self._serve(lane)
            if time.monotonic() > end:
                return

    def _serve(self, lane: Lane) -> None:
        inlet, take, is_running = lane.inlet, lane.handler.take, self._stop_at is None
        if not lane.is_watched and not lane.pauses:
            self._selector.register(inlet.descriptor, selectors.EVENT_READ, lane)
            lane.is_watched = True
        end = (began := time.monotonic()) + _TURN
        while True:
            if is_running:  # before the last look for a message, as sending uses up the signal
                inlet.tend(not lane.pauses)
            if lane.pauses or not (arrival := inlet.receive()):
                break
            parts, requester = arrival
            if not take(parts, requester and partial(self._reply, lane, requester), lane.resume):
                lane.pauses += 1
            elif time.monotonic() > end:
                self._due[lane] = None
                break
        lane.seconds += time.monotonic() - began
        if inlet.needs_tending and is_running:
            self._ailing.add(lane)
        else:
            self._ailing.discard(lane)

    def _reply(self, lane: Lane, requester: Requester, parts: Sequence[Any]) -> None:
        if lane.is_open:
            lane.inlet.reply(requester, parts)
            self._tell(lane, 0)

    def _tell(self, lane: Lane, resumes: int) -> None:
        self._news.append((lane, resumes))
        if self._may_sleep:
            self._may_sleep = False
            self._ring()

    def _ring(self) -> None:
        with suppress(OSError):  # it is ringing already, or closed
            self._rope.send(b"\0")


def _nothing() -> None:
    pass
