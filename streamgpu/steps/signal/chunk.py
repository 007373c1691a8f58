from dataclasses import replace
from typing import Self

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view
from pydantic import Field, model_validator

from streamgpu.compiler.operation import ITEM_HEAD, THREADS, Items, Kernels, Launch, Operation
from streamgpu.compiler.runs import spans
from streamgpu.compiler.scope import Scope
from streamgpu.compiler.step import RegroupingStep
from streamgpu.model.batch import Column
from streamgpu.model.schema import TIME, Array, DType, Tensor
from streamgpu.steps.signal.history import History, stretches
from streamgpu.steps.signal.signal import MOST_SAMPLES, RunningStep, Signal, gaps, restarts

_OWN = ("offset", "rate")
_WARP, _EACH = 32, 8


class Chunk(RunningStep, RegroupingStep):
    """Cuts a [signal](signals.md) into new rows of `size` samples, however its messages were cut.

    A new row has the samples, `offset` (the index of its first one), that sample's `time`, `rate`
    if it is known, and `gap`. `seq` counts the stream's chunks. Samples that fill no chunk before
    a gap or the end are left out.

    ```yaml
    - chunk: {size: 1024, overlap: 512}
    ```
    """

    main = "size"

    size: int = Field(ge=1, le=MOST_SAMPLES)
    """Samples in a chunk."""
    overlap: int = Field(default=0, ge=0)
    """How many of them it shares with the one before."""

    @model_validator(mode="after")
    def _is_coherent(self) -> Self:
        if self.overlap >= self.size:
            raise ValueError(f"`overlap` must be less than `size`, {self.size}, got {self.overlap}")
        if (name := self.into or self.column) in _OWN:
            raise ValueError(f"a chunk has its own {name!r}; name the samples with `into`")
        return self

    def reads(self, column: str) -> tuple[str, ...]:
        return *super().reads(column), "time"

    def build(self, scope: Scope) -> None:
        signal, [name] = self.signal(scope), scope.writes
        size, hop, item = self.size, self.size - self.overlap, _item(signal, self.size)
        rate = signal.axis.rate if signal.axis.unit == "s" else None
        period = 1e9 / rate if rate else 0.0

        def columns(items: Array) -> dict[str, Column]:
            made = {"time": items["time"].astype(TIME), "gap": items["gap"] != 0}
            made |= {"offset": items["offset"].copy()}
            made |= {"rate": np.full(len(items), rate)} if rate else {}
            made[name] = items["samples"].reshape(len(items), size, *signal.sample.shape)
            return {key: Column(values) for key, values in made.items()}

        def cpu(
            values: Array,
            restarts: Array,
            gaps: Array,
            times: Array,
            *,
            slots: Array,
            **state: Array,
        ) -> Array:
            counters, made = state.pop("counters"), []
            for stretch in stretches(values, restarts, slots, **state):
                own, positions = stretch.slots, stretch.positions
                counters[own, 1] |= gaps[stretch.rows[:, 0]]
                before = _chunks_in(positions, size, hop)
                counts = _chunks_in(positions + stretch.samples.shape[1], size, hop) - before
                if not counts.any():
                    continue
                items, stream = np.zeros(counts.sum(), item), np.arange(len(own)).repeat(counts)
                items["seq"] = spans(counters[own, 0], counts)
                items["offset"] = spans(before, counts) * hop
                items["gap"] = counters[own[stream], 1] & (items["seq"] == counters[own[stream], 0])
                last = items["offset"] + size - 1 - positions[stream]
                items["row"] = stretch.rows[stream, last // signal.length]
                late = np.rint((last % signal.length + 1 - size) * period).astype(np.int64)
                items["time"] = times[items["row"]] + late
                windows = sliding_window_view(stretch.with_past(size - 1), size, axis=1)
                items["samples"] = windows.swapaxes(2, 3)[stream, last]
                counters[own, 0] += counts
                counters[own[counts > 0], 1] = 0
                made.append(items)
            return (
                made[0]
                if len(made) == 1
                else np.concatenate([np.zeros(0, item), *made], dtype=item)
            )

        history, usual = History(signal, max(size - 1, 1)), -(-signal.length // hop)
        elements = size * signal.channels
        threads = max(elements * signal.length // hop // _EACH, elements // THREADS, _WARP)
        threads = min(threads, MOST_SAMPLES)
        cutting = *history.arguments, "items", size, hop
        launches = (
            Launch("chunk_count", 1, (*cutting, "input2", "counters", "shares"), "stream"),
            Launch("chunk_copy", threads, (*cutting, "shares", "input3", period, threads)),
            Launch("chunk_keep", history.depth * signal.channels, cutting[:-2], "stream"),
        )
        scratch = history.scratch | {"shares": Tensor.of(np.int64, 5)}
        axis = replace(signal.axis, is_whole=signal.axis.is_whole or self.overlap > 0)
        state = history.state(counters=Tensor.of(np.int64, 2))
        state = replace(state, items=Items(item, columns, {name: axis}, usual=usual))
        operation = Operation({}, cpu, Kernels("chunk.cu", launches, {}, scratch, False), state)
        flags = restarts(scope, signal), gaps(scope)
        scope.regroup(operation, signal.values, *flags, scope.read("time"))


def _chunks_in(samples: Array, size: int, hop: int) -> Array:
    return np.asarray(np.maximum((samples - size) // hop + 1, 0))


def _item(signal: Signal, size: int) -> DType:
    """`Chunk` of chunk.cu, with its samples."""
    head = [*ITEM_HEAD, *((name, "i8") for name in ("offset", "time", "gap", "spare"))]
    samples = np.dtype((signal.dtype, (size, signal.channels)))
    return np.dtype([*head, ("samples", samples), ("padding", "u1", (-samples.itemsize % 16,))])
