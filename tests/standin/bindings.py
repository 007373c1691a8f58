"""The part of `cuda.bindings.driver` that the CUDA back end uses: graphs, and registered memory."""

import ctypes
import enum
import itertools

import numpy as np

from .device import device
from .driver import _check, _enqueue, streams


class CUresult(enum.IntEnum):
    CUDA_SUCCESS = 0
    CUDA_ERROR_HOST_MEMORY_ALREADY_REGISTERED = 712


class CUstreamCaptureMode(enum.IntEnum):
    CU_STREAM_CAPTURE_MODE_RELAXED = 2


_OK = CUresult.CUDA_SUCCESS
_handles = itertools.count(1)


def cuMemHostRegister(address, size, flags):
    _check("cuMemHostRegister")
    if device.pinned.find(address, 1) is not None:
        return (CUresult.CUDA_ERROR_HOST_MEMORY_ALREADY_REGISTERED,)
    device.pinned.adopt(np.frombuffer((ctypes.c_char * size).from_address(address), np.uint8))
    return (_OK,)


def cuMemHostUnregister(address):
    _check("cuMemHostUnregister")
    device.pinned.release(address)
    return (_OK,)


def cuStreamBeginCapture(stream, mode):
    _check("cuStreamBeginCapture")
    assert streams[stream]._captured is None, "the CUDA stream is being captured already"
    streams[stream]._captured = []
    return (_OK,)


def cuStreamEndCapture(stream):
    graph, streams[stream]._captured = streams[stream]._captured, None
    return _OK, graph


def cuGraphInstantiate(graph, flags):
    device.graphs[handle := next(_handles)] = list(graph)
    return _OK, handle


def cuGraphDestroy(graph):
    graph.clear()
    return (_OK,)


def cuGraphLaunch(handle, stream):
    _check("cuGraphLaunch")
    for work in device.graphs[handle]:
        _enqueue(streams[stream], work)
    device.graph_launches += 1
    return (_OK,)


def cuGraphExecDestroy(handle):
    _check("cuGraphExecDestroy")
    del device.graphs[handle]
    return (_OK,)
