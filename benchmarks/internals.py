"""All that the benchmarks use of streamgpu beyond its public API."""

import time
from collections.abc import Callable, Sequence
from contextlib import nullcontext
from dataclasses import replace
from typing import Any, NamedTuple, Self
from unittest.mock import patch

import numpy as np

from streamgpu.engine.config.outline import route_of
from streamgpu.engine.config.sections import shares
from streamgpu.service.allocator import keep_large_blocks

__all__ = ["Replay", "Slots", "Timing", "keep_large_blocks", "trace"]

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
        self._backend = CudaBackend(shares(sg.Pipeline().limits).backend)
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
        self._plan = make_plan(route_of(sg.Pipeline(steps=steps), Target("out")), schema)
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


class Replay:
    """A pipeline's first batch, of one row in each of several streams, to run again and again."""

    def __init__(
        self, config: dict[str, Any], device: str, columns: dict[str, Any], rows: int
    ) -> None:
        import streamgpu as sg
        from streamgpu.model.batch import Batch, Column
        from streamgpu.model.message import Message

        def repeated(cell: np.ndarray) -> Column:
            length = np.full(rows, len(cell), np.int32) if cell.dtype.names else None
            return Column(np.broadcast_to(cell, (rows, *cell.shape)), length=length)

        limits = {"memory": "32GiB", "gpu_memory": "16GiB"}
        # A daemon's large batches are of frames that are pinned already. These are copied.
        larger = patch("streamgpu.backends.cuda.backend._BATCH_BYTES", 1 << 29)
        with larger if device == "cuda" else nullcontext():
            self._session = sg.Pipeline(**config, limits=limits).open(device=device)
        backend, self._timings = self._session._core.backend, list[Timing]()
        self._slot, calls = backend.slots[0], []
        if device == "cuda":
            backend.trace(_keep_in(self._timings))
            self._slot.memory.room._most = 0, 0  # so that it pins no more than it needs

        def spy(program: Any, work: Any, run: Any = self._slot.run) -> Any:
            began, results = time.perf_counter(), run(program, work)
            calls.append((program, work, time.perf_counter() - began))
            return results

        given = {name: repeated(np.asarray(cell)) for name, cell in columns.items()}
        given["stream"] = Column.host([f"camera{row}" for row in range(rows)])
        with patch.object(self._slot, "run", spy):
            results = self._session._run(Message(Batch(rows, given)))
        self._program, self._work, self.seconds = calls[0]
        plan, self.rows = self._program.plan, self._work.rows
        self.result = {k: v for k, v in (results or [{}])[0].items() if k not in ("stream", "time")}
        """The first row."""
        tables = (value for value in plan.results if value.type.is_table)
        moved = {*plan.inputs, *plan.results} - {*tables}
        self.bytes_per_row = sum(value.type.nbytes for value in moved)
        """The least that must be read and written, but for tables, which may be mostly empty."""
        self.bytes_per_row += 2 * sum(state.nbytes for state in plan.states.values())

    def again(self) -> float:
        """Microseconds for each row: of kernels on the GPU, and else by the clock."""
        began = time.perf_counter()
        self._slot.run(self._program, replace(self._work, turn=nullcontext()))
        if self._timings:
            return self._timings[-1].microseconds("kernels") + self._encoding() / self.rows
        return 1e6 * (time.perf_counter() - began) / self.rows

    def _encoding(self) -> float:
        """nvJPEG follows the kernels, and the host waits for each of its files."""
        layout, began = self._slot.memory.layout(self._program, self.rows), time.perf_counter()
        with self._slot._device.current():
            files = [self._slot._encode(layout, node) for node in self._program.encodings]
        return 1e6 * (time.perf_counter() - began) if files else 0

    def close(self) -> None:
        self._session.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()
