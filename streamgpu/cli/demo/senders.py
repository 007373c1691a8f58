"""Runs a demo's simulated senders, each in a thread of its own."""

import threading
import time
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager, suppress
from typing import Any

from streamgpu.client import Publisher, Rejected

Sender = tuple[Callable[[], Publisher], Callable[[Publisher], Any]]
"""Opens a publisher; sends its next message."""


@contextmanager
def running(senders: Iterable[Sender], rate: float) -> Iterator[None]:
    """Each sends `rate` messages a second."""
    stopping = threading.Event()
    threads = [threading.Thread(target=_run, args=(each, rate, stopping)) for each in senders]
    for thread in threads:
        thread.start()
    try:
        yield
    finally:
        stopping.set()
        for thread in threads:
            thread.join()


def _run(sender: Sender, rate: float, stopping: threading.Event) -> None:
    open_publisher, send = sender
    with open_publisher() as publisher:
        due = time.monotonic()
        while not stopping.wait(due - time.monotonic()):
            with suppress(TimeoutError, Rejected):  # the daemon's log says why
                send(publisher)
            due = max(due + 1 / rate, time.monotonic())
