"""The facts about a host without which its figures mean nothing."""

import os
import platform
import re
import subprocess
from importlib import metadata

import cv2
import numpy as np
import psutil
import zmq

# Some of these carry their CUDA version in the name of the distribution.
_OPTIONAL = re.compile(r"(cupy|holoscan|pycuda|cuda.bindings|imagezmq)([-_]cu\w+)?", re.IGNORECASE)


def gpu() -> str | None:
    """The first GPU's name and driver. Asking CUDA itself would load it into this process."""
    query = ["nvidia-smi", "--query-gpu=name,driver_version", "--format=csv,noheader"]
    try:
        answer = subprocess.run(query, capture_output=True, text=True, timeout=20, check=True)
        name, driver = answer.stdout.splitlines()[0].rsplit(", ", 1)
    except (OSError, subprocess.SubprocessError, IndexError, ValueError):
        return None
    return f"{name} (driver {driver})"


def cores() -> int:
    return len(psutil.Process().cpu_affinity()) if psutil.LINUX else os.cpu_count() or 1


def facts() -> dict[str, str]:
    found = {
        "cores": str(cores()),
        "memory": f"{psutil.virtual_memory().total / 2**30:.0f} GiB",
        "python": platform.python_version(),
        "numpy": np.__version__,
        "opencv": cv2.__version__,
        "pyzmq": zmq.pyzmq_version(),
        "libzmq": zmq.zmq_version(),
    }
    for distribution in metadata.distributions():
        name = distribution.metadata.get("Name", "")
        if _OPTIONAL.fullmatch(name):
            found.setdefault(name, distribution.version)
    return found
