"""A publisher's ZeroMQ socket, with a bound on its queued bytes, where ZeroMQ counts messages."""

import time
from collections import deque
from collections.abc import Sequence

import zmq

from streamgpu.client.channel import Channel
from streamgpu.client.waiting import PAUSE, READABLE, Operation
from streamgpu.transport.curve import Curve
from streamgpu.transport.patience import Patience
from streamgpu.transport.sockets import write, write_lossily
from streamgpu.wire import Part

_HIGHEST_MARK, _LOWEST_MARK = 1 << 16, 4
_BOUND_MARK, _BOUND_PUB_MARK = 16, 64
_BUDGET = 64 << 20
_SLACK = 4  # how many times larger than the first a message may be, and still count as its like


class Outbox(Channel):
    """Counts messages by the high-water mark, and those far larger than the first by their bytes.

    The mark can't follow the sizes: changing it can stall a connection that has carried messages,
    and crashes ZeroMQ if a peer is leaving. So a bound socket keeps one that suits frames. A
    connecting one has a single queue, which outlives its peers, and sizes it by the first message.
    """

    def __init__(
        self,
        address: str,
        kind: int,
        *,
        bind: bool,
        timeout: float | None,
        linger: float,
        curve: Curve | None,
    ) -> None:
        self._bound, self._lossy = bind, kind == zmq.XPUB
        self.asks = kind == zmq.REQ
        mark = (_BOUND_PUB_MARK if self._lossy else _BOUND_MARK) if bind else _HIGHEST_MARK
        options = {zmq.SNDHWM: mark, zmq.LINGER: round(max(linger, 0) * 1000)}
        if self.asks:
            # After a timeout the next request may go, and the late reply is not taken for its own.
            options |= {zmq.REQ_RELAXED: 1, zmq.REQ_CORRELATE: 1}
        if bind and self._lossy:
            options[zmq.XPUB_NODROP] = 1
        super().__init__(kind, [address], bind, options.items(), curve)
        self._least_size, self._usual_size = _BUDGET // mark, 0
        self._outsized: deque[tuple[zmq.MessageTracker, int]] = deque()
        self._outsized_bytes = 0
        self._patience = Patience(timeout)
        self._has_subscriber = False

    def has_subscriber(self) -> bool:
        """Reads the subscriptions, which would else pile up as subscribers come and go."""
        while self.is_ready(READABLE):
            self._has_subscriber |= self.socket.recv().startswith(b"\x01")
        return self._has_subscriber

    def reserve(self, size: int) -> Operation[None]:
        """ZeroMQ has no memory to write in."""
        yield from ()

    def send(self, parts: list[Part], cell: object = None) -> Operation[None]:
        if self._lossy:
            self.has_subscriber()
        size = sum(map(len, parts))
        if not self._usual_size:
            self._usual_size = max(size, self._least_size)
            if not self._bound:
                self.socket.sndhwm = max(_BUDGET // self._usual_size, _LOWEST_MARK)
        if size <= self._usual_size * _SLACK:
            yield from self._send(parts)
        else:
            yield from self._send_outsized(parts, size)

    def _send(self, parts: Sequence[Part | zmq.Frame]) -> Operation[None]:
        if not (self._bound and self._lossy):
            yield from self.write(parts)
        elif not write(self.socket, parts):
            yield from self._broadcast(parts)

    def _broadcast(self, parts: Sequence[Part | zmq.Frame]) -> Operation[None]:
        """A burst of small messages outruns a low mark, so a full queue is briefly waited for."""
        deadline = time.monotonic() + self._patience.begin()
        while True:
            self.is_ready(READABLE)  # which makes ZeroMQ look for news of room
            if (is_sent := write(self.socket, parts)) or time.monotonic() >= deadline:
                break
            yield PAUSE
        self._patience.end(is_sent)
        if not is_sent:
            write_lossily(self.socket, parts)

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
