"""One GPU: its context, its three CUDA streams, and its loaded modules."""

import threading
import traceback
import weakref
from collections import deque
from collections.abc import Sequence
from contextlib import suppress
from typing import Any, Self

import numpy as np
import pycuda.driver as driver

from streamgpu.backends.cuda import nvrtc
from streamgpu.backends.cuda.fixtures import Fixtures
from streamgpu.compiler.source import with_includes
from streamgpu.model.errors import DeviceError
from streamgpu.model.schema import Array

_NON_BLOCKING = 1  # so that other libraries' work on the default CUDA stream doesn't stall ours
_OLDEST = (7, 5)  # that NVRTC 13 compiles for


def _translated(error: Exception) -> Exception:
    if isinstance(error, driver.MemoryError):
        return MemoryError(f"the GPU is out of memory; lower limits.gpu_memory: {error}")
    return DeviceError(f"the GPU failed: {error}")


def _let_go(error: BaseException | None) -> None:
    """An error's frames would keep CUDA streams until no context is current, and leak them."""
    while error:
        traceback.clear_frames(error.__traceback__)
        error = error.__context__


class Block:
    """The driver's memory, which any thread may be the last to hold. PyCUDA alone would leak it."""

    def __init__(self, device: "Device", memory: Any) -> None:
        self._held = [memory]
        weakref.finalize(self, _free, device, self._held).atexit = False

    def __int__(self) -> int:
        """Its address, if it is on the device."""
        return int(self._held[0])

    @property
    def __array_interface__(self) -> Any:
        """If it is on the host. Every view of it then holds this block."""
        return self._held[0].__array_interface__


def _free(device: "Device", held: list[Any]) -> None:
    with suppress(DeviceError, MemoryError), device.current():
        held.clear()


class Module:
    """Stands for a loaded module, which stays loaded for as long as a program refers to this."""

    def __init__(self, device: "Device", number: int) -> None:
        self._loaded, self._number = device.loaded, number

    def function(self, name: str, arguments: Sequence[int | float]) -> Any:
        """A kernel, prepared for arguments like these: each is 8 bytes wide."""
        module, functions = self._loaded[self._number]
        if name not in functions:
            function = module.get_function(name)
            function.prepare("".join("d" if isinstance(a, float) else "q" for a in arguments))
            functions[name] = function
        return functions[name]


def count_gpus() -> int:
    """At least one, as the driver doesn't start without."""
    try:
        driver.init()
        return max(int(driver.Device.count()), 1)
    except driver.Error as error:
        raise DeviceError(f"the NVIDIA driver found no usable GPU: {error}") from None


class Device:
    def __init__(self, index: int) -> None:
        self.index = index
        try:
            driver.init()
            if index >= driver.Device.count():
                raise DeviceError(f"there is no cuda:{index}; found {driver.Device.count()} GPUs")
            device = driver.Device(index)
            capability = device.compute_capability()
            self.name: str = device.name()
            if capability < _OLDEST:
                raise DeviceError(f"{self.name} is too old: compute capability 7.5 is needed")
            self.arch = "sm_{}{}".format(*capability)
            self.total_memory: int = device.total_memory()
            # The primary context is the one that CuPy and PyTorch use.
            self._context = device.retain_primary_context()
        except driver.Error as error:
            raise DeviceError(f"the NVIDIA driver found no usable GPU: {error}") from None
        with self.current():
            self.uploads, self.kernels, self.downloads = (self.new_stream() for _ in range(3))
        self.loaded: dict[int, tuple[Any, dict[str, Any]]] = {}
        self._modules: weakref.WeakValueDictionary[str, Module] = weakref.WeakValueDictionary()
        self._unused: deque[int] = deque()
        self._loading = threading.Lock()
        self._loads = 0
        self.fixtures = Fixtures()

    def current(self) -> Self:
        """Every driver call needs this, destructors too. A thread that ends inside it aborts."""
        return self

    def __enter__(self) -> None:
        try:
            self._context.push()
        except driver.Error as error:
            raise _translated(error) from None

    def __exit__(self, _: object, error: BaseException | None, __: object) -> None:
        _let_go(error)
        try:
            self._context.pop()
        except driver.Error as failure:
            error = error or failure
        if isinstance(error, driver.Error):
            raise _translated(error) from None

    def find(self, source: str) -> Module | None:
        return self._modules.get(source)

    def load(self, source: str) -> Module:
        if module := self.find(source):
            return module
        cubin = nvrtc.cached_cubin(with_includes(source), self.arch)
        with self._loading, self.current():
            while self._unused:
                del self.loaded[self._unused.pop()]
            self._loads += 1
            self.loaded[self._loads] = driver.module_from_buffer(cubin), {}
            module = self._modules[source] = Module(self, self._loads)
            # A plan may be forgotten in any thread, so unloading waits until here.
            weakref.finalize(module, self._unused.append, self._loads)
        return module

    def new_stream(self) -> Any:
        return driver.Stream(_NON_BLOCKING)

    def allocate(self, size: int) -> Block:
        return Block(self, driver.mem_alloc(size))

    def pinned(self, size: int) -> Array:
        return np.asarray(Block(self, driver.pagelocked_empty(size, np.uint8)))

    def close(self) -> None:
        """Call it inside `current`."""
        self.loaded.clear()
        self.fixtures.close()
        del self.uploads, self.kernels, self.downloads


class DeviceMemory:
    """State on the GPU. Its changes are in order with the kernels that use it."""

    has_caches = True

    def __init__(self, device: Device) -> None:
        self._device = device

    def grow(self, old: Any, kept: int, size: int) -> Any:
        try:
            block = self._device.allocate(size)
        except driver.MemoryError as error:
            raise MemoryError(str(error)) from None
        if old is not None:
            driver.memcpy_dtod_async(int(block), int(old), kept, self._device.kernels)
            self._device.kernels.synchronize()
        return block

    def fill(self, block: Any, start: int, size: int, byte: int) -> None:
        driver.memset_d8_async(int(block) + start, byte, size, self._device.kernels)

    def read(self, block: Any, start: int, size: int) -> Array:
        host = np.empty(size, np.uint8)
        driver.memcpy_dtoh_async(host, int(block) + start, self._device.kernels)
        self._device.kernels.synchronize()
        return host

    def write(self, block: Any, start: int, content: Array) -> None:
        driver.memcpy_htod_async(int(block) + start, content, self._device.kernels)
