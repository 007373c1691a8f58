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
from streamgpu.engine.running.turns import Turn
from streamgpu.model.schema import Array
from streamgpu.model.streams import Streams

_SAVED = "gaps"
_MARK = np.dtype([("is_due", bool), ("source", np.uint32)])
"""Whether a stream's next row follows a loss, and a hash of the name of its last row's source."""


class LateGapError(Exception):
    """The batch's inputs have changed, and its state hasn't yet: run it again."""


class Gaps:
    """Any thread may call it."""

    def __init__(self, streams: Streams) -> None:
        self._streams, self._lock = streams, threading.Lock()
        self._by_place: dict[str, Array] = {}
        """A place is a route's `after`, or the way into that route."""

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

    def lose(self, place: str, ids: Array) -> None:
        """Call it before these streams' next rows can come there."""
        with self._lock:
            self._marks(place)["is_due"][ids] = True

    def mark_at(self, place: str, job: Job) -> None:
        """The same as `mark`, where jobs come in their streams' order."""
        with self._lock:
            marks = self._marks(place)
            self._mark(job, marks["is_due"], marks["source"])

    def export(self, ids: Array) -> dict[str, Array]:
        with self._lock:
            return {_SAVED + place: self._marks(place)[ids] for place in self._by_place}

    def adopt(self, ids: Array, arrays: Mapping[str, Array]) -> None:
        for name, marks in arrays.items():
            if name.startswith(_SAVED):
                self._marks(name.removeprefix(_SAVED))[ids] = marks

    def forget(self, ids: Array) -> None:
        with self._lock:
            for place in self._by_place:
                self._marks(place)[ids] = 0

    def _marks(self, place: str) -> Array:
        """By stream id."""
        marks = self._by_place.get(place, np.zeros(0, _MARK))
        if len(marks) < (bound := self._streams.bound):
            marks = self._by_place[place] = np.concatenate([marks, np.zeros(bound, _MARK)])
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
