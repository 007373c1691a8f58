"""Memory on the device and pinned memory, which grow to the most that was needed, and stay."""

from collections.abc import Callable
from typing import Any

import pycuda.driver as driver

from streamgpu.backends.cuda.device import Device
from streamgpu.model.schema import Array

_LEAST = 1 << 20


class Room:
    """Use it with the device current."""

    def __init__(self, device: Device, device_bytes: int, host_bytes: int) -> None:
        """Up to these sizes, it takes more than is needed, and so seldom grows."""
        self._device, self._most = device, (device_bytes, host_bytes)
        self._sizes = [0, 0]
        self._blocks: list[Any] = [None, None]

    @property
    def nbytes(self) -> int:
        """On the device."""
        return 0 if self._blocks[0] is None else self._sizes[0]

    def reserve(
        self, *needed: int, before_moving: Callable[[], None] = lambda: None
    ) -> tuple[int, Array]:
        """At least this many bytes on the device and on the host."""
        for side, allocate in enumerate((self._device.allocate, self._device.pinned)):
            if self._blocks[side] is None or needed[side] > self._sizes[side]:
                before_moving()
                self._blocks[side] = None
                size = max(needed[side], min(max(4 * needed[side], _LEAST), self._most[side]))
                try:
                    self._blocks[side], self._sizes[side] = allocate(size), size
                except driver.MemoryError:
                    self._blocks[side], self._sizes[side] = allocate(needed[side]), needed[side]
        return int(self._blocks[0]), self._blocks[1]

    def close(self) -> None:
        self._blocks = [None, None]
