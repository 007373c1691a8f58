"""Decompresses detectors' frames on the GPU, so that only compressed bytes cross PCIe."""

import math
from collections import defaultdict
from collections.abc import Sequence
from itertools import accumulate
from typing import Any

import numpy as np
import pycuda.driver as driver

from streamgpu.backends.copying import copies
from streamgpu.backends.crew import Crew
from streamgpu.backends.cuda.device import Device, Module
from streamgpu.backends.cuda.room import Room
from streamgpu.compiler.operation import THREADS
from streamgpu.model.image_file import Placed
from streamgpu.model.lz4 import Chain, read_chain
from streamgpu.model.schema import Array

SOURCE = '#include "lz4.cu"\n'
KINDS = ("bslz4", "lz4")

# As in lz4.cu. A block is serial work, so a frame of a few large ones is quicker on the CPU.
_FRAME = np.dtype(
    [("content", "u8"), ("pixels", "u8"), ("ends", "u8"), ("size", "u4"), ("is_damaged", "u4")]
)
_MOST_BLOCK_BYTES, _WARPS = 8192, 4
_MOST_FILE_BYTES = 1 << 30  # so that places in it add up in 32 bits
_ROOM = 48 << 20  # of compressed frames at once, unless one is larger
_SHARE = 8 << 20  # the least that is worth waking a thread to copy
_PADDING = np.zeros(16, np.uint8)


class Lz4Codec:
    """One slot's, on that slot's CUDA stream. Use it with the device current."""

    def __init__(self, device: Device, crew: Crew, stream: Any) -> None:
        self._crew, self._stream, self.room = crew, stream, Room(device, _ROOM, _ROOM)
        flags = driver.event_flags
        self._done = driver.Event(flags.BLOCKING_SYNC | flags.DISABLE_TIMING)

    def decode(self, module: Module, placed: Sequence[Placed]) -> list[Placed]:
        """Files of one kind, type and shape. Gives back those that it can't decode."""
        first, left = placed[0][0], list[Placed]()
        size = math.prod(first.shape) * first.dtype.itemsize
        alike: defaultdict[Chain, list[Placed]] = defaultdict(list)
        for entry in placed:
            chain = read_chain(first.kind, (file := entry[0]).content, first.dtype, size)
            fits = chain.body and chain.block_bytes <= _MOST_BLOCK_BYTES
            is_taken = fits and file.is_plain and file.nbytes <= _MOST_FILE_BYTES
            (alike[chain] if is_taken else left).append(entry)
        for chain, entries in alike.items():
            most = max(_ROOM // max(file.nbytes for file, _ in entries), 1)
            for start in range(0, len(entries), most):
                left += self._decode(module, chain, entries[start : start + most])
        return left

    def close(self) -> None:
        self.room.close()
        del self._stream, self._done

    def _decode(self, module: Module, chain: Chain, placed: Sequence[Placed]) -> list[Placed]:
        """What goes up is a table of the frames, and then their contents."""
        files, count = [file for file, _ in placed], len(placed)
        sizes = [file.nbytes for file in files]
        padded = ((size + 15) & ~15 for size in sizes)
        *starts, end = accumulate(padded, initial=count * _FRAME.itemsize)
        address, host = self.room.reserve(end + 4 * chain.blocks * count, end)
        frames = host[: starts[0]].view(_FRAME)
        frames[:] = [
            (address + starts[i], placed[i][1], address + end + 4 * chain.blocks * i, sizes[i], 0)
            for i in range(count)
        ]
        pieces: list[Array] = []
        for file in files:
            pieces += np.frombuffer(file.content, np.uint8), _PADDING[: -file.nbytes % 16]
        self._crew.run(copies(pieces, host[starts[0] : end], _SHARE))

        driver.memcpy_htod_async(address, host[:end], self._stream)
        arguments: tuple[int, ...] = address, chain.blocks, chain.tail
        find = module.function("find_blocks", arguments)
        find.prepared_async_call((count, 1), (THREADS, 1, 1), self._stream, *arguments)
        shuffled = files[0].dtype.itemsize if files[0].kind == "bslz4" else 0
        arguments += chain.block_bytes, chain.body, shuffled
        decode, grid = module.function("decode_blocks", arguments), -(-chain.blocks // _WARPS)
        decode.prepared_async_call((grid, count), (32 * _WARPS, 1, 1), self._stream, *arguments)
        driver.memcpy_dtoh_async(host[: starts[0]], address, self._stream)
        self._done.record(self._stream).synchronize()
        return [placed[i] for i in np.flatnonzero(frames["is_damaged"]).tolist()]
