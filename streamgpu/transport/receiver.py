"""A thread that polls its share of the input sockets, and hands their messages on in order."""

import socket as os_socket
import threading
import time
from collections import deque
from collections.abc import Callable, Sequence
from concurrent.futures import Executor, Future
from contextlib import suppress
from dataclasses import dataclass, field
from functools import partial
from typing import Any, Protocol

import zmq

from streamgpu.transport.channel import Channel, Incoming, Requester
from streamgpu.transport.sockets import is_readable

Reply = Callable[[Sequence[Any]], None]

_TURN_MESSAGES, _TURN_BYTES = 64, 1 << 20  # what one socket gets before the others are polled
_WORTH_SHARING = 32 << 10
_MOST_SHARED = 8
_TICK_MS = 50


class Handler(Protocol):
    """What becomes of one socket's messages. None of its methods raises."""

    def load(self, parts: Sequence[memoryview], nbytes: int) -> Any:
        """The work per byte. Messages may be loaded in any thread, and in any order."""

    def admit(self, loaded: Any, reply: Reply | None, resume: Callable[[], None]) -> bool:
        """Called in order. If it gives False, the socket isn't read until `resume` is called."""

    def refuse(self, reply: Reply) -> None:
        """A request came too late to be served."""


@dataclass(eq=False)
class _Lane:
    channel: Channel
    handler: Handler
    loading: deque[tuple[Future[Any], Requester | None]] = field(default_factory=deque)
    pauses: int = 0
    is_polled: bool = True

    @property
    def is_open(self) -> bool:
        return not self.pauses and len(self.loading) < _MOST_SHARED


class Receiver:
    def __init__(self, helpers: Executor, on_error: Callable[[BaseException], None]) -> None:
        self._helpers, self._on_error = helpers, on_error
        self._lanes: dict[Any, _Lane] = {}  # by socket, and by monitor
        self._touched: set[_Lane] = set()  # those that may have something to do besides reading
        self._news: deque[tuple[_Lane, int]] = deque()
        self._bell, self._rope = os_socket.socketpair()
        self._rope.setblocking(False)
        self._poller = zmq.Poller()
        self._poller.register(self._bell.fileno(), zmq.POLLIN)
        self._stop_at: float | None = None
        self._thread = threading.Thread(target=self._run, name="receiver", daemon=True)
        self._polling = threading.Event()

    def add(self, channel: Channel, handler: Handler) -> None:
        lane = _Lane(channel, handler)
        for socket in channel.socket, channel.monitor:
            self._lanes[socket] = lane
            self._poller.register(socket, zmq.POLLIN)
        self._touched.add(lane)

    def start(self) -> None:
        """Returns once the sockets are polled: a bound SUB subscribes only then."""
        self._thread.start()
        self._polling.wait()

    def stop(self, grace: float) -> None:
        """Take what is on its way for up to `grace` seconds, and keep replies for `close`."""
        self._stop_at = time.monotonic() + grace
        self._ring()

    def join(self) -> None:
        if self._thread.is_alive():
            self._thread.join()

    def close(self, linger: float) -> None:
        """Answers every request, read or not. Call it after `join`."""
        deadline = time.monotonic() + min(linger, 0.2)
        for lane in dict.fromkeys(self._lanes.values()):
            channel = lane.channel
            while channel.options.kind == "rep" and time.monotonic() < deadline:
                if not (incoming := channel.receive()) or not incoming.requester:
                    break
                lane.handler.refuse(partial(channel.reply, incoming.requester))
            channel.close(linger)
        self._bell.close()
        self._rope.close()

    def _run(self) -> None:
        try:
            self._poller.poll(0)
            self._polling.set()
            while self._stop_at is None:
                self._serve(_TICK_MS if self._touched else None)
            while time.monotonic() < self._stop_at:
                if not self._serve(_TICK_MS) and all(lane.is_open for lane in self._lanes.values()):
                    break
            for lane in self._lanes.values():
                while lane.loading:
                    future, requester = lane.loading.popleft()
                    self._admit(lane, future.result(), requester)
        except Exception as error:
            self._on_error(error)
        finally:
            self._polling.set()

    def _serve(self, timeout: int | None) -> bool:
        """One round of polling. Says whether anything happened."""
        ready = self._poller.poll(timeout)
        for socket, _ in ready:
            if not (lane := self._lanes.get(socket)):
                self._bell.recv(4096)
                continue
            self._touched.add(lane)
            if socket is lane.channel.monitor:
                lane.channel.read_monitor()
            else:
                self._read(lane)
        while self._news:
            lane, resumes = self._news.popleft()
            lane.pauses -= resumes
            self._touched.add(lane)
        self._touched = {lane for lane in self._touched if self._tend(lane)}
        return bool(ready)

    def _read(self, lane: _Lane) -> None:
        channel, allowance = lane.channel, _TURN_BYTES
        for _ in range(_TURN_MESSAGES):
            if allowance <= 0 or not lane.is_open or not (incoming := channel.receive()):
                return
            allowance -= incoming.nbytes
            if lane.loading or self._has_backlog(channel, incoming):
                future = self._helpers.submit(lane.handler.load, incoming.parts, incoming.nbytes)
                lane.loading.append((future, incoming.requester))
                future.add_done_callback(lambda _: self._tell(lane, 0))
            else:
                loaded = lane.handler.load(incoming.parts, incoming.nbytes)
                self._admit(lane, loaded, incoming.requester)

    def _has_backlog(self, channel: Channel, incoming: Incoming) -> bool:
        """A bound socket can have more peers than one thread can copy or decode for."""
        is_large = incoming.nbytes >= _WORTH_SHARING
        return channel.options.bind and is_large and is_readable(channel.socket)

    def _admit(self, lane: _Lane, loaded: Any, requester: Requester | None) -> None:
        reply = partial(self._reply, lane, requester) if requester else None
        if not lane.handler.admit(loaded, reply, partial(self._tell, lane, 1)):
            lane.pauses += 1

    def _tend(self, lane: _Lane) -> bool:
        """Says whether it needs tending again after a while."""
        channel = lane.channel
        while lane.loading and lane.loading[0][0].done():
            future, requester = lane.loading.popleft()
            self._admit(lane, future.result(), requester)
        if lane.is_polled != lane.is_open:
            lane.is_polled = lane.is_open
            self._poller.register(channel.socket, zmq.POLLIN if lane.is_polled else 0)
        if self._stop_at is not None:
            return False
        channel.send_replies()
        if channel.needs_tending and lane.is_open:
            channel.tend()
        return channel.needs_tending

    def _reply(self, lane: _Lane, requester: Requester, parts: Sequence[Any]) -> None:
        lane.channel.reply(requester, parts)
        if threading.current_thread() is not self._thread:
            self._tell(lane, 0)

    def _tell(self, lane: _Lane, resumes: int) -> None:
        self._news.append((lane, resumes))
        self._ring()

    def _ring(self) -> None:
        with suppress(OSError):  # it is ringing already, or closed
            self._rope.send(b"\0")
