"""Where each child process begins: `python -m benchmarks.child PARENT MODULE FUNCTION JSON`."""

import ctypes
import json
import os
import signal
import sys
from importlib import import_module

from benchmarks.harness import reply

_PR_SET_PDEATHSIG = 1


def _end_with(parent: int) -> None:
    """A benchmark that is killed outright can't end its children, so have the kernel do it."""
    if sys.platform == "linux":
        ctypes.CDLL(None).prctl(_PR_SET_PDEATHSIG, int(signal.SIGKILL))
    if os.getppid() != parent:
        sys.exit("the benchmark has already ended")


if __name__ == "__main__":
    parent, module, function, arguments = sys.argv[1:]
    _end_with(int(parent))
    answer = getattr(import_module(module), function)(*json.loads(arguments))
    if answer is not None:
        reply(answer)
