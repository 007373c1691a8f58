import subprocess
import sys

import pytest

# The few calls that `doctor` makes without PyCUDA.
DRIVER = r"""
#include <cstdio>
#include <cstdlib>
extern "C" {
int cuInit(int) { return atoi(getenv("GPUS")) ? 0 : 100; }
int cuGetErrorName(int, const char** name) { *name = "CUDA_ERROR_NO_DEVICE"; return 0; }
int cuDriverGetVersion(int* version) { *version = atoi(getenv("CUDA")); return 0; }
int cuGetExportTable(void*, void*) { return 1; }  // NVRTC looks for a driver too
int cuDeviceGetCount(int* count) { *count = atoi(getenv("GPUS")); return 0; }
int cuDeviceGetName(char* name, int size, int) { snprintf(name, size, "Mock"); return 0; }
}
"""
NO_NVJPEG = """
import ctypes, os, pathlib
from streamgpu.backends.cuda import nvjpeg
from streamgpu.cli import main
from tests import standin
standin.install(pathlib.Path(os.environ["XDG_CACHE_HOME"], "objects"))
nvjpeg.library = lambda **_: ctypes.CDLL("libabsent.so")
main()
"""


@pytest.fixture(scope="module")
def driver(tmp_path_factory):
    folder = tmp_path_factory.mktemp("driver")
    build = "g++", "-shared", "-fPIC", "-x", "c++", "-", "-o", folder / "libcuda.so.1"
    subprocess.run(build, input=DRIVER, text=True, check=True)
    return {"LD_LIBRARY_PATH": str(folder), "GPUS": "1", "CUDA": "13000"}


def findings(process, status):
    out, _ = process.finish(status)
    return {line[6:19].strip(): (line[:4].strip(), line[21:]) for line in out.splitlines()}


def test_a_working_gpu(start, command, driver, real_gpu):
    found = findings(start("doctor", env={} if real_gpu else driver, launcher=command), 0)
    assert found["driver"][0] == found["kernel cache"][0] == found["test kernel"][0] == "ok"
    assert found["nvJPEG"][0] == found["cuFFT"][0] == "ok"
    assert found["test kernel"][1].endswith("equal the CPU's")


@pytest.mark.standin
def test_missing_nvjpeg_is_a_warning(start, driver):
    found = findings(start("doctor", env=driver, launcher=[sys.executable, "-c", NO_NVJPEG]), 0)
    assert found["nvJPEG"][0] == "warn" and "pip install" in found["nvJPEG"][1]
    assert found["test kernel"][0] == "ok"


@pytest.mark.standin
def test_no_gpu_is_no_failure(start, driver):
    found = findings(start("doctor", env=driver | {"GPUS": "0"}), 0)
    assert found["CPU"][0] == "ok" and "test kernel" not in found
    assert found["GPU"] == ("-", "the driver answers CUDA_ERROR_NO_DEVICE")


@pytest.mark.standin
def test_each_fault_names_its_fix(start, driver, tmp_path):
    (tmp_path / "pycuda.py").write_text("raise ImportError('libcurand.so.10 is missing')")
    env = driver | {"CUDA": "12040", "PYTHONPATH": str(tmp_path)}
    found = findings(start("doctor", env=env), 1)
    assert found["GPU"] == ("ok", "cuda:0 (Mock)")
    assert found["driver"][0] == found["PyCUDA"][0] == "FAIL"
    assert "CUDA 12.4" in found["driver"][1] and "580 or newer" in found["driver"][1]
    assert "libcurand" in found["PyCUDA"][1] and "conda-forge" in found["PyCUDA"][1]
