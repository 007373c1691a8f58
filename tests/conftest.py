"""Common fixtures. `cuda` tests run on the stand-in driver, or with `--device cuda` on a GPU."""

import inspect
import os
import shutil
import sys
from contextlib import ExitStack
from pathlib import Path

import pytest
from hypothesis import settings

from streamgpu.transport.ports import reserved_address

settings.register_profile("seeded", derandomize=True, deadline=None, database=None)
settings.load_profile("seeded")


def pytest_configure(config):
    config.addinivalue_line("markers", "standin: needs the stand-in driver's counters or faults")
    # A cache of the tests' own, so that no GPU is ever given what the stand-in compiled.
    cache = config.rootpath / ".kernel_cache" / config.getoption("device")
    os.environ["XDG_CACHE_HOME"] = str(cache)
    if config.getoption("device") == "standin":
        from tests import standin

        standin.install(cache / "objects")


def pytest_runtest_setup(item):
    if item.get_closest_marker("standin") and item.config.getoption("device") != "standin":
        pytest.skip("needs the stand-in driver")
    can_run_kernels = item.config.getoption("device") == "cuda" or shutil.which("g++")
    if not can_run_kernels and _uses_cuda(item):
        pytest.skip("running CUDA kernels without a GPU needs g++")


def _uses_cuda(item):
    text = item.nodeid + inspect.getsource(item.function)
    return any(word in text for word in ("cuda", "standin", "gpu"))


@pytest.fixture
def keep():
    """Enters a context manager until the test ends."""
    with ExitStack() as stack:
        yield stack.enter_context


@pytest.fixture
def address(keep):
    """Makes loopback addresses that nothing serves yet, and that no other test can be given."""
    return lambda: keep(reserved_address())


@pytest.fixture(params=["cpu", "cuda"])
def device(request):
    """Runs the test on each back end."""
    return request.param


@pytest.fixture(scope="session")
def real_gpu(pytestconfig):
    return pytestconfig.getoption("device") == "cuda"


@pytest.fixture(scope="session")
def command(real_gpu):
    """The start of a command line for `streamgpu`, with `cuda` meaning the same as in here."""
    return [sys.executable, "-m", "streamgpu" if real_gpu else "tests.standin"]


@pytest.fixture(scope="session")
def data():
    """The folder of real inputs, which aren't in the repository."""
    folder = os.environ.get("STREAMGPU_TEST_DATA")
    if not folder or not Path(folder).is_dir():
        pytest.skip("STREAMGPU_TEST_DATA doesn't name the folder of real inputs")
    return Path(folder)
