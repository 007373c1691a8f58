"""The ceiling that PCIe sets, measured with PyCUDA alone."""

import contextlib
import time
from collections.abc import Iterator
from typing import Any

import numpy as np

from benchmarks import workload

_FRAMES = 16  # more than the host's caches or the GPU's hold


@contextlib.contextmanager
def cuda() -> Iterator[Any]:
    """PyCUDA's driver, with the first GPU's primary context current in this thread."""
    import pycuda.driver as driver

    driver.init()
    context = driver.Device(0).retain_primary_context()
    context.push()
    try:
        yield driver
    finally:
        context.pop()


def upload_rate(seconds: float) -> float:
    """1080p frames a second from pinned memory, by CUDA events around copies back to back."""
    with cuda() as driver:
        frames = driver.pagelocked_empty((_FRAMES, workload.FRAME_BYTES), np.uint8)
        frames[:] = workload.frames(0)[0].reshape(-1)
        target, stream = driver.mem_alloc(frames.nbytes), driver.Stream()
        began, ended = driver.Event(), driver.Event()
        rates: list[float] = []
        until = time.monotonic() + seconds
        while len(rates) < 3 or time.monotonic() < until:
            began.record(stream)
            for place, frame in enumerate(frames):
                driver.memcpy_htod_async(int(target) + place * frame.nbytes, frame, stream)
            ended.record(stream)
            ended.synchronize()
            rates.append(1000 * _FRAMES / ended.time_since(began))

        last = np.empty_like(frames[-1])
        driver.memcpy_dtoh_async(last, int(target) + frames.nbytes - last.nbytes, stream)
        stream.synchronize()
        assert np.array_equal(last, frames[-1]), "the uploaded frame is wrong"
        del frame, frames, target, stream, began, ended  # while their context is current
    return float(np.median(rates))
