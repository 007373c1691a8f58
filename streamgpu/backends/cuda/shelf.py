"""Where a kernel puts the new rows that it makes: `Items` of items.cuh, and its pinned twin."""

from typing import Any

import numpy as np
import pycuda.driver as driver

from streamgpu.model.schema import Array, DType

SHELF_HEAD = 256
"""Bytes in front of the items, which start with the number that were asked for."""


class Shelf:
    def __init__(self, address: int, host: Array, dtype: DType, capacity: int) -> None:
        self.address, self._capacity = address, capacity
        self.asked = host[:4].view(np.uint32)
        self._items = host[SHELF_HEAD:][: capacity * dtype.itemsize].view(dtype)

    @property
    def has_overflowed(self) -> bool:
        return int(self.asked[0]) > self._capacity

    def open(self, round: int, stream: Any) -> tuple[int, ...]:
        """Queue its emptying, and give the kernels' argument."""
        driver.memset_d8_async(self.address, 0, 4, stream)
        return self.address + SHELF_HEAD, self._items.itemsize, self._capacity, round, self.address

    def fetch(self, stream: Any) -> Array:
        """A copy of its items, once `asked` has come down."""
        items = self._items[: int(self.asked[0])]
        if len(items):
            driver.memcpy_dtoh_async(items.view(np.uint8), self.address + SHELF_HEAD, stream)
            stream.synchronize()
        return items.view(np.uint8).copy().view(items.dtype)
