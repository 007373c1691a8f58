"""Threads for the work per byte: copies and decoding, which release the GIL.

An executor's futures cost more Python than all the rest of a frame's way through a slot.
"""

import threading
from collections.abc import Callable, Sequence
from queue import SimpleQueue

Task = Callable[[], object]


class Crew:
    def __init__(self, size: int) -> None:
        self.size = size
        self._tasks: SimpleQueue[tuple[Task, list[Exception], threading.Lock] | None] = (
            SimpleQueue()
        )
        self._threads = [
            threading.Thread(target=self._serve, name="crew", daemon=True) for _ in range(size)
        ]
        for thread in self._threads:
            thread.start()

    def run(self, tasks: Sequence[Task]) -> None:
        """The caller does the last itself. Returns or raises only when all have ended."""
        errors: list[Exception] = []
        pending = []
        for task in tasks[:-1]:
            pending.append(done := threading.Lock())
            done.acquire()
            self._tasks.put((task, errors, done))
        try:
            tasks[-1]()
        finally:
            for done in reversed(pending):  # the last to start, so that one wait is usually all
                done.acquire()
        if errors:
            raise errors[0]

    def close(self) -> None:
        for _ in self._threads:
            self._tasks.put(None)
        for thread in self._threads:
            thread.join()

    def _serve(self) -> None:
        while taken := self._tasks.get():
            task, errors, done = taken
            try:
                task()
            except Exception as error:
                errors.append(error)
            del taken, task, errors  # or an idle thread would keep a frame
            done.release()
