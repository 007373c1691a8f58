"""A bound on the bytes that a publisher has queued, where ZeroMQ counts only messages."""

import time
from collections import deque
from collections.abc import Sequence

import zmq

from streamgpu.client.channel import PAUSE, READABLE, Channel, Operation
from streamgpu.transport.patience import Patience
from streamgpu.wire import Part

_HIGHEST_MARK, _LOWEST_MARK = 1 << 16, 4
_BOUND_MARK, _BOUND_PUB_MARK = 16, 64
_BUDGET = 64 << 20
_SLACK = 4  # how many times larger than the first a message may be, and still count as its like
_FREE_WAIT = 0.005  # one this short is for ZeroMQ's own thread, and not for a subscriber


def first_mark(kind: int, *, bound: bool) -> int:
    """The high-water mark to open the socket with."""
    if not bound:
        return _HIGHEST_MARK
    return _BOUND_PUB_MARK if kind == zmq.XPUB else _BOUND_MARK


class Outbox:
    """Counts messages by the high-water mark, and those far larger than the first by their bytes.

    The mark can't follow the sizes: changing it can stall a connection that has carried messages,
    and crashes ZeroMQ if a peer is leaving. So a bound socket keeps one that suits frames. A
    connecting one has a single queue, which outlives its peers, and sizes it by the first message.
    """

    def __init__(self, channel: Channel, kind: int, *, bound: bool, timeout: float | None) -> None:
        self._channel, self._bound, self._lossy = channel, bound, kind == zmq.XPUB
        self._least_size = _BUDGET // first_mark(kind, bound=bound)
        self._usual_size = 0
        self._outsized: deque[tuple[zmq.MessageTracker, int]] = deque()
        self._outsized_bytes = 0
        self._patience = Patience(free=_FREE_WAIT, timeout=timeout)
        if bound and self._lossy:
            channel.socket.xpub_nodrop = 1

    def send(self, parts: list[Part]) -> Operation[None]:
        size = sum(map(len, parts))
        if not self._usual_size:
            self._usual_size = max(size, self._least_size)
            if not self._bound:
                self._channel.socket.sndhwm = max(_BUDGET // self._usual_size, _LOWEST_MARK)
        if size <= self._usual_size * _SLACK:
            yield from self._send(parts)
        else:
            yield from self._send_outsized(parts, size)

    def _send(self, parts: Sequence[Part | zmq.Frame]) -> Operation[None]:
        if not (self._bound and self._lossy):
            yield from self._channel.send(parts)
        elif not self._channel.offer(parts):
            yield from self._broadcast(parts)

    def _broadcast(self, parts: Sequence[Part | zmq.Frame]) -> Operation[None]:
        """A burst of small messages outruns a low mark, so a full queue is briefly waited for."""
        channel, deadline = self._channel, time.monotonic() + self._patience.begin()
        while True:
            channel.is_ready(READABLE)  # which makes ZeroMQ look for news of room
            if (is_sent := channel.offer(parts)) or time.monotonic() >= deadline:
                break
            yield PAUSE
        self._patience.end(is_sent)
        if not is_sent:
            channel.socket.xpub_nodrop = 0  # which leaves the full queue out until it has room
            channel.offer(parts)
            channel.socket.xpub_nodrop = 1

    def _send_outsized(self, parts: list[Part], size: int) -> Operation[None]:
        while not self._has_room():
            if self._lossy:
                return
            yield PAUSE
        # ZeroMQ says when it has let go only of memory that it borrows, so lend it a copy.
        frames = [zmq.Frame(bytes(part), track=True, copy=False) for part in parts]
        yield from self._send(frames)
        self._outsized.append((zmq.MessageTracker(*frames), size))
        self._outsized_bytes += size

    def _has_room(self) -> bool:
        while self._outsized and self._outsized[0][0].done:
            self._outsized_bytes -= self._outsized.popleft()[1]
        if self._outsized_bytes >= _BUDGET:
            # The oldest may be held for one stalled peer, while others have taken later ones.
            self._outsized = deque(entry for entry in self._outsized if not entry[0].done)
            self._outsized_bytes = sum(size for _, size in self._outsized)
        return self._outsized_bytes < _BUDGET
