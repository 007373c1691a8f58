"""What waits in the queues: rows that are ready to run, their source, and who asked for them."""

import threading
from collections import deque
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from itertools import groupby

import numpy as np

from streamgpu.compiler.graph import Value
from streamgpu.compiler.route import Route
from streamgpu.engine.admitting.plans import Prepared
from streamgpu.engine.admitting.series import Detector
from streamgpu.model.batch import Batch, Column
from streamgpu.model.errors import Rejected
from streamgpu.model.image_file import Piece
from streamgpu.model.schema import Array, Axis
from streamgpu.model.streams import Name

FRAME_AGE = 1.0
"""The default `max_age` of rows that hold an array."""

MOST_SOURCES = 1 << 15
"""Past this, the counters of the longest silent are forgotten."""

Lost = set[Name | None]
"""The streams of rows that were lost. None stands for any of their source's."""
UNKNOWN = (None,)

_SMALL_ROW = 4096
_MOST_LOST = 1 << 16


@dataclass(eq=False, slots=True)
class Source:
    """A sender on one input. Admission keeps its counters, and the batcher its queue."""

    name: str
    drops: bool = False
    max_age: float | None = None

    is_acknowledged: bool = False

    heard: float | None = None
    """When its last message came, unless that was before a restart."""
    count: int = 0
    epoch: int | None = None
    expected: int | None = None
    """The sender's own number for its next row."""
    as_stream: tuple[Column, Array] | None = None
    """Its name and its last stream id as one row, which its messages share."""
    detector: Detector | None = None

    queue: deque["Job"] = field(default_factory=deque)
    nbytes: int = 0
    lost: Lost | None = None
    """After the last row that was queued."""
    has_failed: bool = False
    """Rows were lost in a batch, after the last one that was handed on."""
    compiled_at: float = float("-inf")

    def lose(self, streams: Iterable[Name | None] = UNKNOWN) -> None:
        self.lost = _more(self.lost, streams)


def _more(lost: Lost | None, streams: Iterable[Name | None]) -> Lost:
    lost = lost or set()
    lost.update(streams)
    return set(UNKNOWN) if None in lost or len(lost) > _MOST_LOST else lost


class Receipt:
    """Collects one message's results at one output, for a caller who waits for them."""

    def __init__(self, output: str, on_done: Callable[["Receipt"], None]) -> None:
        self.output, self._on_done = output, on_done
        self.batches: list[Batch] = []
        self.source = ""
        self.is_served = False
        """Some of its rows have been through the steps."""
        self._error: Exception | None = None
        self._open = 1  # for the message itself, until it is admitted
        self._lock = threading.Lock()

    @property
    def error(self) -> Exception | None:
        """Rows that were rejected among others are only counted."""
        return None if self.is_served and isinstance(self._error, Rejected) else self._error

    def hold(self) -> None:
        with self._lock:
            self._open += 1

    def release(self, error: Exception | None = None) -> None:
        with self._lock:
            if error and (not self._error or _is_worse(error, self._error)):
                self._error = error
            self._open -= 1
            if self._open:
                return
        self._on_done(self)


def _is_worse(error: Exception, other: Exception) -> bool:
    return isinstance(other, Rejected) and not isinstance(error, Rejected)


@dataclass(eq=False, slots=True)
class Job:
    """Rows of one message that share a plan."""

    source: Source
    prepared: Prepared
    batch: Batch
    """The columns that may pass through, starting with the roles."""
    inputs: dict[Value, Piece]
    """What the plan reads."""
    ids: Array | None
    """Each row's stream id, unless the plan finds them from its `keys`."""
    nbytes: int
    host_bytes: int
    """An estimate of what its host columns take."""
    is_frame: bool
    direct: bool
    """Its results go to the Python program too."""
    axes: Mapping[str, Axis | None]
    receipt: Receipt | None = None
    arrived: float = 0
    era: int = 0
    """How many cuts the scheduler had made when it was queued."""
    lost: Lost | None = None
    """Just before it, until `Gaps` has marked that. Only where steps read `gap`."""
    ended: frozenset[Name] = frozenset()
    """The streams that start afresh after it."""

    @property
    def route(self) -> Route:
        return self.prepared.plan.outcome.route

    def follow(self, lost: Iterable[Name | None]) -> None:
        """Rows of these streams were lost just before it."""
        if self.route.reads_gap:
            self.lost = _more(self.lost, lost)
        else:
            self.mark_gap()

    def as_lost(self) -> Iterable[Name | None]:
        """What its source's next job follows, if this one is dropped."""
        if not self.route.reads_gap:
            return UNKNOWN
        return _more(self.lost, self.batch.columns["stream"].cells())

    def mark_gap(self, rows: int | Array = 0) -> None:
        if "gap" not in self.batch.columns:  # as in the rows that `window` makes
            return
        self.batch.mark_gap(rows)
        for value in self.inputs:
            if self.prepared.plan.inputs[value] == ("gap", "values"):
                self.inputs[value] = self.batch.columns["gap"].values

    def take(self, rows: slice | Array) -> "Job":
        batch = self.batch.take(rows)
        inputs: dict[Value, Piece] = {v: np.asarray(p)[rows] for v, p in self.inputs.items()}
        sizes = (size * batch.rows // self.batch.rows for size in (self.nbytes, self.host_bytes))
        return Job(
            self.source, self.prepared, batch, inputs, None if self.ids is None else self.ids[rows],
            next(sizes), next(sizes), self.is_frame, self.direct, self.axes, self.receipt,
        )  # fmt: skip

    def split(self, most: int | None = None) -> list["Job"]:
        """Parts that each fit a batch."""
        size = min(self.prepared.program.max_rows, most or self.batch.rows)
        if self.batch.rows <= size:
            return [self]
        parts = [self.take(slice(start, start + size)) for start in range(0, self.batch.rows, size)]
        parts[0].lost = self.lost
        return parts


def joined(jobs: Sequence[Job]) -> Iterator[Job]:
    """A batch's jobs, for handing on. A source's single rows become one job, and so one message."""
    for source, run in groupby(jobs, _joinable):
        alike = list(run)
        most = alike[0].prepared.most_joined if source else 1
        for start in range(0, len(alike), most):
            some = alike[start : start + most]
            yield from [whole] if len(some) > 1 and (whole := _join(some)) else some


def _joinable(job: Job) -> Source | None:
    is_small = job.batch.rows == 1 and job.host_bytes <= _SMALL_ROW
    return job.source if is_small and not job.receipt else None


def _join(jobs: list[Job]) -> Job | None:
    """None if their columns differ, as joining would then change the rows."""
    first, batches = jobs[0], [job.batch.columns for job in jobs]
    names, columns = list(batches[0]), {}
    if any(list(batch) != names for batch in batches):
        return None
    for name, pieces in zip(names, zip(*map(dict.values, batches), strict=True), strict=True):
        values = [p.values for p in pieces if p.valid is None and p.length is None]
        if len(values) < len(jobs):
            return None
        try:
            columns[name] = Column(np.concatenate(values, casting="no"))
        except (TypeError, ValueError):
            return None
    host_bytes = sum([job.host_bytes for job in jobs])
    return Job(
        first.source, first.prepared, Batch(len(jobs), columns), {}, None,
        0, host_bytes, first.is_frame, first.direct, first.axes,
    )  # fmt: skip
