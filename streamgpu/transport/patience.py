"""How long a broadcast waits for a subscriber whose queue is full."""

import time


class Patience:
    """Enough for a burst to survive, but no more than a tenth of the time."""

    def __init__(self, *, free: float = 0, timeout: float | None = None) -> None:
        """A wait as short as `free` isn't held against a subscriber. None reaches `timeout`."""
        self._free, self._longest = free, float("inf") if timeout is None else timeout / 2
        self._left = self._most = 0.25
        self._since = time.monotonic()

    def begin(self) -> float:
        """The seconds that this wait may take."""
        now = time.monotonic()
        self._left, self._since = min(self._left + (now - self._since) / 10, self._most), now
        return min(self._free + max(self._left, 0) / 2, self._longest)

    def end(self, is_sent: bool) -> None:
        now = time.monotonic()
        self._left -= max(now - self._since - self._free * is_sent, 0)
        self._since = now
