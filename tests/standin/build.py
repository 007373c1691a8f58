"""Compiles CUDA source with g++ into shared libraries, cached on disk."""

import ctypes
import hashlib
import json
import re
import subprocess
import tempfile
from pathlib import Path

HERE = Path(__file__).parent
MARKER = b"streamgpu stand-in image\n"
running: list[list[str]] = []  # the g++ commands

LIBRARY_FLAGS = ["-shared", "-fPIC", "-pipe", "-fvisibility=hidden", "-fno-exceptions"]
# A shadow stack would refuse the jumps between fibers.
FIBER_FLAGS = ["-O2", "-fcf-protection=none"]
KERNEL_FLAGS = [
    "-O1",
    "-w",  # NVRTC is the judge of the source
    "-ffp-contract=off",
    "-fno-math-errno",
    "-fno-strict-aliasing",
    "-fsigned-char",
    "-fno-gnu-unique",
    "-fno-threadsafe-statics",
    "-fsanitize=alignment",  # a GPU faults where a CPU forgives; prelude.h has the handler
    # These two leave only `__shared__` variables in .bss, which is poisoned before each block.
    "-fno-zero-initialized-in-bss",
    "-nostdlib",
    "-Wl,--no-undefined",
]
NVRTC_MACROS = ["-D__CUDACC__", "-D__CUDACC_RTC__", "-D__CUDA_ARCH__=900"]

KERNEL = re.compile(
    r'extern\s+"C"\s+__global__\s+void\s+(?:__launch_bounds__\s*\(([^{;]*?)\)\s*)?(\w+)\s*\('
)


def compile_image(source: str, cache_dir: Path) -> bytes:
    """Compile `source`, and return what stands in for its cubin."""
    _kernel_library(source, cache_dir)
    # The source and not the library's path, so that an image stays good in the back end's own
    # cache after the prelude changes.
    return MARKER + json.dumps([source, str(cache_dir.resolve())]).encode()


def load_image(image: bytes) -> ctypes.CDLL:
    source, cache_dir = json.loads(image.removeprefix(MARKER))
    return ctypes.CDLL(str(_kernel_library(source, Path(cache_dir))))


def _kernel_library(source: str, cache_dir: Path) -> Path:
    fibers = _fiber_library(cache_dir)
    prelude = (HERE / "prelude.h").read_text()
    cub = [file.read_text() for file in sorted(HERE.glob("cub/*/*.cuh")) if file.name in source]
    path = _cache_path(cache_dir, "kernel", source, prelude, str(fibers), *cub)
    if not path.exists():
        # Preprocessed first, so that comments, `#if` and macros can't mislead the pattern.
        text = _gxx(source, "-E", f"-I{HERE}", *NVRTC_MACROS)
        exports = "".join(
            f"STANDIN_EXPORT({name}, {bounds or 1024})\n"
            for bounds, name in KERNEL.findall(re.sub(r"(?m)^#.*", "", text))
        )
        libraries = [str(fibers), "-lm", "-lc", "-lgcc"]
        _link(path, f"{prelude}\n{text}\n{exports}", *KERNEL_FLAGS, *libraries)
    return path


def _fiber_library(cache_dir: Path) -> Path:
    source = (HERE / "fibers.cpp").read_text()
    path = _cache_path(cache_dir, "fibers", source, (HERE / "fibers.h").read_text())
    if not path.exists():
        _link(path, source, *FIBER_FLAGS)
    return path


def _cache_path(cache_dir: Path, kind: str, *texts: str) -> Path:
    key = repr((texts, LIBRARY_FLAGS, FIBER_FLAGS, KERNEL_FLAGS, NVRTC_MACROS))
    return cache_dir.resolve() / f"{kind}-{hashlib.sha256(key.encode()).hexdigest()[:24]}.so"


def _link(path: Path, source: str, *arguments: str) -> None:
    path.parent.mkdir(parents=True, exist_ok=True)
    # Other processes share the cache, and must never load half a file.
    with tempfile.TemporaryDirectory(dir=path.parent) as scratch:
        built = Path(scratch) / path.name
        _gxx(source, *LIBRARY_FLAGS, *arguments, f"-I{HERE}", "-o", str(built))
        built.replace(path)


def _gxx(source: str, *arguments: str) -> str:
    command = ["g++", "-std=c++17", "-x", "c++", "-", "-x", "none", *arguments]
    running.append(command)
    try:
        done = subprocess.run(command, input=source, capture_output=True, encoding="utf-8")
    finally:
        running.remove(command)
    if done.returncode:
        raise RuntimeError(f"the stand-in driver's g++ failed:\n{done.stderr}")
    return done.stdout
