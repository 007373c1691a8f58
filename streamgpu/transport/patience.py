"""How long a broadcast waits for a subscriber whose queue is full."""

import time

_FREE_WAIT = 0.005  # one this short is for a thread to be scheduled, and not for a slow subscriber
_MOST = 0.25


class Patience:
    """Enough for a burst to survive, but no more than a tenth of the time."""

    def __init__(self, timeout: float | None = None) -> None:
        """No wait reaches `timeout`."""
        self._longest = float("inf") if timeout is None else timeout / 2
        self._left, self._since = _MOST, time.monotonic()

    def begin(self) -> float:
        """The seconds that this wait may take."""
        now = time.monotonic()
        self._left, self._since = min(self._left + (now - self._since) / 10, _MOST), now
        return min(_FREE_WAIT + max(self._left, 0) / 2, self._longest)

    def end(self, is_sent: bool) -> None:
        now = time.monotonic()
        self._left = max(self._left - max(now - self._since - _FREE_WAIT * is_sent, 0), -_MOST)
        self._since = now
