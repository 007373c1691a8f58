"""All that the benchmarks use of streamgpu beyond its public API."""

from collections.abc import Callable, Sequence
from contextlib import nullcontext
from typing import Any, NamedTuple, Self

import numpy as np

from streamgpu.service.allocator import keep_large_blocks

__all__ = ["Slots", "Timing", "keep_large_blocks", "trace"]

Span = tuple[float, float]


class Timing(NamedTuple):
    """When a batch's stages began and ended, by CUDA events, in milliseconds."""

    rows: int
    upload: Span
    kernels: Span
    download: Span

    def microseconds(self, stage: str) -> float:
        """For each row."""
        began, ended = getattr(self, stage)
        return 1000 * (ended - began) / self.rows


def trace(engine: Any) -> list[Timing]:
    """A list that grows by the timing of each batch that this `Engine` runs from now on."""
    timings: list[Timing] = []
    engine._assembly.core.backend.trace(_keep_in(timings))
    return timings


def _keep_in(timings: list[Timing]) -> Callable[[Any], None]:
    return lambda timing: timings.append(Timing(*(getattr(timing, f) for f in Timing._fields)))


class Slots:
    """The CUDA back end with no engine around it, running steps on frames that it has pinned."""

    def __init__(self, frames: np.ndarray) -> None:
        import streamgpu as sg
        from streamgpu.backends.cuda.backend import CudaBackend

        self._frames = frames
        self._backend = CudaBackend(sg.Pipeline().limits.budget)
        self._backend.pin(frames)
        self.count = len(self._backend.slots)
        self.timings: list[Timing] = []
        self._backend.trace(_keep_in(self.timings))

    def load(self, steps: Sequence[Any]) -> int:
        """Compile the steps for `run`, and say how many kernels a batch launches."""
        import streamgpu as sg
        from streamgpu.compiler.plan import make_plan
        from streamgpu.compiler.route import Target
        from streamgpu.model.schema import Tensor

        schema = (("data", Tensor.of(np.uint8, *self._frames.shape[1:]), False),)
        self._plan = make_plan(sg.Pipeline(steps=steps).route(Target("out")), schema)
        self._program = self._backend.prepare(self._plan, list(self._plan.inputs))
        self._program.compile()
        return len(self._program._calls)

    def run(
        self, frames: Sequence[int], streams: Sequence[int], column: str = "data", slot: int = 0
    ) -> list[np.ndarray]:
        """One batch, of the frames at these places. Its results last until the slot's next."""
        from streamgpu.backends.base import Work
        from streamgpu.model.batch import Column
        from streamgpu.model.streams import Streams

        pieces = [self._frames[place : place + 1] for place in frames]
        ids = [np.array([stream]) for stream in streams]
        inputs = dict.fromkeys(self._plan.inputs, pieces)
        work = Work(len(pieces), inputs, ids, Streams(0), nullcontext())
        arrays = self._backend.slots[slot].run(self._program, work)
        binding = self._plan.outcome.forks[0].columns[column]
        length = arrays[binding.length] if binding.length else None
        return Column(arrays[binding.values], length=length).cells()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._backend.close()
