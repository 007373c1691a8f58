"""Where steps read `gap`, it marks the next row of each stream that may have lost one.

Losses wait with their source, and then ride on its next job. They are settled in that job's turn
at the state, which is also when it is known whether earlier batches failed.
"""

import threading
import zlib
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager

import numpy as np

from streamgpu.engine.job import Job
from streamgpu.engine.turns import Turn
from streamgpu.model.schema import Array
from streamgpu.model.streams import Streams

_FIRST = ""  # the `after` of the route that messages take
_MARK = np.dtype([("is_due", bool), ("source", np.uint32)])
"""Whether a stream's next row follows a loss, and a hash of the name of its last row's source."""


class LateGapError(Exception):
    """The batch's inputs have changed, and its state hasn't yet: run it again."""


class Gaps:
    """Any thread may call it."""

    def __init__(self, streams: Streams) -> None:
        self._streams, self._lock = streams, threading.Lock()
        self._by_route: dict[str, Array] = {}

    def is_due(self, jobs: Sequence[Job]) -> bool:
        """As far as is known before their turn."""
        with self._lock:
            due = self._marks(jobs[0].route.after)["is_due"]
            return any(job.lost or due[job.ids].any() for job in jobs)

    def mark(self, jobs: Sequence[Job], turn: Turn) -> bool:
        """Set `gap` in a batch's jobs, after all earlier batches. Says whether any row got it."""
        turn.wait()
        with self._lock:
            marks = self._marks(jobs[0].route.after)
            return sum(self._mark(job, marks["is_due"], marks["source"]) for job in jobs) > 0

    @contextmanager
    def checked(self, jobs: Sequence[Job], turn: Turn) -> Iterator[None]:
        """The turn, for a batch that went ahead as if no earlier one would fail."""
        if self.mark(jobs, turn):
            raise LateGapError
        with turn:
            yield

    def lose(self, job: Job) -> None:
        """Call it before the end of the job's turn."""
        with self._lock:
            self._marks(job.route.after)["is_due"][job.ids] = True

    def export(self, ids: Array) -> dict[str, Array]:
        with self._lock:
            return {"gaps": self._marks(_FIRST)[ids]} if self._by_route else {}

    def adopt(self, ids: Array, arrays: Mapping[str, Array]) -> None:
        if "gaps" in arrays:
            self._marks(_FIRST)[ids] = arrays["gaps"]

    def forget(self, ids: Array) -> None:
        with self._lock:
            for after in self._by_route:
                self._marks(after)[ids] = 0

    def _marks(self, after: str) -> Array:
        """By stream id."""
        marks = self._by_route.get(after, np.zeros(0, _MARK))
        if len(marks) < (bound := self._streams.bound):
            marks = self._by_route[after] = np.concatenate([marks, np.zeros(bound, _MARK)])
        return marks

    def _mark(self, job: Job, due: Array, sources: Array) -> bool:
        assert job.ids is not None
        source = zlib.crc32(job.source.name.encode(errors="surrogatepass"))
        if lost := job.lost:
            job.lost = None
            known = self._streams.known(lost)
            due[known[known < len(due)]] = True
            if None in lost:
                due[sources == source] = due[job.ids[0]] = True
        sources[job.ids] = source
        if not len(rows := np.flatnonzero(due[job.ids])):
            return False
        streams, firsts = np.unique(job.ids[rows], return_index=True)
        due[streams] = False
        job.mark_gap(rows[firsts])
        return True
