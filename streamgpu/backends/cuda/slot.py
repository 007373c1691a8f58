"""A batch's way through the GPU: upload, kernels and download, each on its own CUDA stream.

Events order the three for one batch, and nothing orders them between batches, so while one slot
uploads another computes and a third downloads.
"""

import threading
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from itertools import accumulate
from typing import Any, Generic, TypeVar

import numpy as np
import pycuda.driver as driver

from streamgpu.backends.base import Work
from streamgpu.backends.cuda.device import Device
from streamgpu.backends.cuda.program import CudaProgram, Groups
from streamgpu.backends.state import StateStore
from streamgpu.compiler.graph import Value
from streamgpu.model.schema import Array, Tensor

DIRECT = 64 << 10
"""Pieces from this size on are uploaded from where they are. Smaller ones are gathered first."""

# Sleeping on an event, instead of spinning, leaves the core to a receiver.
_SLEEP = driver.event_flags.BLOCKING_SYNC

Block = TypeVar("Block")


@dataclass(frozen=True)
class Timing:
    """When one batch's stages began and ended on the GPU, in milliseconds."""

    rows: int
    upload: tuple[float, float]
    kernels: tuple[float, float]
    download: tuple[float, float]


@dataclass
class Shared:
    """What the slots of one back end have in common."""

    device: Device
    states: StateStore[Any]
    launching: threading.Lock
    origin: Any
    """The event that timings count from."""
    on_timing: Callable[[Timing], None] | None = None


class _Arena(Generic[Block]):
    """Memory that grows to the largest batch so far, and is then reused."""

    def __init__(self, allocate: Callable[[int], Block], most: int) -> None:
        self._allocate, self._most = allocate, most
        self._block: Block | None = None
        self._size = 0

    def lay_out(self, sizes: Iterable[int]) -> tuple[Block, list[int]]:
        *offsets, needed = accumulate(((size + 255) & ~255 for size in sizes), initial=0)
        if self._block is None or needed > self._size:
            self.clear()
            size = max(needed, min(max(2 * needed, 1 << 20), self._most))
            self._block, self._size = self._allocate(size), size
        return self._block, offsets

    def clear(self) -> None:
        self._block, self._size = None, 0


def _view(memory: Array, offset: int, rows: int, type: Tensor) -> Array:
    return np.ndarray((rows, *type.shape), type.dtype, memory.data, offset)


class CudaSlot:
    def __init__(self, shared: Shared, device_bytes: int, host_bytes: int) -> None:
        self._shared, self._device = shared, shared.device
        self._on_device: _Arena[Any] = _Arena(driver.mem_alloc, device_bytes)
        self._on_host = _Arena(self._device.pinned, host_bytes)
        self._events = [driver.Event(_SLEEP | driver.event_flags.DISABLE_TIMING) for _ in range(3)]
        self._timed = [driver.Event(_SLEEP) for _ in range(6)]
        self._began: list[Any] = []
        self._ended = self._events

    def run(self, program: CudaProgram, work: Work) -> Mapping[Value, Array]:
        if not program.plan.nodes and not program.plan.results:
            return {}
        with self._device.current():
            try:
                return self._run(program, work)
            except BaseException:
                # What was queued may still be using this slot's memory, or the rows'.
                for stream in self._device.uploads, self._device.kernels, self._device.downloads:
                    stream.synchronize()
                raise

    def _run(self, program: CudaProgram, work: Work) -> Mapping[Value, Array]:
        plan, rows, device, index = program.plan, work.rows, self._device, program.buffers.index
        gathered = [
            v for v, pieces in work.inputs.items() if v.type.nbytes * rows < DIRECT * len(pieces)
        ]
        mirrored = [*gathered, *plan.results]
        grouping = 4 * ((2 + len(plan.states)) * rows + 1) if plan.states else 0
        block, offsets = self._on_device.lay_out(
            [*(n * rows for n in program.buffers.sizes), grouping]
        )
        addresses = [int(block) + offset for offset in offsets]
        host, offsets = self._on_host.lay_out([*(v.type.nbytes * rows for v in mirrored), grouping])
        views = [_view(host, at, rows, v.type) for at, v in zip(offsets, mirrored, strict=False)]
        staging = dict(zip(gathered, views, strict=False))
        results = dict(zip(plan.results, views[len(gathered) :], strict=True))

        on_timing = self._shared.on_timing
        self._began = self._timed[:3] if on_timing else []
        self._ended = self._timed[3:] if on_timing else self._events
        self._begin(0, device.uploads)
        for value, pieces in work.inputs.items():
            if value in staging:
                pieces = [np.concatenate(pieces, out=staging[value])]
            self._upload(addresses[index[value]], pieces)

        if not plan.states:
            self._compute(program, rows, addresses, {}, {}, results)
        else:
            ids = np.concatenate(work.streams)
            order = np.argsort(ids, kind="stable")
            starts = np.flatnonzero(np.diff(ids[order], prepend=-1, append=-1))
            streams = ids[order[starts[:-1]]]
            with work.turn, self._shared.states.lease(plan.states, streams) as leases:
                pieces = [order, starts, *(lease.slots for lease in leases.values())]
                *at, end = accumulate((4 * len(piece) for piece in pieces), initial=addresses[-1])
                packed = host[offsets[-1] :][: end - at[0]].view(np.int32)
                self._upload(at[0], [np.concatenate(pieces, out=packed)])
                groups = {
                    step: (len(streams), at[0], at[1], at[i]) for i, step in enumerate(leases, 2)
                }
                self._compute(program, rows, addresses, groups, leases, results)

        self._ended[2].synchronize()
        if on_timing:
            on_timing(self._timing(rows))
        return results

    def _upload(self, address: int, pieces: Sequence[Array]) -> None:
        for piece in pieces:
            driver.memcpy_htod_async(address, piece, self._device.uploads)
            address += piece.nbytes

    def _compute(
        self,
        program: CudaProgram,
        rows: int,
        addresses: Sequence[int],
        groups: Mapping[str, Groups],
        leases: Mapping[str, Any],
        results: Mapping[Value, Array],
    ) -> None:
        device, (uploaded, computed, downloaded) = self._device, self._ended
        uploaded.record(device.uploads)
        with self._shared.launching:
            device.kernels.wait_for_event(uploaded)
            self._begin(1, device.kernels)
            program.launch(rows, addresses, groups, leases)
            computed.record(device.kernels)
            device.downloads.wait_for_event(computed)
            self._begin(2, device.downloads)
            for value, result in results.items():
                address = addresses[program.buffers.index[value]]
                driver.memcpy_dtoh_async(
                    result.reshape(-1).view(np.uint8), address, device.downloads
                )
            downloaded.record(device.downloads)

    def _begin(self, stage: int, stream: Any) -> None:
        if self._began:
            self._began[stage].record(stream)

    def _timing(self, rows: int) -> Timing:
        origin = self._shared.origin
        pairs = zip(self._began, self._ended, strict=True)
        return Timing(rows, *((a.time_since(origin), b.time_since(origin)) for a, b in pairs))

    def close(self) -> None:
        """Call it with the device current."""
        self._on_device.clear()
        self._on_host.clear()
        self._events = self._timed = self._began = self._ended = []
