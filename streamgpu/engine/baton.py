"""Keeps the engine's threads from taking the GIL from each other at every system call."""

import threading


class Baton:
    """A lock around stretches of Python that never wait, like reading a socket's messages.

    Each send or receive releases the GIL. If another thread wants it, that wakes the thread, and
    the two then alternate, with cold caches, which costs more than the messages do. Threads that
    wait here instead leave a stretch to run to its end.
    """

    __slots__ = ("_held", "_next")

    def __init__(self) -> None:
        self._held, self._next = threading.Lock(), threading.Lock()

    def __enter__(self) -> None:
        with self._next:  # or its holder could take it again before a waiting thread has woken
            self._held.acquire()

    def __exit__(self, *_: object) -> None:
        self._held.release()
