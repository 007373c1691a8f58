"""The driver calls that PyCUDA lacks, from cuda-bindings. They need the context to be current."""

from collections.abc import Callable
from typing import Any

import pycuda.driver as driver
from cuda.bindings import driver as api


def _checked(returned: tuple[Any, ...]) -> Any:
    if status := returned[0]:
        out_of_memory = status.name == "CUDA_ERROR_OUT_OF_MEMORY"
        raise (driver.MemoryError if out_of_memory else driver.Error)(status.name)
    return returned[-1]


def register(address: int, size: int) -> bool:
    """Pin memory that exists already. PyCUDA's own call fails on a mapping."""
    return not api.cuMemHostRegister(address, size, 0)[0]


def unregister(address: int) -> None:
    _checked(api.cuMemHostUnregister(address))


class Graph:
    """What a function queued on a CUDA stream, recorded and not run, to replay in one call."""

    def __init__(self, enqueue: Callable[[Any], None], private_stream: Any) -> None:
        # Relaxed, or this would make other threads' calls fail.
        mode = api.CUstreamCaptureMode.CU_STREAM_CAPTURE_MODE_RELAXED
        _checked(api.cuStreamBeginCapture(private_stream.handle, mode))
        try:
            enqueue(private_stream)
        finally:
            ended = api.cuStreamEndCapture(private_stream.handle)
        recorded = _checked(ended)
        try:
            self._handle = _checked(api.cuGraphInstantiate(recorded, 0))
        finally:
            api.cuGraphDestroy(recorded)

    def launch(self, stream: Any) -> None:
        _checked(api.cuGraphLaunch(self._handle, stream.handle))

    def close(self) -> None:
        api.cuGraphExecDestroy(self._handle)
