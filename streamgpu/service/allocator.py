"""Settings for glibc's allocator, which a process applies only if it is its own."""

import ctypes
import platform

_M_TRIM_THRESHOLD, _M_TOP_PAD, _M_MMAP_THRESHOLD = -1, -2, -3


def keep_large_blocks() -> None:
    """Have malloc reuse frame-sized blocks.

    libzmq mallocs every large message. By default glibc maps fresh pages for each, and faulting
    them in costs more than copying the frame.
    """
    if platform.libc_ver()[0] != "glibc":
        return
    mallopt = ctypes.CDLL(None).mallopt
    mallopt(_M_MMAP_THRESHOLD, 32 << 20)  # the most that glibc accepts
    mallopt(_M_TRIM_THRESHOLD, 1 << 30)
    # A thread's heap grows in pieces of 64 MiB, and only this keeps an empty piece mapped.
    mallopt(_M_TOP_PAD, 64 << 20)
