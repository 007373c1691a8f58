"""Opens the back end that a config's `device` names."""

from collections.abc import Iterator
from contextlib import contextmanager

from streamgpu.backends.base import Backend, Budget
from streamgpu.backends.cpu import CpuBackend
from streamgpu.compiler.source import with_includes
from streamgpu.model.errors import DeviceError


def names_several(device: str) -> bool:
    return device == "cuda:all" or "," in device


def list_devices(device: str) -> list[str]:
    if device != "cuda:all":
        return device.split(",")
    with _loading_cuda():
        from streamgpu.backends.cuda.device import count_gpus

        return [f"cuda:{index}" for index in range(count_gpus())]


def open_backend(device: str, budget: Budget) -> Backend:
    """`auto` falls back to the CPU and says why. `cuda` raises `DeviceError` instead.

    Of several devices, it takes the first.
    """
    device = device.partition(",")[0].removesuffix(":all")
    if device == "cpu":
        return CpuBackend(budget)
    try:
        return _open_cuda(int(device.partition(":")[2] or 0), budget)
    except DeviceError as error:
        if device != "auto":
            raise
        return CpuBackend(budget, f"cpu, because {error}")


def can_compile() -> bool:
    """Whether NVRTC is there. It needs no GPU."""
    try:
        from streamgpu.backends.cuda import nvrtc

        nvrtc.version()
    except (ImportError, OSError, RuntimeError):
        return False
    return True


def find_mistakes(source: str) -> str | None:
    """In CUDA source, as far as `can_compile`."""
    if not can_compile():
        return None
    from streamgpu.backends.cuda import nvrtc

    return nvrtc.find_mistakes(with_includes(source))


def _open_cuda(index: int, budget: Budget) -> Backend:
    with _loading_cuda():
        from streamgpu.backends.cuda.backend import CudaBackend

        return CudaBackend(budget, index)


@contextmanager
def _loading_cuda() -> Iterator[None]:
    try:
        yield
    except ModuleNotFoundError as error:
        fix = "if there is an NVIDIA GPU, add streamgpu's `cuda` extra"
        raise DeviceError(f"{error.name} is not installed: {fix}") from None
    except (ImportError, OSError, RuntimeError) as error:
        raise DeviceError(f"CUDA doesn't load ({error}); `streamgpu doctor` says more") from None
