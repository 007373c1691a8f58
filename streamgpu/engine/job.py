"""What waits in the queues: rows that are ready to run, their source, and who asked for them."""

import threading
from collections import deque
from collections.abc import Callable
from dataclasses import dataclass, field

import numpy as np

from streamgpu.compiler.graph import Value
from streamgpu.engine.plans import Prepared
from streamgpu.model.batch import Batch, Column
from streamgpu.model.image_file import Piece
from streamgpu.model.schema import Array

FRAME_AGE = 1.0
"""The default `max_age` of rows that hold an array."""

MOST_SOURCES = 1 << 15
"""Past this, the counters of the longest silent are forgotten."""


@dataclass(eq=False, slots=True)
class Source:
    """A sender on one input. Admission keeps its counters, and the batcher its queue."""

    name: str
    drops: bool = False
    max_age: float | None = None

    count: int = 0
    epoch: int | None = None
    expected: int | None = None
    """The sender's own number for its next row."""
    as_stream: tuple[Column, Array] | None = None
    """Its name and stream id as one row, which its messages share."""

    queue: deque["Job"] = field(default_factory=deque)
    nbytes: int = 0
    has_gap: bool = False
    """Rows were lost after the last one that was queued."""
    compiled_at: float = float("-inf")


class Receipt:
    """Collects one message's results at one output, for a caller who waits for them."""

    def __init__(self, output: str, on_done: Callable[["Receipt"], None]) -> None:
        self.output, self._on_done = output, on_done
        self.batches: list[Batch] = []
        self.error: Exception | None = None
        self.source = ""
        self._open = 1  # for the message itself, until it is admitted
        self._lock = threading.Lock()

    def hold(self) -> None:
        with self._lock:
            self._open += 1

    def release(self, error: Exception | None = None) -> None:
        with self._lock:
            self.error = self.error or error
            self._open -= 1
            if self._open:
                return
        self._on_done(self)


@dataclass(eq=False, slots=True)
class Job:
    """Rows of one message that share a plan."""

    source: Source
    prepared: Prepared
    batch: Batch
    """The columns that may pass through, starting with the roles."""
    inputs: dict[Value, Piece]
    """What the plan reads."""
    streams: Array
    """Each row's stream id."""
    nbytes: int
    host_bytes: int
    """An estimate of what its host columns take."""
    is_frame: bool
    direct: bool
    """Its results go to the Python program too."""
    receipt: Receipt | None = None
    arrived: float = 0

    def mark_gap(self, rows: int | Array = 0) -> None:
        self.batch.mark_gap(rows)
        for value in self.inputs:
            if self.prepared.plan.inputs[value] == ("gap", "values"):
                self.inputs[value] = self.batch.columns["gap"].values

    def part(self, start: int, stop: int) -> "Job":
        rows, batch = slice(start, stop), self.batch.take(slice(start, stop))
        inputs: dict[Value, Piece] = {v: np.asarray(p)[rows] for v, p in self.inputs.items()}
        sizes = (size * batch.rows // self.batch.rows for size in (self.nbytes, self.host_bytes))
        return Job(
            self.source, self.prepared, batch, inputs, self.streams[rows],
            next(sizes), next(sizes), self.is_frame, self.direct, self.receipt,
        )  # fmt: skip

    def split(self, most: int | None = None) -> list["Job"]:
        """Parts that each fit a batch."""
        size = min(self.prepared.program.max_rows, most or self.batch.rows)
        if self.batch.rows <= size:
            return [self]
        return [self.part(start, start + size) for start in range(0, self.batch.rows, size)]
