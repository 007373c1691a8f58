"""The operation behind `peaks`. `peaks.cu` says how it decides on a signal that goes on."""

from dataclasses import dataclass, field
from functools import cached_property

import numpy as np
import scipy

from streamgpu.compiler.operation import Kernels, Launch, Operation
from streamgpu.model.schema import Array, DType, Tensor
from streamgpu.steps.signal.history import History, stretches
from streamgpu.steps.signal.signal import Signal

_TILE, _WARP = 1024, 32
_MOST_STEPS = 1024
_PEAK = np.dtype([("index", "i8"), ("height", "f8"), ("prominence", "f8")])

Peak = tuple[int, float, float]


@dataclass
class _Stairs:
    """Peaks that are undecided, each higher than the last and within `distance` of it."""

    distance: int
    most_steps: int
    steps: list[Peak] = field(default_factory=list)
    free_from: int = 0

    def go_through(self, candidates: list[Peak], horizon: float) -> list[Peak]:
        """Those that stay, now that no later candidate can come before `horizon`."""
        kept, steps = [], self.steps
        for peak in candidates:
            if steps and peak[0] - steps[-1][0] >= self.distance:
                kept += self._settle()
            if peak[0] >= self.free_from and (not steps or peak[1] > steps[-1][1]):
                steps.append(peak)
                if len(steps) == self.most_steps:
                    kept += self._settle()
        return kept + self._settle() if steps and horizon - steps[-1][0] >= self.distance else kept

    def _settle(self) -> list[Peak]:
        kept = [self.steps.pop()]
        self.free_from = kept[0][0] + self.distance
        while self.steps:
            if kept[-1][0] - (peak := self.steps.pop())[0] >= self.distance:
                kept.append(peak)
        return kept[::-1]


@dataclass(frozen=True)
class PeakSearch:
    signal: Signal
    threshold: float
    """NaN if there is none."""
    distance: int
    prominence: float | None
    reach: int
    """Samples on each side in which a peak's bases are sought; 0 without `prominence`."""
    widest: int
    capacity: int

    @cached_property
    def _place(self) -> str | None:
        axis = self.signal.axis
        return None if axis.rate is None else "seconds" if axis.unit == "s" else "frequency"

    @cached_property
    def _item(self) -> DType:
        names = filter(None, [self._place, "height", "prominence" if self.reach else None])
        return np.dtype([("index", "i8"), *((name, "f8") for name in names)])

    @property
    def _history(self) -> History:
        return History(self.signal, 2 * self.reach + self.widest + 2)

    @property
    def _most_steps(self) -> int:
        if self.distance <= 2:  # two peaks are never nearer
            return 1
        return self.signal.length if self.signal.axis.is_whole else _MOST_STEPS

    def operation(self) -> Operation:
        """Its inputs are the signal and, unless each row is whole, where that restarts."""
        length, axis, history = self.signal.length, self.signal.axis, self._history
        tiles, delay = -(-length // _TILE), 0 if axis.is_whole else self.reach
        scratch = {
            "candidates": Tensor.of(_PEAK, (length + 1) // 2),
            "counts": Tensor.of(np.int32, tiles),
            "horizons": Tensor.of(np.int64),
        }
        whole = "input0", 0, length, 1, 0, 0, 0, 0, 0, 0
        search = *(whole if axis.is_whole else history.arguments), self.widest, self.reach
        search += delay, tiles, *scratch
        reals = map(float, (self.prominence or 0, axis.origin, axis.rate or 1))
        choice = *search, self.distance, self._most_steps, *reals, self.capacity, "table", "found"
        find = Launch("peaks_find", tiles * _WARP, (*search, "height", self.threshold))
        launches: tuple[Launch, ...] = find, Launch("peaks_choose_whole", 1, choice)
        state = None
        if not axis.is_whole:
            choose = Launch("peaks_choose", 1, (*choice, "stairs", "steps"), "stream")
            launches, scratch = history.around(find, choose), scratch | history.scratch
            steps = Tensor.of(_PEAK, self._most_steps)
            state = history.state(stairs=Tensor.of(np.int64, 2), steps=steps)
        constants = {"PLACED": bool(self._place), "PROMINENT": bool(self.reach)}
        kernels = Kernels("peaks.cu", launches, constants, scratch, fused=False)
        outputs = {"table": Tensor.of(self._item, self.capacity), "found": Tensor.of(np.int32)}
        return Operation(outputs, self._cpu if state else self._cpu_whole, kernels, state)

    def _cpu_whole(self, values: Array, *, height: Array) -> tuple[Array, Array]:
        found = []
        for row, least in zip(values, height, strict=True):
            line = row.reshape(-1).astype(np.float64)
            _, peaks = self._candidates(line, 0, len(line), least)
            stairs = _Stairs(self.distance, self._most_steps)
            found.append(stairs.go_through(peaks.tolist(), np.inf))
        return self._tables(found)

    def _cpu(
        self, values: Array, restarts: Array, *, height: Array, slots: Array, **state: Array
    ) -> tuple[Array, Array]:
        held, steps, length = state.pop("stairs"), state.pop("steps"), self.signal.length
        found: list[list[Peak]] = [[]] * len(values)
        depth = self._history.depth
        for stretch in stretches(values, restarts, slots, **state):
            lines = stretch.with_past(depth)[:, :, 0].astype(np.float64)
            each = zip(lines, stretch.rows, stretch.slots, stretch.positions.tolist(), strict=True)
            for line, rows, slot, position in each:
                past = min(position, depth)
                line, start = line[depth - past :], position - past
                # Each row brings as many edges into view as it has samples.
                bounds = past - self.reach + length * np.arange(len(rows) + 1)
                edges, peaks = self._candidates(line, bounds[0], bounds[-1], height[rows])
                peaks["index"] += start
                count, free_from = held[slot].tolist() if position else (0, 0)
                old = steps[slot, :count].tolist()
                stairs = _Stairs(self.distance, self._most_steps, old, free_from)
                listed, ends = peaks.tolist(), edges.searchsorted(bounds).tolist()
                horizons = start + self._horizons(line, bounds[1:] - 1)
                for i, (row, horizon) in enumerate(zip(rows, horizons.tolist(), strict=True)):
                    found[row] = stairs.go_through(listed[ends[i] : ends[i + 1]], horizon)
                held[slot] = len(stairs.steps), stairs.free_from
                steps[slot, : len(stairs.steps)] = stairs.steps
        return self._tables(found)

    def _candidates(self, line: Array, begin: int, end: int, heights: Array) -> tuple[Array, Array]:
        """The falling edges in this range, and their peaks. `heights` share the range equally."""
        middles, flats = scipy.signal.find_peaks(line, plateau_size=(1, self.widest))
        edges, tops, heights = flats["right_edges"] + 1, line[middles], np.atleast_1d(heights)
        wanted = (edges >= begin) & (edges < end)
        wanted &= tops >= heights.take((edges - begin) * len(heights) // (end - begin), mode="clip")
        with np.errstate(invalid="ignore"):
            drops = np.minimum(tops - line[middles - 1], tops - line[middles + 1])
        wanted &= ~(drops < self.threshold)
        edges, peaks = edges[wanted], np.zeros(np.count_nonzero(wanted), _PEAK)
        peaks["index"], peaks["height"] = middles[wanted], tops[wanted]
        if self.reach:
            rising = edges - peaks["index"] <= self.reach  # SciPy warns of the others' 0
            found = scipy.signal.peak_prominences(line, peaks["index"][rising], 2 * self.reach + 1)
            peaks["prominence"][rising] = found[0]
        return edges, peaks

    def _horizons(self, line: Array, seen: Array) -> Array:
        """The lowest index that a candidate can still have, after each of these samples."""
        changes = np.concatenate(([0], np.flatnonzero(line[1:] != line[:-1]) + 1))
        lefts = changes[changes.searchsorted(np.maximum(seen, 0), "right") - 1]
        has_risen = (lefts > 0) & (line[lefts - 1] < line[lefts]) & (seen - lefts < self.widest)
        return np.where(has_risen, (lefts + seen) // 2, seen + 1)

    def _tables(self, found: list[list[Peak]]) -> tuple[Array, Array]:
        tables, axis = np.zeros((len(found), self.capacity), self._item), self.signal.axis
        counts = np.zeros(len(found), np.int32)
        for row, listed in enumerate(found):
            if not listed:
                continue
            peaks = np.array(listed, _PEAK)
            peaks = peaks[peaks["prominence"] >= self.prominence] if self.reach else peaks
            counts[row], peaks, table = (
                len(peaks),
                peaks[: self.capacity],
                tables[row, : len(peaks)],
            )
            for name in self._item.names or ():
                is_place = name == self._place
                table[name] = axis.origin + peaks["index"] / axis.rate if is_place else peaks[name]
        return tables, counts
