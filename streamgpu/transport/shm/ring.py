"""A ring: shared memory in cells of one size, each of which holds a message."""

import fcntl
import mmap
import os
import time
import weakref

import numpy as np

from streamgpu.model.errors import Error, Rejected
from streamgpu.model.schema import Array

FIRST_BYTES, MOST_BYTES = 32 << 20, 128 << 20
# By budget. Six are the spare, and one each for writing, receiving, upload, kernels and results.
_FEWEST_CELLS, _MOST_CELLS = {FIRST_BYTES: 4, MOST_BYTES: 6}, 128
_LARGEST_GROUP = 8  # credits that come together make bursts, which a daemon takes as one array


class Cell:
    """Taken from a ring. It goes back when this object ends, or once lent, with its credit."""

    def __init__(self, ring: "Ring") -> None:
        self.ring, self._is_lent = ring, False
        self.start = ring.take()
        self.group = ring.group if self.start else 0
        """How many credits the reader may gather. 0 asks it to copy the message out, at once."""

    def memory(self, offset: int, size: int) -> Array:
        return self.ring.memory[self.start + offset :][:size]

    def offset_of(self, part: bytes | memoryview) -> int | None:
        """Where in this cell it lies, if it does."""
        offset = np.frombuffer(part, np.uint8).ctypes.data - self.memory(0, 1).ctypes.data
        return offset if 0 <= offset <= self.ring.cell_bytes - len(part) else None

    def lend(self, ticket: int) -> None:
        self.ring.lent[ticket], self._is_lent = (self.start, time.monotonic()), True

    def __del__(self) -> None:
        if not self._is_lent:
            self.ring.put_back(self.start)


class Ring:
    """The writer's side. Cells come back in any order.

    The first is a spare, for when the reader sits on the others, as a daemon does with the queue of
    a slow pipeline. Messages then pass through it as copies, so the reader decides what is dropped.
    """

    def __init__(self, cell_bytes: int, budget: int) -> None:
        self.cell_bytes, self.budget = cell_bytes, budget
        cells = _cells(cell_bytes, budget)
        self.can_grow = cells < _cells(cell_bytes, MOST_BYTES)
        size, self.group = cells * self.cell_bytes, min(cells // 3, _LARGEST_GROUP)
        try:
            self.descriptor = os.memfd_create("streamgpu", os.MFD_CLOEXEC | os.MFD_ALLOW_SEALING)
            weakref.finalize(self, os.close, self.descriptor)
            os.fchmod(self.descriptor, 0o600)
            os.posix_fallocate(self.descriptor, 0, size)  # so that a lack is an error, not a signal
            fcntl.fcntl(self.descriptor, fcntl.F_ADD_SEALS, fcntl.F_SEAL_SHRINK | fcntl.F_SEAL_GROW)
            self.memory = np.frombuffer(mmap.mmap(self.descriptor, size), np.uint8)
        except OSError as error:
            wanted = f"{size:,} bytes of shared memory, for {cells} messages"
            raise Error(f"can't get {wanted}: {error.strerror}") from None
        self._free, self._spare = set(range(cell_bytes, size, cell_bytes)), {0}
        self._last = 0
        self.lent: dict[int, tuple[int, float]] = {}
        """By ticket, oldest first: where a cell starts, and when it was lent."""

    def has_room(self, patience: float) -> bool:
        """`patience` is for how many seconds the reader must have held a cell, for the spare."""
        if self._free or not self._spare:
            return bool(self._free)
        return not self.lent or time.monotonic() - next(iter(self.lent.values()))[1] > patience

    @property
    def is_crowded(self) -> bool:
        """Whether half its cells are being written. They come back only if the rest can be sent."""
        cells = len(self.memory) // self.cell_bytes
        return 2 * (cells - len(self._free) - len(self._spare) - len(self.lent)) >= cells

    def take(self) -> int:
        """In order, so that a burst of frames lies end to end. An idle ring starts afresh."""
        if not self._free:
            return self._spare.pop()
        after = self._last if len(self.lent) >= self.group else 0
        self._last = min([start for start in self._free if start > after] or self._free)
        self._free.remove(self._last)
        return self._last

    def credit(self, ticket: int) -> None:
        if ticket in self.lent:
            self.put_back(self.lent.pop(ticket)[0])

    def put_back(self, start: int) -> None:
        (self._free if start else self._spare).add(start)


def _cells(cell_bytes: int, budget: int) -> int:
    return min(max(budget // cell_bytes, _FEWEST_CELLS[budget]), _MOST_CELLS)


def map_ring(descriptor: int) -> mmap.mmap:
    """The reader's side. Touching memory that its owner had cut off would end this process."""
    try:
        if fcntl.fcntl(descriptor, fcntl.F_GET_SEALS) & fcntl.F_SEAL_SHRINK:
            return mmap.mmap(descriptor, 0)
        cause = "it isn't sealed against shrinking"
    except (OSError, ValueError) as error:
        cause = str(error)
    raise Rejected("undecodable", f"a peer's shared memory can't be used: {cause}")
