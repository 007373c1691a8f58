"""cuFFT's C functions, as ctypes calls them. NumPy does the work, on the pretend GPU's memory."""

import itertools

import numpy as np

from streamgpu.backends.cuda.cufft import FORWARD, TYPES, Status

from .device import POISON, device
from .driver import _check, _device_bytes, _enqueue, streams

_numbers = itertools.count(1)
_DTYPES = {TYPES["C2C"]: np.dtype(np.complex64), TYPES["Z2Z"]: np.dtype(np.complex128)}


def cufftCreate(plan):
    _check("cufftCreate")
    plan.contents.value = next(_numbers)
    device.fft_plans[plan.contents.value] = {"allocates": True}


def cufftDestroy(plan):
    _check("cufftDestroy")
    del device.fft_plans[plan]


def cufftSetAutoAllocation(plan, allocates):
    device.fft_plans[plan]["allocates"] = allocates


def cufftMakePlan1d(plan, size, type, count, needed):
    _check("cufftMakePlan1d")
    if size < 1 or count < 1:
        return Status.INVALID_SIZE
    fields = device.fft_plans[plan]
    assert not fields["allocates"]
    needed.contents.value = 8 * count * size * _DTYPES[type].itemsize  # the most, by its manual
    fields.update(shape=(count, size), type=type, needed=needed.contents.value)
    device.allocations += 1  # for its table of roots
    return None


def cufftSetStream(plan, stream):
    device.fft_plans[plan]["stream"] = stream.value


def cufftSetWorkArea(plan, work):
    device.fft_plans[plan]["work"] = work.value


def _executor(type):
    def execute(plan, source, target, direction):
        fields, dtype = device.fft_plans[plan], _DTYPES[type]
        assert (fields["type"], direction) == (type, FORWARD)
        if source.value % dtype.itemsize or target.value % dtype.itemsize:
            return Status.INVALID_VALUE
        size = int(np.prod(fields["shape"])) * dtype.itemsize
        given, result = (
            _device_bytes("cufftExec", at.value, size).view(dtype).reshape(fields["shape"])
            for at in (source, target)
        )
        work = _device_bytes("cufftExec", fields["work"], fields["needed"])

        def run():
            work.fill(POISON)
            with np.errstate(all="ignore"):
                result[:] = np.fft.fft(given)

        _enqueue(streams[fields["stream"]], run)
        return None

    return execute


cufftExecC2C, cufftExecZ2Z = _executor(TYPES["C2C"]), _executor(TYPES["Z2Z"])
