"""How long to wait before trying again what has failed."""


class Backoff:
    def __init__(self, first: float = 0.01, longest: float = 5.0) -> None:
        self._first, self._longest = first, longest
        self.failures = 0
        """In all."""
        self._delay = 0.0

    def failed(self) -> float:
        """Nothing after a lone failure, and then twice as long each time."""
        self.failures += 1
        delay, self._delay = self._delay, min(max(2 * self._delay, self._first), self._longest)
        return delay

    def worked(self) -> None:
        self._delay = 0.0
