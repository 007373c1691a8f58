"""The part of `pycuda.driver` that the CUDA back end uses. It refuses what the real one does."""

import ctypes
import enum
import math
import struct
import threading
import time
import weakref

import numpy as np

from . import build
from .device import Queue, address_of, device
from .errors import Error as Error
from .errors import LaunchError, LogicError, MemoryError, RuntimeError

MAX_BLOCK = (1024, 1024, 64)
MAX_GRID = (2**31 - 1, 65535, 65535)


class event_flags(enum.IntEnum):
    DEFAULT = 0
    BLOCKING_SYNC = 1
    DISABLE_TIMING = 2
    INTERPROCESS = 4


class host_alloc_flags:
    PORTABLE = 1
    DEVICEMAP = 2
    WRITECOMBINED = 4


# Devices and contexts


class _Thread(threading.local):
    def __init__(self):
        self.contexts = []


_thread = _Thread()


class _OfContext:
    def __del__(self):
        device.stranded += not _thread.contexts


def _check(call):
    """Fail as any call does without a context, or after a kernel's fault."""
    if not _thread.contexts:
        raise LogicError(f"{call} failed: invalid device context - no currently active context?")
    if device.fault:
        raise LaunchError(f"{call} failed: {device.fault}")


def _wait(call, *marks):
    _check(call)
    device.run_until(*marks)
    _check(call)


def _unsigned(value):
    # PyCUDA's C++ signatures take no NumPy integers.
    if not isinstance(value, int | DeviceAllocation):
        raise TypeError(f"{type(value).__name__} did not match C++ signature: pass an int")
    if int(value) < 0:
        raise OverflowError("can't convert negative value to unsigned int")
    return int(value)


def init(flags=0):
    device.initialised = True


def get_driver_version():
    return 13000


def mem_get_info():
    _check("cuMemGetInfo")
    return device.total_memory - device.device_bytes, device.total_memory


class Device:
    def __init__(self, number, /):
        if not 0 <= number < self.count():
            raise LogicError("cuDeviceGet failed: invalid device ordinal")

    @staticmethod
    def count():
        if not device.initialised:
            raise LogicError("cuDeviceGetCount failed: initialization error")
        return 1

    def name(self):
        return "Stand-in GPU"

    def compute_capability(self):
        return (9, 0)

    def total_memory(self):
        return device.total_memory

    def retain_primary_context(self):
        return Context()


class Context:
    def __init__(self):
        self._detached = False

    def push(self):
        if self._detached:
            raise LogicError("cuCtxPushCurrent failed: invalid device context")
        _thread.contexts.append(self)
        with device.lock:
            device.pushed_contexts += 1

    @staticmethod
    def pop():
        if not _thread.contexts:
            raise LogicError("context::pop failed: cannot pop non-current context")
        _thread.contexts.pop()
        with device.lock:
            device.pushed_contexts -= 1

    def detach(self):
        if self._detached:
            raise LogicError("context::detach failed: cannot detach from invalid context")
        self._detached = True
        if self.get_current() is self:
            self.pop()

    @staticmethod
    def get_current():
        return _thread.contexts[-1] if _thread.contexts else None

    @staticmethod
    def synchronize():
        _check("cuCtxSynchronize")
        device.finish()
        _check("cuCtxSynchronize")


# CUDA streams and events


streams = weakref.WeakValueDictionary()  # by handle


def _enqueue(stream, work):
    if stream and stream._captured is not None:
        return stream._captured.append(work)
    return device.enqueue(device.default_queue if stream is None else stream._queue, work)


class Stream(_OfContext):
    def __init__(self, flags=0):
        _check("cuStreamCreate")
        self._queue = Queue(blocking=not flags & 1)
        self._captured = None
        self.handle = id(self._queue)
        streams[self.handle] = self

    def synchronize(self):
        _wait("cuStreamSynchronize", self._queue.mark())

    def is_done(self):
        _check("cuStreamQuery")
        done = device.poll(self._queue.mark())
        _check("cuStreamQuery")
        return done

    def wait_for_event(self, event, /):
        _check("cuStreamWaitEvent")
        if mark := event._mark:
            _enqueue(self, lambda: device.run_until(mark))


class Event:
    def __init__(self, flags=0):
        _check("cuEventCreate")
        self._timed = not flags & event_flags.DISABLE_TIMING
        self._mark = None
        self._times = []

    def record(self, stream=None):
        _check("cuEventRecord")
        self._times = times = []
        self._mark = _enqueue(stream, lambda: times.append(time.perf_counter()))
        return self

    def synchronize(self):
        _wait("cuEventSynchronize", *([self._mark] if self._mark else []))
        return self

    def query(self):
        _check("cuEventQuery")
        done = self._mark is None or device.poll(self._mark)
        _check("cuEventQuery")
        return done

    def time_since(self, start, /):
        _check("cuEventElapsedTime")
        if not (self._timed and self._mark and start._timed and start._mark):
            raise LogicError("cuEventElapsedTime failed: invalid resource handle")
        if not (self._times and start._times):
            raise RuntimeError("cuEventElapsedTime failed: device not ready")
        return (self._times[0] - start._times[0]) * 1000

    def time_till(self, end, /):
        return end.time_since(self)


# Memory


class _Allocation(_OfContext):
    def __init__(self, call, heap, size):
        _check(call)
        if size == 0:
            raise LogicError(f"{call} failed: invalid argument")
        with device.lock:
            if heap is device.memory and device.device_bytes + size > device.total_memory:
                raise MemoryError(f"{call} failed: out of memory")
            self._address = address_of(heap.allocate(size))
            device.allocations += 1
        # Unlike `free`, this can't finish queued work, since the collector may call it from inside
        # that work. Work keeps the bytes that it may touch mapped instead.
        self._release = weakref.finalize(self, heap.release, self._address)
        self._release.atexit = False

    def free(self):
        if not self._release.alive:
            raise LogicError("free failed: invalid resource handle")
        device.finish()
        self._release()


class DeviceAllocation(_Allocation):
    def __index__(self):
        return self._address


class PagelockedHostAllocation(_Allocation):
    """The `base` of a pinned array."""

    def __init__(self, size):
        super().__init__("cuMemHostAlloc", device.pinned, size)
        self._block = device.pinned.find(self._address, size)


def mem_alloc(size, /):
    return DeviceAllocation("cuMemAlloc", device.memory, _unsigned(size))


def pagelocked_empty(shape, dtype, order="C", mem_flags=0):
    owner = PagelockedHostAllocation(int(np.prod(shape)) * np.dtype(dtype).itemsize)
    layout = np.ndarray(shape, dtype, owner._block, order=order)
    owner.__array_interface__ = layout.__array_interface__
    return np.asarray(owner)


def _device_bytes(call, pointer, size):
    _check(call)
    address = _unsigned(pointer)
    found = device.memory.find(address, size) if _unsigned(size) else np.empty(0, np.uint8)
    if found is None:
        raise LogicError(
            f"{call} failed: invalid argument: no allocation holds {size} bytes at {address:#x}"
        )
    return found


def _host_bytes(buffer, writable=False):
    """The buffer's bytes, and whether they are pinned."""
    view = memoryview(buffer)
    if not view.contiguous:
        raise ValueError("ndarray is not contiguous")
    if writable and view.readonly:
        raise ValueError("buffer source array is read-only")
    host = np.frombuffer(view if view.c_contiguous else np.asarray(view).T, np.uint8)
    pinned = device.pinned.find(address_of(host), host.size)
    return (host, False) if pinned is None else (pinned, True)


def memcpy_htod_async(dest, src, stream=None):
    host, pinned = _host_bytes(src)
    target = _device_bytes("cuMemcpyHtoDAsync", dest, host.size)
    source = host if pinned else host.copy()
    _enqueue(stream, lambda: np.copyto(target, source))


def memcpy_dtoh_async(dest, src, stream=None):
    host, pinned = _host_bytes(dest, writable=True)
    source = _device_bytes("cuMemcpyDtoHAsync", src, host.size)
    mark = _enqueue(stream, lambda: np.copyto(host, source))
    if not pinned:  # CUDA returns from a copy to pageable memory only when it is complete
        _wait("cuMemcpyDtoHAsync", mark)


def memcpy_dtod_async(dest, src, size, stream=None):
    target = _device_bytes("cuMemcpyDtoDAsync", dest, size)
    source = _device_bytes("cuMemcpyDtoDAsync", src, size)
    _enqueue(stream, lambda: np.copyto(target, source))


def memset_d8_async(dest, data, size, stream=None):
    target = _device_bytes("cuMemsetD8Async", dest, size)
    byte = np.uint8(_unsigned(data))
    _enqueue(stream, lambda: target.fill(byte))


# Kernels


class _Kernel(ctypes.Structure):
    """The leading fields of `Kernel` in fibers.h."""

    _fields_ = (("parameter_bytes", ctypes.c_ulong), ("max_threads", ctypes.c_ulong))


def module_from_buffer(buffer, options=(), message_handler=None):
    _check("cuModuleLoadDataEx")
    image = bytes(buffer)
    if not image.startswith(build.MARKER):
        raise LogicError("cuModuleLoadDataEx failed: device kernel image is invalid")
    return Module(build.load_image(image))


class Module:
    def __init__(self, library):
        self._library = library
        library.standin_launch.restype = ctypes.c_char_p
        device.modules.add(self)

    def get_function(self, name):
        _check("cuModuleGetFunction")
        try:
            kernel = _Kernel.in_dll(self._library, f"standin_kernel_{name}")
        except ValueError:
            raise LogicError("cuModuleGetFunction failed: named symbol not found") from None
        return Function(self, name, kernel)


def _dimensions(sizes, limits):
    sizes = (*map(_unsigned, sizes), 1, 1)[: max(3, len(sizes))]
    if len(sizes) != 3 or not all(1 <= n <= most for n, most in zip(sizes, limits, strict=True)):
        raise LogicError(f"cuLaunchKernel failed: invalid argument: dimensions {sizes}")
    return (ctypes.c_uint * 3)(*sizes)


class Function:
    def __init__(self, module, name, kernel):
        self._module = module
        self._name = name
        self._kernel = kernel

    def prepare(self, arg_types):
        self.arg_format = "".join(
            kind if isinstance(kind, str) else np.dtype(kind).char for kind in arg_types
        )
        return self

    def prepared_async_call(self, grid, block, stream, *args):
        _check("cuLaunchKernel")
        if not (isinstance(grid, tuple) and isinstance(block, tuple) and len(block) == 3):
            raise TypeError("the grid must be a tuple, and the block a tuple of three")
        grid, block = _dimensions(grid, MAX_GRID), _dimensions(block, MAX_BLOCK)
        name, kernel, launch = self._name, self._kernel, self._module._library.standin_launch
        packed = struct.pack(self.arg_format, *args)
        if math.prod(block) > min(kernel.max_threads, 1024):
            raise LogicError(
                f"cuLaunchKernel failed: invalid argument: {name} takes at most "
                f"{kernel.max_threads} threads, got {math.prod(block)}"
            )
        if len(packed) != kernel.parameter_bytes:
            raise LogicError(
                f"cuLaunchKernel failed: invalid argument: {name} takes "
                f"{kernel.parameter_bytes} bytes of parameters, got {len(packed)}"
            )
        reachable = device.memory.blocks(), device.pinned.blocks()

        def run(keep_mapped=reachable):
            failure = launch(ctypes.byref(kernel), packed, grid, block)
            return failure and f"{name}: {failure.decode()}"

        _enqueue(stream, run)
        with device.lock:
            device.launches += 1
