import subprocess
import sys
import uuid

import pytest

from tests.daemon.conftest import daemon, two_workers

__all__ = ["daemon", "two_workers"]


@pytest.fixture
def name():
    """Makes addresses that no other test has."""
    return lambda: f"shm://test-{uuid.uuid4().hex}"


@pytest.fixture
def child():
    """Runs Python source in a process of its own, until the test ends."""
    started = []

    def start(source, *arguments):
        command = [sys.executable, "-c", source, *map(str, arguments)]
        started.append(subprocess.Popen(command, stdout=subprocess.PIPE, text=True))
        return started[-1]

    yield start
    for process in started:
        process.kill()
        process.communicate()
