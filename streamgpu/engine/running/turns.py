"""Keeps each stream's batches in order, while batches of different streams run side by side."""

import threading
from collections.abc import Iterable, Sequence

from streamgpu.engine.job import Job


class Turn:
    """A point that a batch passes after all earlier batches that share a stream with it."""

    __slots__ = ("_earlier", "_gate", "is_over", "was_taken")

    def __init__(self, earlier: list["Turn"]) -> None:
        self._earlier = earlier
        self.was_taken = self.is_over = False
        self._gate = threading.Lock()
        self._gate.acquire()

    def wait(self) -> None:
        while self._earlier:
            with self._earlier.pop()._gate:
                pass

    def __enter__(self) -> None:
        self.wait()
        self.was_taken = True

    def __exit__(self, error: object, *_: object) -> None:
        if error is None:  # after a failure the batch may try again, and so keeps its turn
            self.end()

    def end(self) -> None:
        if not self.is_over:
            self.is_over = True
            self._earlier.clear()
            self._gate.release()


def _only_stream(job: Job) -> int | None:
    """None stands for all. Comparing the streams of large messages would cost more than waiting."""
    return None if job.ids is None or len(job.ids) > 1 or job.lost else job.ids.item()


class Ticket:
    """One batch's turns: at the state, and at the outputs."""

    __slots__ = ("_streams", "delivery", "state")

    def __init__(self, jobs: Sequence[Job], running: Iterable["Ticket"] = ()) -> None:
        streams = set(map(_only_stream, jobs))
        if jobs and jobs[0].route.mixes_streams:
            streams.add(None)
        self._streams: set[int | None] = streams
        states, deliveries = [], []
        for other in running:
            if None in streams or None in other._streams or not streams.isdisjoint(other._streams):
                states.append(other.state)
                deliveries.append(other.delivery)
        self.state: Turn = Turn(states)
        self.delivery: Turn = Turn(deliveries)

    def end(self) -> None:
        self.state.end()
        self.delivery.end()
