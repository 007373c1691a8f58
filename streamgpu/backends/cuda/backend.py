"""The CUDA back end: shares the budget out between pinned rows, slots and state."""

import threading
from collections.abc import Callable
from contextlib import suppress

import numpy as np
import pycuda.driver as driver

from streamgpu.backends.base import Budget
from streamgpu.backends.cuda import nvrtc
from streamgpu.backends.cuda.device import Device, DeviceMemory
from streamgpu.backends.cuda.pinned import PinnedPool
from streamgpu.backends.cuda.program import CudaProgram
from streamgpu.backends.cuda.slot import DIRECT, CudaSlot, Shared, Timing
from streamgpu.backends.state import StateStore
from streamgpu.compiler.plan import Plan
from streamgpu.model.errors import DeviceError, Rejected
from streamgpu.model.schema import Array

_SLOTS = 4  # one for each stage, and one whose results are being handed on
_BATCH_BYTES = 64 << 20  # over PCIe this takes a millisecond, which hides every overhead


class CudaBackend:
    width = 1
    lends = True

    def __init__(self, budget: Budget, index: int = 0) -> None:
        nvrtc.version()  # fails now, if the library is missing
        self._device = device = Device(index)
        self.description = f"cuda:{index} ({device.name})"
        gpu = budget.gpu or device.total_memory // 2
        self._device_bytes = gpu // 2 // _SLOTS
        self._host_bytes = min(_BATCH_BYTES, budget.slots // _SLOTS)
        self._most_host_bytes = budget.slots
        self._pool = PinnedPool(self._pin, budget.queued)
        states = StateStore(DeviceMemory(device), gpu // 2, "limits.gpu_memory")
        with device.current():
            origin = driver.Event().record(device.kernels)
            self._shared = Shared(device, states, threading.Lock(), origin)
            sizes = self._device_bytes, self._host_bytes
            self.slots = [CudaSlot(self._shared, *sizes) for _ in range(_SLOTS)]

    def prepare(self, plan: Plan) -> CudaProgram:
        if (size := sum(value.type.nbytes for value in plan.results)) > self._most_host_bytes:
            raise Rejected("limit", f"one row's results need {size:,} bytes; raise limits.memory")
        return CudaProgram(plan, self._device, self._device_bytes, self._host_bytes)

    def hold(self, array: Array, *, copy: bool) -> Array:
        pinned = self._pool.empty_like(array) if array.nbytes >= DIRECT else None
        if pinned is None:  # which is only slower
            return np.array(array, order="C", copy=copy or None)
        np.copyto(pinned, array)
        return pinned

    def trace(self, on_timing: Callable[[Timing], None] | None) -> None:
        """Time each batch from now on, with events. The callback runs in the batch's worker."""
        self._shared.on_timing = on_timing

    def take_state(self, step: str) -> list[tuple[Array, dict[str, Array]]]:
        with self._device.current():
            return self._shared.states.take(step)

    def close(self) -> None:
        with suppress(DeviceError), self._device.current():
            for slot in self.slots:
                slot.close()
            self._shared.states.clear()
            self._shared.origin = None
            self._pool.close()
            self._device.close()

    def _pin(self, size: int) -> Array:
        with self._device.current():
            return self._device.pinned(size)
