"""A bound on the bytes that a publisher has queued, where ZeroMQ counts only messages."""

from collections import deque

import zmq

from streamgpu.client.channel import PAUSE, Channel, Operation
from streamgpu.wire import Part

HIGHEST_MARK = 1 << 16
"""The high-water mark to open the socket with."""

_LOWEST_MARK = 4
_BUDGET = 64 << 20
_SLACK = 4  # how many times larger than the first a message may be, and still count as its like


class Outbox:
    """Sets the high-water mark by the first message, and counts far larger ones by their bytes.

    The mark can't follow the sizes. ZeroMQ's reader reports its progress at multiples of half the
    mark, so changing it on a connection that has carried messages can stall that one for good.
    """

    def __init__(self, channel: Channel, *, bound: bool, lossy: bool) -> None:
        self._channel, self._bound, self._lossy = channel, bound, lossy
        self._mark = HIGHEST_MARK
        self._usual_size = 0
        self._outsized: deque[tuple[zmq.MessageTracker, int]] = deque()
        self._outsized_bytes = 0

    def send(self, parts: list[Part]) -> Operation[None]:
        size = sum(map(len, parts))
        is_first = not self._usual_size
        if is_first:
            self._usual_size = max(size, _BUDGET // HIGHEST_MARK)
            self._mark = max(_BUDGET // self._usual_size, _LOWEST_MARK)
        # A new peer of a bound socket starts with the mark that it was bound with.
        if self._mark != HIGHEST_MARK and (is_first or self._bound):
            self._channel.socket.set(zmq.SNDHWM, self._mark)
        if size <= self._usual_size * _SLACK:
            yield from self._channel.send(parts)
        else:
            yield from self._send_outsized(parts, size)

    def _send_outsized(self, parts: list[Part], size: int) -> Operation[None]:
        while not self._has_room():
            if self._lossy:
                return
            yield PAUSE
        # ZeroMQ says when it has let go only of memory that it borrows, so lend it a copy.
        frames = [zmq.Frame(bytes(part), track=True, copy=False) for part in parts]
        yield from self._channel.send(frames)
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
