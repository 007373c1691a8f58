"""Starts the driver while Python is still importing, as each takes most of a second."""

import ctypes
import threading
from contextlib import suppress
from importlib.util import find_spec


def start_driver() -> None:
    """This makes no context, and so takes nothing from a GPU. Errors are left for `Device`."""

    def start() -> None:
        with suppress(OSError, ValueError):
            if find_spec("pycuda"):
                ctypes.CDLL("libcuda.so.1").cuInit(0)  # unlike PyCUDA's call, without the GIL

    threading.Thread(target=start, name="driver").start()
