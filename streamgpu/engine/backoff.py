"""How long to wait before calling a user's function again after it raised."""

_FIRST, _LONGEST = 0.01, 5.0


class Backoff:
    def __init__(self) -> None:
        self.failures = 0
        """In all."""
        self._delay = 0.0

    def failed(self) -> float:
        """Nothing after a lone failure, and then twice as long each time."""
        self.failures += 1
        delay, self._delay = self._delay, min(max(2 * self._delay, _FIRST), _LONGEST)
        return delay

    def worked(self) -> None:
        self._delay = 0.0
