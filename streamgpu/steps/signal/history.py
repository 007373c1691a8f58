"""A stream's last samples, for steps that look back across its messages: see `signal.cuh`."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from streamgpu.compiler.operation import Launch, State
from streamgpu.compiler.runs import Runs
from streamgpu.model.schema import Array, Tensor
from streamgpu.steps.signal.signal import Signal


@dataclass(frozen=True)
class History:
    """For an operation whose first inputs are the signal and where it restarts."""

    signal: Signal
    depth: int
    """How many samples it keeps: at least one."""

    @property
    def arguments(self) -> tuple[str | int, ...]:
        """The kernels' `Signal`."""
        sizes = self.signal.length, self.signal.channels, self.depth
        return "input0", "input1", *sizes, "rings", "positions", *self.scratch

    @property
    def scratch(self) -> dict[str, Tensor]:
        index = Tensor.of(np.int32)
        return {"links": Tensor.of(np.int64, 3), "line": index, "lasts": index}

    def state(self, **more: Tensor) -> State:
        rings = Tensor.of(self.signal.dtype, self.depth, self.signal.channels)
        arrays = {"rings": rings, "positions": Tensor.of(np.int64), **more}
        return State(tuple(arrays.items()), bound_to=self.signal.sample)

    def around(self, *launches: Launch) -> tuple[Launch, ...]:
        """These launches, between those that link the rows and that keep their samples."""
        link = Launch("signal_link", 1, self.arguments, "stream")
        keep = Launch("signal_keep", self.depth * self.signal.channels, self.arguments, "stream")
        return link, *launches, keep


@dataclass(frozen=True)
class Stretch:
    """For each of some streams, equally many rows that follow each other without a restart."""

    rows: Array
    slots: Array
    positions: Array
    """Of each stream's first sample here, since its signal began."""
    samples: Array
    """By stream, sample and channel."""
    rings: Array

    def with_past(self, count: int) -> Array:
        """The samples, after so many earlier ones. Before a signal's start they are 0."""
        wanted = self.positions[:, None] + np.arange(-count, 0)
        past = self.rings[self.slots[:, None], wanted % self.rings.shape[1]]
        past[wanted < 0] = 0
        return np.concatenate([past, self.samples], axis=1)


def unbroken(slots: Array, restarts: Array) -> Iterator[Array]:
    """Rows by stream and time, which have a restart at most at each line's start.

    A stream's rows come in order, and streams come together where they can.
    """
    if len(slots) == 1:
        yield np.zeros((1, 1), np.intp)
        return
    runs = Runs(slots)
    begins = restarts[runs.order]
    begins[runs.starts] = True
    starts = np.flatnonzero(begins)
    lengths = np.diff(starts, append=len(slots))
    turns = np.arange(len(starts)) - runs.each(starts.searchsorted(runs.starts))[starts]
    kinds = Runs(turns * (len(slots) + 1) + lengths)
    for alike in np.split(kinds.order, kinds.ends[:-1]):
        yield runs.order[starts[alike, None] + np.arange(lengths[alike[0]])]


def stretches(
    values: Array, restarts: Array, slots: Array, rings: Array, positions: Array
) -> Iterator[Stretch]:
    """All of a batch. The state moves past each stretch when the next is asked for."""
    _, depth, channels = rings.shape
    for rows in unbroken(slots, restarts):
        own = slots[rows[:, 0]]
        starts = np.where(restarts[rows[:, 0]], 0, positions[own])
        samples = values[rows].reshape(len(rows), -1, channels)
        yield Stretch(rows, own, starts, samples, rings)
        positions[own] = ends = starts + samples.shape[1]
        last = samples[:, -depth:]
        rings[own[:, None], (ends[:, None] + np.arange(-last.shape[1], 0)) % depth] = last
