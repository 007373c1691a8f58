"""Pinned host memory for rows that wait. Pinning is slow, so it is done once, in large segments."""

import bisect
import threading
from collections import deque
from collections.abc import Callable

import numpy as np

from streamgpu.model.schema import Array

_SEGMENT = 64 << 20
_GRAIN = 4096


class _Segment:
    def __init__(self, memory: Array) -> None:
        self.memory = memory
        self.address: int = memory.ctypes.data
        self._holes = [(0, len(memory))]

    def take(self, size: int) -> int | None:
        """The first fit, which keeps the memory in use small and warm."""
        for i, (start, end) in enumerate(self._holes):
            if end - start >= size:
                self._holes[i : i + 1] = [(start + size, end)] if end - start > size else []
                return start
        return None

    def give_back(self, start: int, end: int) -> None:
        i = bisect.bisect(self._holes, (start, end))
        if i < len(self._holes) and self._holes[i][0] == end:
            end = self._holes.pop(i)[1]
        if i and self._holes[i - 1][1] == start:
            i -= 1
            start = self._holes.pop(i)[0]
        self._holes.insert(i, (start, end))


_Range = tuple[_Segment, int, int]


class _Loan:
    """The base of an array in a segment. Its range returns when no view of the array is left."""

    __slots__ = ("__array_interface__", "_range", "_returns")

    def __init__(self, like: Array, range: _Range, returns: deque[_Range]) -> None:
        self._range, self._returns = range, returns
        self.__array_interface__ = {
            "version": 3,
            "shape": like.shape,
            "typestr": like.dtype.str,
            "data": (range[0].address + range[1], False),
        }

    def __del__(self) -> None:
        self._returns.append(self._range)  # takes no lock, as it can run inside `empty_like`


class PinnedPool:
    def __init__(self, pin: Callable[[int], Array], budget: int) -> None:
        self._pin, self._room = pin, budget
        self._segments: list[_Segment] = []
        self._returns: deque[_Range] = deque()
        self._lock = threading.Lock()

    def empty_like(self, like: Array) -> Array | None:
        """A C-ordered array, or None if the budget has no room for it."""
        size = -(-like.nbytes // _GRAIN) * _GRAIN
        with self._lock:
            while self._returns:
                segment, start, end = self._returns.popleft()
                segment.give_back(start, end)
            for segment in self._segments:
                if (found := segment.take(size)) is not None:
                    break
            else:
                if size > self._room:
                    return None
                length = min(max(_SEGMENT, 2 * size), self._room)
                segment, found = _Segment(self._pin(length)), 0
                segment.take(size)
                self._segments.append(segment)
                self._room -= length
        return np.asarray(_Loan(like, (segment, found, found + size), self._returns))

    def close(self) -> None:
        self._segments.clear()
        self._returns.clear()
        self._room = 0
