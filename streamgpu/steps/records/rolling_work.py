"""The operation behind `rolling` and `anomaly`."""

import math
from dataclasses import dataclass, replace

import numpy as np

from streamgpu.compiler.graph import Binding, Value
from streamgpu.compiler.operation import Kernels, Launch, Operation, State, c_type
from streamgpu.compiler.runs import Runs, spans
from streamgpu.compiler.scope import Scope
from streamgpu.model.schema import Array, Tensor
from streamgpu.steps.records import summary
from streamgpu.steps.records.quantiles import quantile, sorted_ranges
from streamgpu.steps.records.statistics import MOMENTS, shares

MAD = "mad"
"""One more statistic, which must follow "median": the median distance from it."""

_SPAN = np.dtype([(name, "i8") for name in ("first", "count", "has_lost", "lost")])
_SHORT = 16  # rows that are quicker to sum up afresh than to keep summaries of


@dataclass(frozen=True)
class RollingWork:
    statistics: tuple[str, ...]
    capacity: int
    """The most rows in a window."""
    over: int
    """In nanoseconds; or 0."""
    fewest: int

    def run(self, scope: Scope, column: Binding) -> dict[str, Value]:
        """Each statistic, NaN where it has too few values, and "overflow"."""
        others = [*([scope.read("time")] if self.over else []), *filter(None, [column.valid])]
        operation = self._operation(column.values.type, column.valid is not None)
        return scope.run(operation, column.values, *others)

    def _operation(self, type: Tensor, is_nullable: bool) -> Operation:
        elements, capacity = math.prod(type.shape), self.capacity
        is_narrow = type.shape and np.can_cast(type.dtype, np.float32)
        real = np.dtype(np.float32 if is_narrow else np.float64)
        fields = summary.Fields.of(self.statistics)
        has_moments = any(name in MOMENTS for name in self.statistics)
        arrays = {"spans": Tensor(_SPAN), "past": Tensor.of(real, capacity, elements)}
        if self.over:
            arrays["times"] = Tensor.of(np.int64, capacity)
        caches = {}
        if has_moments and capacity > _SHORT:
            caches["cache"] = Tensor.of(np.float64, capacity + 1, len(fields.names), elements)
            caches["pivots"] = Tensor.of(np.int64, elements)

        given, kept = ("input1", "times") if self.over else (0, 0)
        lining = given, self.over, capacity, "spans", kept, "places", "line", "overflow"
        valid = f"input{1 + bool(self.over)}" if is_nullable else 0
        common = "input0", valid, elements, capacity, self.fewest, "places", "past"
        quantiles: list[tuple[float, str | int, str]] = [
            (share, 0, name) for name, share in shares(self.statistics).items()
        ]
        if MAD in self.statistics:
            quantiles.append((0.5, "median", MAD))
        wanted = [name if name in self.statistics else 0 for name in MOMENTS]
        launches = (
            Launch("rolling_line_up", 1, lining, "stream"),
            *(Launch("rolling_quantile", elements, (*common, "line", *q)) for q in quantiles),
            Launch("rolling_moments", elements, (*common, *(caches or (0, 0)), *wanted), "stream"),
        )
        constants: dict[str, str | int] = {"Real": c_type(real), **fields.constants}
        constants |= {"MOMENTS": has_moments, "CACHED": bool(caches)}
        scratch = {"places": Tensor.of(np.int64, 4), "line": Tensor.of(np.int32)}
        kernels = Kernels("rolling.cu", launches, constants, scratch, fused=False)
        result = replace(type, dtype=np.dtype(np.float64))
        outputs = {**dict.fromkeys(self.statistics, result), "overflow": Tensor.of(bool)}
        state = State(tuple(arrays.items()), bound_to=result, caches=tuple(caches.items()))
        return Operation(outputs, self._cpu, kernels, state)

    def _cpu(
        self, values: Array, *others: Array, slots: Array, **state: Array
    ) -> tuple[Array, ...]:
        runs, capacity, past = Runs(slots), self.capacity, state["past"]
        values = values.reshape(len(values), -1).astype(past.dtype)
        if len(others) > bool(self.over):
            values[~others[-1]] = np.nan
        span = state["spans"][runs.slots]
        numbers = spans(span["count"], runs.lengths)
        if self.over:
            firsts, overflow = self._reach_back(runs, others[0][runs.order], span, state["times"])
        else:
            firsts, overflow = np.maximum(numbers + 1 - capacity, 0), np.zeros(len(values), bool)

        # The line has, for each stream, as much of its past as is needed and then its rows.
        needed = span["count"] - firsts[runs.starts]
        old = past[runs.slots.repeat(needed), spans(firsts[runs.starts], needed) % capacity]
        lined = values[runs.order]
        line = np.insert(lined, runs.starts.repeat(needed), old, axis=0)
        ends = np.arange(len(lined)) + runs.each(needed.cumsum()) + 1
        found = self._statistics(line, ends - 1 - (numbers - firsts), ends)

        span["first"], span["count"] = firsts[runs.ends - 1], span["count"] + runs.lengths
        state["spans"][runs.slots] = span
        stays = numbers >= runs.each(span["count"]) - capacity
        past[runs.each(runs.slots)[stays], numbers[stays] % capacity] = lined[stays]
        return *(runs.restore(found[name]) for name in self.statistics), runs.restore(overflow)

    def _reach_back(
        self, runs: Runs, times: Array, span: Array, kept: Array
    ) -> tuple[Array, Array]:
        """As `rolling_line_up`: the first row of each row's window, and whether any was lost."""
        over, capacity, lined, firsts, overflow = self.over, self.capacity, times.tolist(), [], []
        each = zip(runs.slots, runs.starts, runs.ends, span.tolist(), strict=True)
        for run, (slot, start, end, (first, count, has_lost, lost)) in enumerate(each):
            ring = kept[slot].data
            for now in lined[start:end]:
                last = ring[(count - 1) % capacity] if count - first > 1 else now
                ahead = max(now, last) + over
                while first < count and not now - over < ring[first % capacity] < ahead:
                    first += 1
                if count - first == capacity:
                    has_lost, lost, first = 1, ring[first % capacity], first + 1
                ring[count % capacity], count = now, count + 1
                firsts.append(first)
                overflow.append(has_lost and abs(now - lost) < over)
            span["has_lost"][run], span["lost"][run] = has_lost, lost
        return np.array(firsts), np.array(overflow, bool)

    def _statistics(self, line: Array, starts: Array, ends: Array) -> dict[str, Array]:
        summaries = summary.over_ranges(summary.Fields.of(self.statistics).each(line), starts, ends)
        found = {n: summary.statistic(summaries, n) for n in self.statistics if n in MOMENTS}
        if wanted := shares(self.statistics):
            found |= {
                n: np.empty_like(summaries["count"]) for n in self.statistics if n not in found
            }
            for some, ordered in sorted_ranges(line, starts, ends):
                for name, share in wanted.items():
                    found[name][some] = quantile(ordered, share)
                if MAD in found:
                    with np.errstate(invalid="ignore"):
                        distances = np.abs(ordered - found["median"][some, :, None])
                    found[MAD][some] = quantile(np.sort(distances), 0.5)
        for name, values in found.items():
            values[(ends - starts if name == "count" else summaries["count"]) < self.fewest] = (
                np.nan
            )
        return found


def write_statistic(scope: Scope, values: Value, name: str, dtype: str = "float64") -> None:
    """A scalar that is NaN is null."""
    if values.type.shape:
        scope.write(values, name)
    else:
        scope.write(scope.cast(values, dtype), name, valid=scope.compute("x == x", x=values))
