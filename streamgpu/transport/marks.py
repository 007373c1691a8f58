"""High-water marks that bound bytes, where ZeroMQ counts messages."""

from typing import Any

import zmq

_LEAST, _MOST = 2, 1 << 16
_OVERHEAD = 256  # what ZeroMQ spends on holding a message, roughly
_WINDOW = 1024


class Mark:
    """Keeps a socket's queue for each peer near `budget` bytes. Make it before bind or connect.

    The mark starts low, and follows the largest of the recent messages.
    """

    def __init__(self, socket: zmq.Socket[Any], option: int, budget: int) -> None:
        self._socket, self._option, self._budget = socket, option, budget
        self._largest = self._largest_lately = self._seen = 0
        self._mark = max(_LEAST, budget >> 23)
        self.refresh()

    def saw(self, nbytes: int) -> None:
        nbytes += _OVERHEAD
        self._seen += 1
        if nbytes > self._largest_lately:
            self._largest_lately = nbytes
        if nbytes > self._largest or self._seen == _WINDOW:
            self._largest = self._largest_lately
            self._mark = min(max(self._budget // self._largest, _LEAST), _MOST)
            self.refresh()
            if self._seen == _WINDOW:
                self._largest_lately = self._seen = 0

    def refresh(self) -> None:
        """Give the mark to new peers too: those of a bound socket start with the one at `bind`."""
        self._socket.setsockopt(self._option, self._mark)
