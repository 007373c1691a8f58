"""A ring: shared memory in cells of one size, each of which holds a message."""

import fcntl
import mmap
import os
import time
import weakref

import numpy as np

from streamgpu.model.errors import Error, Rejected
from streamgpu.model.schema import Array

_BYTES = 64 << 20
_FEWEST_CELLS, _MOST_CELLS = 4, 128
_GROUPS = 8  # credits come back in about this many packets for each turn of the ring
_STALE = 0.05


class Cell:
    """Taken from a ring. It goes back when this object ends, or once lent, with its credit."""

    def __init__(self, ring: "Ring") -> None:
        self.ring, self.start, self._is_lent = ring, ring.free.pop(), False
        self.group = ring.group if ring.free else 0
        """How many credits the reader may gather. 0 asks it to copy the message out, at once."""

    def memory(self, offset: int, size: int) -> Array:
        return self.ring.memory[self.start + offset :][:size]

    def lend(self, ticket: int) -> None:
        self.ring.lent[ticket], self._is_lent = (self.start, time.monotonic()), True

    def __del__(self) -> None:
        if not self._is_lent:
            self.ring.free.append(self.start)


class Ring:
    """The writer's side. Cells come back in any order.

    The last one is kept for when the reader sits on the others, as a daemon does with the queue of
    a slow pipeline. Messages then pass through it as copies, so the reader decides what is dropped.
    """

    def __init__(self, cell_bytes: int) -> None:
        self.cell_bytes = -(-cell_bytes // mmap.PAGESIZE) * mmap.PAGESIZE
        cells = min(max(_BYTES // self.cell_bytes, _FEWEST_CELLS), _MOST_CELLS)
        size, self.group = cells * self.cell_bytes, -(-cells // _GROUPS)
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
        self.free = list(reversed(range(0, size, self.cell_bytes)))
        self.lent: dict[int, tuple[int, float]] = {}
        """By ticket, oldest first: where a cell starts, and when it was lent."""

    @property
    def has_room(self) -> bool:
        if len(self.free) != 1 or not self.lent:
            return bool(self.free)
        return time.monotonic() - next(iter(self.lent.values()))[1] > _STALE

    def take(self) -> Cell:
        return Cell(self)

    def credit(self, ticket: int) -> None:
        if ticket in self.lent:
            self.free.append(self.lent.pop(ticket)[0])


def map_ring(descriptor: int) -> mmap.mmap:
    """The reader's side. Touching memory that its owner had cut off would end this process."""
    try:
        if fcntl.fcntl(descriptor, fcntl.F_GET_SEALS) & fcntl.F_SEAL_SHRINK:
            return mmap.mmap(descriptor, 0)
        cause = "it isn't sealed against shrinking"
    except (OSError, ValueError) as error:
        cause = str(error)
    raise Rejected("undecodable", f"a peer's shared memory can't be used: {cause}")
