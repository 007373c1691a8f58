"""Keeps each stream's batches in order, while batches of different streams run side by side."""

import threading
from collections.abc import Iterable, Sequence

from streamgpu.engine.job import Job


class Turn:
    """A point that a batch passes after all earlier batches that share a stream with it."""

    def __init__(self, earlier: Iterable["Turn"] = ()) -> None:
        self._earlier = list(earlier)
        self.was_taken = False
        self._is_over = False
        self._gate = threading.Lock()
        self._gate.acquire()

    def __enter__(self) -> None:
        while self._earlier:
            with self._earlier.pop()._gate:
                pass
        self.was_taken = True

    def __exit__(self, error: object, *_: object) -> None:
        if error is None:  # after a failure the batch may try again, and so keeps its turn
            self.end()

    def end(self) -> None:
        if not self._is_over:
            self._is_over = True
            self._earlier.clear()
            self._gate.release()


class Ticket:
    """One batch's turns: at the state, and at the outputs."""

    def __init__(self, jobs: Sequence[Job], running: Iterable["Ticket"] = ()) -> None:
        # Comparing the streams of large messages would cost more than waiting does.
        is_few = all(job.batch.rows == 1 for job in jobs)
        self._streams = {job.streams.item() for job in jobs} if is_few else None
        earlier = [other for other in running if self._meets(other)]
        self.state: Turn = Turn(other.state for other in earlier)
        self.delivery: Turn = Turn(other.delivery for other in earlier)

    def _meets(self, other: "Ticket") -> bool:
        mine, theirs = self._streams, other._streams
        return mine is None or theirs is None or not mine.isdisjoint(theirs)
