"""Watchers of the engine's timeline: one adds up the stages, and one notes when batches end."""

import threading
import time
from array import array
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from streamgpu.backends.base import Backend
from streamgpu.backends.cpu import CpuBackend, CpuProgram
from streamgpu.cli.bench.publishers import Timed
from streamgpu.compiler.graph import Node, Value
from streamgpu.compiler.plan import Plan
from streamgpu.engine.job import Job
from streamgpu.engine.watching.timeline import Timeline, Watcher, as_cuda
from streamgpu.model.schema import Array

if TYPE_CHECKING:
    from streamgpu.backends.cuda.slot import Timing

GPU_STAGES = "upload", "kernels", "download"
STEP = "step "
"""Starts the name of a stage that is one step on the CPU, inside `slot`."""
MOST_SPANS = 100_000
"""That are kept for a trace. The totals count them all."""


class Span(NamedTuple):
    """Times are seconds of the monotonic clock, as the batcher's are."""

    stage: str
    began: float
    ended: float
    rows: int


@dataclass(slots=True)
class _Open:
    stage: str
    began: float
    inner: float = 0
    """Seconds in the stages inside it."""
    rows: int = 0


@dataclass
class Track:
    """One thread's, so that recording takes no lock."""

    name: str
    stack: list[_Open] = field(default_factory=list)
    spans: list[Span] = field(default_factory=list)
    seconds: defaultdict[str, float] = field(default_factory=lambda: defaultdict(float))
    """By stage, without the stages inside it."""
    in_batches: float = 0
    batches: int = 0
    rows: int = 0
    queued: float = 0
    """The sum of its rows' waits."""


class Recorder(Watcher):
    """Counts what falls between `start` and `stop`. Read it once the engine has stopped."""

    def __init__(self, keeps_spans: bool) -> None:
        self.began = self.ended = float("inf")
        self.tracks: list[Track] = []
        self.slots, self.is_cuda = 1, False
        self.full_at: float | None = None
        """When there was no more room for spans."""
        self._room = MOST_SPANS if keeps_spans else 0
        self._local = threading.local()
        self._timings = array("d")
        self._origin = float("inf")

    def start(self) -> None:
        self.began = time.monotonic()

    def stop(self) -> None:
        self.ended = time.monotonic()

    def attach(self, backend: Backend) -> None:
        self.slots = len(backend.slots)
        if cuda := as_cuda(backend):
            self.is_cuda = True
            cuda.trace(self._on_timing)
        elif isinstance(backend, CpuBackend):
            _time_steps(backend, Timeline(self))

    def enter(self, stage: str) -> None:
        if not hasattr(self._local, "track"):
            self._local.track = Track(threading.current_thread().name)
            self.tracks.append(self._local.track)
        self._local.track.stack.append(_Open(stage, time.monotonic()))

    def take(self, jobs: Sequence[Job]) -> None:
        track: Track = self._local.track
        batch = track.stack[-1]
        batch.rows = sum(job.batch.rows for job in jobs)
        if self.began <= batch.began <= self.ended:
            track.batches += 1
            track.rows += batch.rows
            track.queued += sum((batch.began - job.arrived) * job.batch.rows for job in jobs)

    def leave(self) -> None:
        track: Track = self._local.track
        stage, ended = track.stack.pop(), min(time.monotonic(), self.ended)
        began = max(stage.began, self.began)
        if ended <= began:
            return
        track.seconds[stage.stage] += ended - began - stage.inner
        if track.stack:
            track.stack[-1].inner += ended - began
        if stage.stage == "batch":
            track.in_batches += ended - began
        if self._room > 0:
            self._room -= 1
            track.spans.append(Span(stage.stage, began, ended, stage.rows))
            if self._room <= 0:
                self.full_at = ended

    def on_gpu(self, stage: str) -> Array:
        """Each batch's beginning, end and rows on one CUDA stream, in order and not overlapping."""
        table, at = np.array(self._timings).reshape(-1, 7), 1 + 2 * GPU_STAGES.index(stage)
        table = table[table[:, at + 1].argsort()]
        began, ended = (self._origin + table[:, at : at + 2].T / 1000).clip(self.began, self.ended)
        # Two slots' uploads can interleave, and the time that they share counts once.
        began[1:] = np.maximum(began[1:], ended[:-1])
        return np.asarray(np.column_stack([began, ended, table[:, 0]])[ended > began])

    def _on_timing(self, timing: "Timing") -> None:
        # A batch is reported after it ends, so the earliest report aligns the two clocks best.
        self._origin = min(self._origin, time.monotonic() - timing.download[1] / 1000)
        self._timings.extend((timing.rows, *timing.upload, *timing.kernels, *timing.download))


def _time_steps(backend: CpuBackend, timeline: Timeline) -> None:
    """On a GPU steps are fused, and so have no time of their own."""
    prepare = backend.prepare

    def timed(node: Node) -> Node:
        cpu = timeline.timed(STEP + node.step, node.operation.cpu)
        return replace(node, operation=replace(node.operation, cpu=cpu))

    def prepare_timed(plan: Plan, pinned: Sequence[Value]) -> CpuProgram:
        program = prepare(plan, pinned)
        before, using_state, after = (list(map(timed, nodes)) for nodes in program.phases)
        return replace(program, phases=(before, using_state, after))

    backend.prepare = prepare_timed  # type: ignore[method-assign]


class Finishes(Watcher):
    """When the engine was done with each message, for pipelines that few of them come out of."""

    def __init__(self) -> None:
        self.timed: list[Timed] = []
        self._local = threading.local()

    def enter(self, stage: str) -> None:
        vars(self._local).setdefault("stack", []).append(())

    def take(self, jobs: Sequence[Job]) -> None:
        self._local.stack[-1] = jobs

    def leave(self) -> None:
        if jobs := self._local.stack.pop():
            now = time.time_ns()
            self.timed += [(job.batch.columns["time"].values.item(0), now) for job in jobs]
