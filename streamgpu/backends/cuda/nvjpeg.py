"""nvJPEG's C interface, as far as we use it."""

import ctypes
import functools
from ctypes import c_size_t, c_void_p
from enum import IntEnum
from typing import Any

from cuda.pathfinder import load_nvidia_dynamic_lib

from streamgpu.model.errors import Error

DEFAULT_BACKEND, HARDWARE_BACKEND = 0, 3
SMOOTH_CHROMA = 1 << 5  # as libjpeg does it; this costs nothing, and saves errors of 30 levels
Y, RGB, BGR = 2, 5, 6  # formats; the last two are interleaved
CSS_420, CSS_440, CSS_GRAY = 2, 3, 6  # up to 440, they are what the hardware takes


class Status(IntEnum):
    NOT_INITIALIZED = 1
    INVALID_PARAMETER = 2
    BAD_JPEG = 3
    JPEG_NOT_SUPPORTED = 4
    ALLOCATOR_FAILURE = 5
    EXECUTION_FAILED = 6
    ARCH_MISMATCH = 7
    INTERNAL_ERROR = 8
    IMPLEMENTATION_NOT_SUPPORTED = 9
    INCOMPLETE_BITSTREAM = 10


class NvjpegError(Error):
    """nvJPEG refused. If the GPU itself has failed, the next driver call says so."""


class Image(ctypes.Structure):
    _fields_ = (("channel", c_void_p * 4), ("pitch", c_size_t * 4))


@functools.cache
def library(*, keeps_gil: bool = False) -> Any:
    """Raises `OSError` or `RuntimeError` if it isn't installed."""
    path = load_nvidia_dynamic_lib("nvjpeg").abs_path
    return (ctypes.PyDLL if keeps_gil else ctypes.CDLL)(path)


def call(name: str, *arguments: Any, is_quick: bool = False) -> None:
    """Give pointers and sizes as ctypes values: a plain int is passed as 32 bits."""
    if status := getattr(library(keeps_gil=is_quick), f"nvjpeg{name}")(*arguments):
        cause = Status(status).name if status <= max(Status) else status
        raise NvjpegError(f"nvjpeg{name} failed: {cause}")


def create(name: str, *before: Any, after: tuple[Any, ...] = ()) -> c_void_p:
    """Call a function that gives a handle through one of its arguments."""
    handle = c_void_p()
    call(name, *before, ctypes.pointer(handle), *after)
    return handle
