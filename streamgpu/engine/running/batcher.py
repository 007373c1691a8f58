"""Chooses what runs next, and what is dropped. It has no threads and no lock of its own."""

import math
import time
from collections import OrderedDict
from collections.abc import Callable, Set
from itertools import chain, islice

from streamgpu.engine.job import FRAME_AGE, Job, Source
from streamgpu.model.streams import Name

_READ_AHEAD = 32 << 20  # more than this from a source that can be made to wait is only latency
_LONG_WAIT = 0.25
_BATCH_SECONDS = 0.1  # a longer batch would make fresh rows stale, and the drain slow
_SLOW_BATCH_SECONDS = 0.4  # a drain leaves 1.8 s by default, for four slots that may take turns
_MOST_JOBS = 1024
_AGEING = 1.01  # or after one hiccup no lone job would seem quick enough to try two again
_PLENTY = 1 << 20  # rows, beside which a batch's own cost is too small to wait for more
_RUN = 4  # jobs in a turn, at least, as those of one source are cheaper to hand on together


class Batcher:
    def __init__(
        self,
        budget: int,
        size: int | None,
        wait: float,
        on_drop: Callable[[Job, str], None],
        clock: Callable[[], float] = time.monotonic,
    ) -> None:
        self._budget, self._size, self._wait = budget, size, wait
        self._on_drop, self._clock = on_drop, clock
        self._waiting: OrderedDict[Source, None] = OrderedDict()  # in the order of their turns
        self.nbytes = 0
        """Of the jobs that are queued or running."""
        self._short = 0  # rows that the batch which is waiting to fill could still take
        self.era = 0
        self._fence, self._fences_all = math.inf, False
        self.ended: dict[Name, int] = {}
        """Streams that must start afresh, once nothing runs and before any more is taken, each with
        the era of its end."""

    def __bool__(self) -> bool:
        return bool(self._waiting or self.ended)

    @property
    def has_news(self) -> bool:
        """Whether `take` may have a batch now, and not only at the time that it last gave."""
        return (self._short <= 0 and bool(self._waiting)) or bool(self.ended)

    def is_lone(self, seconds: float) -> bool:
        """Whether one job waits, of a kind that runs within this time."""
        if len(self._waiting) != 1 or self.ended:
            return False
        queue = next(iter(self._waiting)).queue
        return len(queue) == 1 and queue[0].prepared.seconds < seconds

    def settled_until(self) -> float:
        """All that came before this time has been taken."""
        return min((source.queue[0].arrived for source in self._waiting), default=self._clock())

    def configure(self, size: int | None, wait: float) -> None:
        self._size, self._wait = size, wait

    def fence(self, era: float, *, for_all: bool = False) -> None:
        """Take no job from this era on, of acknowledged sources or of all."""
        self._fence, self._fences_all, self._short = era, for_all, 0

    def has_older(self, era: int) -> bool:
        eras = chain(self.ended.values(), (source.queue[0].era for source in self._waiting))
        return any(each < era for each in eras)

    def put(self, job: Job) -> None:
        source, now = job.source, self._clock()
        parts = job.split(self._size)
        for part in parts:
            part.arrived, part.era = now, self.era
            source.queue.append(part)
            source.nbytes += part.nbytes
            self.nbytes += part.nbytes
            if part.receipt:
                part.receipt.hold()
        self._waiting[source] = None
        self._short -= job.batch.rows
        if self._short > 0 and not self.has_room(source):
            self._short = 0
        if source.drops:
            self._expire(source, now)
        if self.nbytes >= self._budget:
            self._make_room(parts[0])

    def end(self, source: Source, streams: Set[Name]) -> None:
        """These start afresh after the source's jobs so far."""
        if source.queue:
            source.queue[-1].ended |= streams
        else:
            self._note_end(streams, self.era)

    def has_room(self, source: Source) -> bool:
        """Whether to go on reading from this source."""
        if source.drops:
            return True
        if self.nbytes >= self._budget:
            return False
        if source.queue and source.queue[0].prepared.ready_at is None:
            return True  # or its compile would hold up the others on its socket
        if source.nbytes >= _READ_AHEAD:
            return False
        return len(source.queue) < 16 or self._clock() - source.queue[0].arrived < _LONG_WAIT

    def take(self, *, busy: bool) -> list[Job] | float | None:
        """A batch; or how many seconds until one is due; or None if nothing is ready.

        Sources take turns, a few jobs at a time. An idle device gets whatever there is. So does a
        busy one if a source is no longer read, as that can add nothing until some is taken.
        """
        now, self._short = self._clock(), 0
        sources = self._next_sources(now)
        if self.ended:  # by a job that has just been dropped
            return 0.0
        if not sources:
            return None
        chosen, room, served = self._fill(sources)
        is_small = room and sum([job.batch.rows for job in chosen]) < _PLENTY
        due = chosen[0].arrived + self._wait - now
        if busy and is_small and due > 0 and all(map(self.has_room, sources)):
            self._short = room
            return due
        for source in served:
            self._waiting.move_to_end(source)
        for job in chosen:
            self._pop(job.source)
        return chosen

    def done(self, jobs: list[Job], seconds: float) -> None:
        """Batches grow for as long as they stay quick, or cost little more than the smallest."""
        prepared = jobs[0].prepared
        for job in jobs:
            self.nbytes -= job.nbytes
        if len(jobs) == 1:
            prepared.seconds = (min(prepared.seconds, 4 * seconds) + seconds) / 2
            prepared.quickest *= _AGEING
        prepared.quickest = min(prepared.quickest, seconds)
        longest = max(_BATCH_SECONDS, 2 * prepared.quickest)
        if not self._size:
            longest = min(longest, _SLOW_BATCH_SECONDS)
        affordable = int(len(jobs) * longest / max(seconds, 1e-6))
        if seconds > longest:
            prepared.most_jobs = max(1, affordable)
        else:
            prepared.most_jobs = max(prepared.most_jobs, min(4 * len(jobs), affordable, _MOST_JOBS))

    def drop_all(self, reason: str) -> None:
        while self._waiting:
            self._drop(next(iter(self._waiting)), reason)

    def _next_sources(self, now: float) -> list[Source]:
        """The first whose oldest job is compiled, and the next ones with the same plan."""
        found: list[Source] = []
        for source in self._waiting:
            self._expire(source, now)  # which leaves it waiting
            prepared = (job := source.queue[0]).prepared
            if job.era >= self._fence and self._is_fenced(source):
                continue
            if prepared is found[0].queue[0].prepared if found else prepared.ready_at is not None:
                found.append(source)
                if len(found) >= min(prepared.most_jobs, prepared.program.max_rows):
                    break
        return found

    def _fill(self, sources: list[Source]) -> tuple[list[Job], int, list[Source]]:
        """The jobs, how many more rows would surely fit, and the sources that had a whole turn."""
        prepared = sources[0].queue[0].prepared
        room = min(prepared.program.max_rows, self._size or prepared.program.max_rows)
        room = max(room, sources[0].queue[0].batch.rows)  # which was split for larger batches
        most = min(room // sources[0].queue[0].batch.rows, prepared.most_jobs)
        turn = max(most // len(sources), min(_RUN, most // 2), 1)
        chosen: list[Job] = []
        served: list[Source] = []
        depth = 0
        while sources:
            unfinished = []
            for source in sources:
                for job in islice(source.queue, depth, depth + turn):
                    is_fenced = job.era >= self._fence and self._is_fenced(source)
                    follows_loss = job.lost and job is not source.queue[0]
                    if job.prepared is not prepared or is_fenced or follows_loss:
                        break
                    if job.batch.rows > room or len(chosen) >= prepared.most_jobs:
                        return chosen, 0, served or sources[:1]
                    chosen.append(job)
                    room -= job.batch.rows
                    if job.ended:
                        break
                else:
                    if len(source.queue) > depth + turn:
                        unfinished.append(source)
                served.append(source)
            sources, depth = unfinished, depth + turn
        return chosen, min(room, prepared.most_jobs - len(chosen)), served

    def _is_fenced(self, source: Source) -> bool:
        return self._fences_all or source.is_acknowledged

    def _expire(self, source: Source, now: float) -> None:
        """Drop what is too old, but never the newest job. Waiting for a compile doesn't count."""
        while source.drops and len(source.queue) > 1:
            job = source.queue[0]
            if job.prepared.ready_at is None:
                return
            source.compiled_at = max(source.compiled_at, job.prepared.ready_at)
            max_age = source.max_age or (FRAME_AGE if job.is_frame else None)
            if max_age is None or now - max(job.arrived, source.compiled_at) <= max_age:
                return
            self._drop(source, "max_age")

    def _make_room(self, newest: Job) -> None:
        """The source that holds the most pays, so one within its share loses nothing."""
        while self.nbytes >= self._budget:
            droppers = [s for s in self._waiting if s.drops and s.queue[0] is not newest]
            if not droppers:
                return
            self._drop(max(droppers, key=lambda source: source.nbytes), "memory")

    def _drop(self, source: Source, reason: str) -> None:
        job = self._pop(source)
        self.nbytes -= job.nbytes
        if source.queue:
            source.queue[0].follow(job.as_lost())
        else:
            source.lose(job.as_lost())
        self._on_drop(job, reason)

    def _note_end(self, streams: Set[Name], era: int) -> None:
        for stream in streams:
            self.ended.setdefault(stream, era)

    def _pop(self, source: Source) -> Job:
        job = source.queue.popleft()
        source.nbytes -= job.nbytes
        if job.ended:
            self._note_end(job.ended, job.era)
        source.compiled_at = max(source.compiled_at, job.prepared.ready_at or source.compiled_at)
        if not source.queue:
            del self._waiting[source]
        return job
