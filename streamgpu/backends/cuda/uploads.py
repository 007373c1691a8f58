"""Readies a batch's pieces for upload: where they lie if that is pinned, or else by a copy."""

import threading
from bisect import bisect
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from functools import partial
from typing import Any

import pycuda.driver as driver

from streamgpu.backends.copying import copies
from streamgpu.backends.crew import Crew, Task
from streamgpu.backends.cuda import bindings
from streamgpu.backends.cuda.device import Device
from streamgpu.backends.cuda.layout import Layout
from streamgpu.compiler.graph import Value
from streamgpu.model.errors import DeviceError
from streamgpu.model.image_file import ImageFile, Placed
from streamgpu.model.schema import Array

_DIRECT = 64 << 10  # a smaller piece is quicker to gather than to upload by itself
_SHARE = 1 << 20  # the least that is worth waking a thread to copy
_MOST_SHARES = 4  # of one piece

Decode = Callable[[Sequence[Placed]], list[Placed]]
"""Decodes files on the GPU, and gives back those that are left to the CPU."""


class Uploader:
    def __init__(self, device: Device, crew: Crew) -> None:
        self._device, self._crew = device, crew
        self._pinned: tuple[tuple[int, int], ...] = ()  # in order; replaced whole, for readers
        self._changing = threading.RLock()

    def pin(self, memory: Array) -> Callable[[], None]:
        """If the driver refuses, pieces are copied like any others."""
        span = memory.ctypes.data, memory.ctypes.data + memory.nbytes
        with suppress(DeviceError), self._changing, self._device.current():
            if bindings.register(span[0], memory.nbytes):
                self._pinned = tuple(sorted([*self._pinned, span]))
        return partial(self._unpin, span)

    def _unpin(self, span: tuple[int, int]) -> None:
        with suppress(DeviceError), self._changing:
            if span in self._pinned:
                self._pinned = tuple(other for other in self._pinned if other != span)
                with self._device.current():
                    bindings.unregister(span[0])

    def close(self) -> None:
        for span in self._pinned:
            self._unpin(span)

    def gather(
        self,
        layout: Layout,
        inputs: Mapping[Value, Sequence[Any]],
        decode: Decode,
        *,
        hurry: bool,
        is_alone: bool,
    ) -> list[tuple[int, Array]]:
        """What to upload, and where to. In a `hurry`, several threads share one piece's copy.

        Unless the batch `is_alone`, each column is one thread's copy. The slots then copy side by
        side, and more threads would only compete with the sockets for memory and the GIL.
        """
        transfers: list[tuple[int, Array]] = []
        tasks: list[Task] = []
        for value, pieces in inputs.items():
            address = layout.address_of(value)
            if value is layout.program.plan.compressed:
                placed = [(file, address + i * value.type.nbytes) for i, file in enumerate(pieces)]
                tasks += [partial(self._decode, *entry) for entry in decode(placed)]
            elif value in layout.staging:
                target = layout.staging[value]
                tasks += _shared(pieces, target, hurry) if is_alone else copies(pieces, target)
                transfers.append((address, target))
            else:
                for piece in pieces:
                    transfers.append((address, piece))
                    address += piece.nbytes
        if tasks:
            self._crew.run(tasks)
        return transfers

    def _decode(self, file: ImageFile, address: int) -> None:
        """CUDA copies from pageable memory before it returns, so the pixels needn't be kept."""
        pixels = file.pixels()
        with self._device.current():
            driver.memcpy_htod_async(address, pixels, self._device.uploads)

    def is_pinned(self, piece: Array) -> bool:
        spans = self._pinned
        if not spans or piece.nbytes < _DIRECT or not piece.flags.c_contiguous:
            return False
        address = piece.ctypes.data
        after = bisect(spans, (address, 1 << 64))
        return after > 0 and address < spans[after - 1][1]


def _shared(pieces: Sequence[Array], target: Array, hurry: bool) -> list[Task]:
    if hurry and len(pieces) == 1 and pieces[0].flags.c_contiguous:
        shares = min(max(target.nbytes // _SHARE, 1), _MOST_SHARES)
        source, target = pieces[0].reshape(-1), target.reshape(-1)
        step = -(-len(source) // shares)
        pieces = [source[start : start + step] for start in range(0, len(source), step)]
    return copies(pieces, target, _SHARE)
