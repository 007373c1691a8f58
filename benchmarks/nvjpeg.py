"""The ceiling for JPEG cameras: nvJPEG's hardware back end, with no socket and no other work."""

import ctypes
import os
import time
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from benchmarks import pcie, workload
from benchmarks.part import Failure

BATCH = 32
THREADS = (1, 2, 3, 4)
_BACKEND_HARDWARE, _OUTPUT_BGRI = 3, 6  # from nvjpeg.h


class _Image(ctypes.Structure):
    _fields_ = (("channel", ctypes.c_void_p * 4), ("pitch", ctypes.c_size_t * 4))


class _Decoder:
    """One thread's handle, CUDA stream and batch, which cycles through the files."""

    def __init__(self, library: Any, driver: Any, files: list[bytes]) -> None:
        self._library, self._driver = library, driver
        self._handle, self._state = ctypes.c_void_p(), ctypes.c_void_p()
        self._call("nvjpegCreateEx", _BACKEND_HARDWARE, None, None, 0, ctypes.pointer(self._handle))
        self._call("nvjpegJpegStateCreate", self._handle, ctypes.pointer(self._state))
        self._call(
            "nvjpegDecodeBatchedInitialize", self._handle, self._state, BATCH, 1, _OUTPUT_BGRI
        )

        self._stream = driver.Stream(1)  # non-blocking
        self._pixels = driver.mem_alloc(BATCH * workload.FRAME_BYTES)
        self._images = (_Image * BATCH)()
        for row, image in enumerate(self._images):
            image.channel[0] = int(self._pixels) + row * workload.FRAME_BYTES
            image.pitch[0] = workload.FRAME_BYTES // workload.SHAPE[0]
        self._batch = [np.frombuffer(files[row % len(files)], np.uint8) for row in range(BATCH)]
        self._files = (ctypes.c_void_p * BATCH)(*(file.ctypes.data for file in self._batch))
        self._sizes = (ctypes.c_size_t * BATCH)(*map(len, self._batch))

    def decode(self) -> None:
        batch, stream = (self._files, self._sizes, self._images), self._stream.handle
        self._call(
            "nvjpegDecodeBatched", self._handle, self._state, *batch, ctypes.c_void_p(stream)
        )
        self._stream.synchronize()

    def frames(self) -> np.ndarray:
        """What the last `decode` gave."""
        frames = np.empty((BATCH, *workload.SHAPE), np.uint8)
        self._driver.memcpy_dtoh_async(frames, int(self._pixels), self._stream)
        self._stream.synchronize()
        return frames

    def _call(self, name: str, *arguments: Any) -> None:
        if status := getattr(self._library, name)(*arguments):
            raise Failure(f"{name} failed with status {status}")


def rates(files: list[bytes], seconds: float) -> tuple[list[float], np.ndarray]:
    """Frames a second for each number of `THREADS`, and the last batch that was timed."""
    with pcie.cuda() as driver:
        library = _library()
        decoders = [_Decoder(library, driver, files) for _ in range(max(THREADS))]
        for decoder in decoders:
            decoder.decode()  # the first call allocates
        found = [_rate(decoders[:threads], seconds) for threads in THREADS]
        frames = decoders[0].frames()
        del decoder, decoders  # while their context is current
    return found, frames


def _rate(decoders: list[_Decoder], seconds: float) -> float:
    began = time.monotonic()
    with ThreadPoolExecutor(len(decoders)) as threads:
        batches = sum(threads.map(partial(_repeat, began + seconds), decoders))
    return BATCH * batches / (time.monotonic() - began)


def _repeat(until: float, decoder: _Decoder) -> int:
    batches = 0
    with pcie.cuda():
        while not batches or time.monotonic() < until:
            decoder.decode()
            batches += 1
    return batches


def _library() -> Any:
    """The one that CUDA's own search finds, as streamgpu's is, or else the toolkit's."""
    try:
        from cuda.pathfinder import load_nvidia_dynamic_lib

        return ctypes.CDLL(load_nvidia_dynamic_lib("nvjpeg").abs_path)
    except (ImportError, RuntimeError):
        toolkit = os.environ.get("CUDA_HOME", "/usr/local/cuda")
        return ctypes.CDLL(Path(toolkit, "lib64/libnvjpeg.so.13").as_posix())
