"""A message on its way out: which of its parts go in a cell, and which in the packet."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from streamgpu.transport.shm.ring import Cell, Ring

_INLINE_BYTES = 16 << 10  # fewer are quicker to send than to get a credit for
_ENTRY_BYTES = 16
_ALIGNMENT = 16  # any more would leave gaps between common frames


def aligned(size: int) -> int:
    return -(-size // _ALIGNMENT) * _ALIGNMENT


class Parcel:
    def __init__(self, parts: Sequence[Any], cell: Cell | None) -> None:
        """`cell` is where parts may have been written."""
        self._parts, sizes = parts, [len(part) for part in parts]
        self._offsets: dict[int, int] = {}
        self.cell_bytes, inline = 0, sum(sizes) + _ENTRY_BYTES * len(parts)
        for i in sorted(range(len(parts)), key=sizes.__getitem__, reverse=True):
            if inline <= _INLINE_BYTES:
                break
            self._offsets[i], inline = self.cell_bytes, inline - sizes[i]
            self.cell_bytes += aligned(sizes[i])
        places = {i: cell.offset_of(parts[i]) for i in self._offsets if cell}
        self._places = {i: offset for i, offset in places.items() if offset is not None}
        self._home = cell if self._places and len(self._places) == len(places) else None

    def home_in(self, ring: Ring | None) -> Cell | None:
        """The cell of this ring that it lies in already."""
        return self._home if self._home and self._home.ring is ring else None

    def entries(self, cell: Cell | None) -> list[Any]:
        """Copies it into the cell, unless it is there, and says where each part is."""
        entries = list(self._parts)
        for i, offset in (self._places if cell and cell is self._home else self._offsets).items():
            assert cell
            size = len(entries[i])
            if cell is not self._home:
                cell.memory(offset, size)[:] = np.frombuffer(entries[i], np.uint8)
            entries[i] = cell.start + offset, size
        return entries
