"""Tells watchers when each stage begins and ends: a profiler by NVTX, and `streamgpu bench`.

Stages are wrapped while an engine is assembled. With no watcher none is, so it costs nothing.

    receive     decoding a message and queueing its rows
    batch       all of a batch; what its parts leave is the handing on of its results
      slot      the CPU's computing, or launching on the GPU and waiting for it
        gather  copying into pinned memory, or decoding image files
        encode  JPEG on the GPU
      turn      waiting for an earlier batch of the same streams; also inside `slot`
    baton       waiting for another thread's Python; also inside `batch`
    send NAME   encoding and sending for one output; inside `batch` if the output was idle
"""

import logging
import os
from collections.abc import Callable, Mapping, Sequence
from copy import copy
from typing import TYPE_CHECKING, Any, ParamSpec, TypeVar, cast

from streamgpu.backends.base import Backend, Slot, Work
from streamgpu.compiler.graph import Value
from streamgpu.engine.baton import Baton
from streamgpu.engine.job import Job
from streamgpu.engine.running.runner import Runner
from streamgpu.engine.running.turns import Ticket, Turn
from streamgpu.model.schema import Array

if TYPE_CHECKING:
    from streamgpu.backends.cuda.backend import CudaBackend

log = logging.getLogger("streamgpu")

P = ParamSpec("P")
T = TypeVar("T")


class Watcher:
    """Is called in the thread that does the work. One thread's stages nest."""

    def attach(self, backend: Backend) -> None:
        """Before anything runs."""

    def enter(self, stage: str) -> None:
        """A stage begins."""

    def leave(self) -> None:
        """The stage that this thread entered last ends."""

    def take(self, jobs: Sequence[Job]) -> None:
        """The batch that this thread has just entered is of these jobs."""


class Timeline:
    def __init__(self, *watchers: Watcher) -> None:
        """An attached profiler watches too."""
        self._watchers = (*watchers, *_profilers())

    def timed(self, stage: str, function: Callable[P, T]) -> Callable[P, T]:
        if not self._watchers:
            return function

        def call(*arguments: P.args, **keywords: P.kwargs) -> T:
            for watcher in self._watchers:
                watcher.enter(stage)
            try:
                return function(*arguments, **keywords)
            finally:
                for watcher in self._watchers:
                    watcher.leave()

        return call

    def wrap(self, owner: object, method: str, stage: str) -> None:
        """Make a stage of one object's method."""
        if self._watchers:
            setattr(owner, method, self.timed(stage, getattr(owner, method)))

    def wrap_batches(self, runner: Runner) -> None:
        """Make a stage of each batch, and of its parts."""
        if not self._watchers:
            return
        for watcher in self._watchers:
            watcher.attach(runner.backend)
        if cuda := as_cuda(runner.backend):
            self.wrap(cuda.uploader, "gather", "gather")
            self.wrap(cuda.jpeg, "encode", "encode")
        runner.baton = cast(Baton, _TimedWait(self, "baton", runner.baton))
        run = runner.run

        def batch(slot: Slot, jobs: Sequence[Job], ticket: Ticket) -> None:
            for watcher in self._watchers:
                watcher.take(jobs)
            # The scheduler and later batches keep the real ticket.
            timed = copy(ticket)
            timed.state = cast(Turn, _TimedWait(self, "turn", ticket.state))
            timed.delivery = cast(Turn, _TimedWait(self, "turn", ticket.delivery))
            run(_TimedSlot(self, slot), jobs, timed)

        timed_batch = self.timed("batch", batch)

        def run_timed(slot: Slot, jobs: Sequence[Job], ticket: Ticket) -> None:
            # Retries and regrouped rows come by here again, as parts of the batch that made them.
            (run if isinstance(slot, _TimedSlot) else timed_batch)(slot, jobs, ticket)

        runner.run = run_timed  # type: ignore[method-assign]


def as_cuda(backend: Backend) -> "CudaBackend | None":
    """Without importing PyCUDA, which may be missing."""
    return cast("CudaBackend", backend) if hasattr(backend, "trace") else None


class _TimedSlot:
    def __init__(self, timeline: Timeline, slot: Slot) -> None:
        self._run = timeline.timed("slot", slot.run)

    def run(self, program: Any, work: Work) -> Mapping[Value, Array]:
        return self._run(program, work)


class _TimedWait:
    def __init__(self, timeline: Timeline, stage: str, awaited: Turn | Baton) -> None:
        self._awaited, self._wait = awaited, timeline.timed(stage, awaited.__enter__)

    def __enter__(self) -> None:
        self._wait()

    def __exit__(self, *error: Any) -> None:
        self._awaited.__exit__(*error)

    def __getattr__(self, name: str) -> Any:
        return getattr(self._awaited, name)


class _Nvtx(Watcher):
    def __init__(self) -> None:
        import nvtx

        self._nvtx = nvtx

    def enter(self, stage: str) -> None:
        self._nvtx.push_range(stage, domain="streamgpu")

    def leave(self) -> None:
        self._nvtx.pop_range(domain="streamgpu")


def _profilers() -> list[Watcher]:
    """Nsight names its library in this variable, which is how NVTX itself finds a profiler."""
    if not os.environ.get("NVTX_INJECTION64_PATH"):
        return []
    try:
        return [_Nvtx()]
    except ImportError:
        log.warning("a profiler is attached, but gets no ranges; `pip install nvtx`")
        return []
