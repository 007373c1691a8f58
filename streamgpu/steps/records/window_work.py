"""The operation behind `window`, for values of one type."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from streamgpu.compiler.operation import ITEM_HEAD, Items, Kernels, Launch, Operation, State
from streamgpu.compiler.runs import Runs
from streamgpu.model.batch import Column
from streamgpu.model.schema import Array, Axis, DType, Tensor
from streamgpu.steps.records import summary
from streamgpu.steps.records.quantiles import quantile, sorted_ranges
from streamgpu.steps.records.summary import Fields
from streamgpu.steps.records.window_clocks import (
    Panes,
    Ring,
    RunClock,
    Script,
    TimeClock,
    layout,
    packer,
    walk_calm,
)


@dataclass(frozen=True)
class WindowWork:
    """Its inputs are values and times; then labels, and where values are valid, if it has them."""

    type: Tensor
    is_nullable: bool
    panes: Panes | None
    rows: int
    """That a window has; or 0."""
    label: Tensor | None
    fields: Fields
    shares: tuple[float, ...]
    capacity: int
    """Values that an entry keeps for quantiles."""

    @property
    def elements(self) -> int:
        return math.prod(self.type.shape)

    @cached_property
    def item(self) -> DType:
        """`Window` of window.cu, with what follows it."""
        own = [("start", "i8"), ("end", "i8"), ("script", "i4", 6)]
        label = "label", "u1", (self.label.nbytes if self.label else 0,)
        values = "values", "f8", (len(self.fields.names) + len(self.shares), self.elements)
        return np.dtype([*ITEM_HEAD, *own, label, values])

    def operation(
        self, columns: Callable[[Array], dict[str, Column]], axes: dict[str, Axis | None]
    ) -> Operation:
        panes, label, elements = self.panes, self.label, self.elements
        ring = panes.ring if panes else 1
        arrays = {
            "clocks": Tensor(layout(TimeClock if panes else RunClock)),
            "summaries": Tensor.of(np.float64, ring, len(self.fields.names), elements),
        }
        script = "items", "progress", "entries", "input1"
        if panes:
            arrays["filled"] = Tensor.of(bool, ring)
            clock = Launch(
                "window_by_time", 1, (*script, *panes, "clocks", "filled", "late"), "stream"
            )
        else:
            labels = ("input2", "labels") if label else (0, 0)
            clock = Launch("window_by_run", 1, (*script, self.rows, "clocks", *labels), "stream")
        if label:
            arrays["labels"] = label
        if self.shares:
            arrays["kept"] = Tensor.of(np.float64, ring, self.capacity, elements)
        values = "input0", f"input{2 + bool(label)}" if self.is_nullable else 0, elements
        kept = self.capacity, "kept" if self.shares else 0, *self.shares, 0.0
        arguments = *script, *values, panes.length if panes else 0, ring, "summaries", *kept
        kernels = Kernels(
            "window.cu",
            (clock, Launch("window_sum_up", elements, arguments, "stream")),
            {
                **self.fields.constants,
                "QUANTILES": len(self.shares),
                "LABEL": self.item["label"].itemsize,
            },
            {"progress": Tensor.of(np.int32, 3), "entries": Tensor.of(np.int32)},
            fused=False,
        )
        state = State(
            tuple(arrays.items()),
            bound_to=Tensor(np.dtype(np.float64), self.type.shape, axis=self.type.axis),
            items=Items(self.item, columns, axes, self._held),
        )
        return Operation({"late": Tensor.of(bool)} if panes else {}, self._cpu, kernels, state)

    def _cpu(
        self, values: Array, times: Array, *others: Array, slots: Array, **state: Array
    ) -> tuple[Array, ...]:
        values = values.reshape(len(values), -1)
        if self.is_nullable:
            values = np.where(others[-1][:, None], values, np.float64(np.nan))
        runs, script = Runs(slots), Script()
        if self.panes:
            cells = self._walk_times(script, runs, times, state)
        else:
            cells = self._walk_runs(script, runs, times, others[0] if self.label else None, state)
        by_row = runs.restore(cells)
        at = times % self.panes.length if self.panes else np.zeros(len(times))
        items = self._sum_up(script, by_row, values, at, state)
        return (by_row < 0, items) if self.panes else (items,)

    def _held(self, slots: Array, **state: Array) -> Array:
        script, clocks, stored = Script(), state["clocks"], []
        pack = packer(TimeClock if self.panes else RunClock)
        for row, (slot, fields) in enumerate(
            zip(slots.tolist(), clocks[slots].tolist(), strict=True)
        ):
            ring = Ring(script, slot, state["filled"][slot].data if self.panes else [True])
            ring.row = row
            clock = TimeClock(*fields) if self.panes else RunClock(*fields)
            if isinstance(clock, TimeClock):
                assert self.panes
                clock.release(ring, self.panes)
            elif clock.rows:
                clock.release(ring)
                script.labels += [state["labels"][slot].tobytes()] if self.label else []
            stored.append(pack(clock))
        clocks[slots] = stored
        nothing = np.zeros(0, np.int64)
        return self._sum_up(script, nothing, np.zeros((0, self.elements)), nothing, state)

    def _walk_times(
        self, script: Script, runs: Runs, times: Array, state: dict[str, Array]
    ) -> Array:
        assert self.panes
        lined, clocks, filled = times[runs.order], state["clocks"], state["filled"]
        calm, found = walk_calm(script, self.panes, runs, lined, clocks, filled)
        cells = np.empty(len(times), np.int64)
        cells[runs.each(calm)] = found
        stored, pack = [], packer(TimeClock)
        for slot, start, end, fields in _each(runs, clocks, ~calm):
            ring, clock = Ring(script, slot, filled[slot].data), TimeClock(*fields)
            own = runs.order[start:end].tolist(), lined[start:end].tolist()
            cells[start:end] = clock.walk(ring, self.panes, *own)
            ring.leave()
            stored.append(pack(clock))
        clocks[runs.slots[~calm]] = stored
        return cells

    def _walk_runs(
        self,
        script: Script,
        runs: Runs,
        times: Array,
        labels: Array | None,
        state: dict[str, Array],
    ) -> Array:
        rows, lined, clocks = runs.order.tolist(), times[runs.order].tolist(), state["clocks"]
        befores, changes = np.zeros(0), [False] * len(rows)
        if labels is not None:
            labels = labels[runs.order]
            befores = np.roll(labels, 1, axis=0)
            befores[runs.starts] = state["labels"][runs.slots]
            state["labels"][runs.slots] = labels[runs.ends - 1]
            differs = labels.view(np.uint64) != befores.view(np.uint64)
            changes = differs.reshape(len(rows), -1).any(axis=1).tolist()
        cells, stored, pack = [], [], packer(RunClock)
        for slot, start, end, fields in _each(runs, clocks):
            clock = RunClock(*fields)
            ring = Ring(script, slot, [clock.rows > 0])
            for place in range(start, end):
                ring.row = rows[place]
                if changes[place] and clock.rows:
                    clock.release(ring)
                    script.labels.append(befores[place].tobytes())
                cells.append(clock.add(ring, lined[place]))
                if clock.rows == self.rows:
                    clock.release(ring)
            ring.leave()
            stored.append(pack(clock))
        clocks[runs.slots] = stored
        return np.array(cells)

    def _sum_up(
        self, script: Script, by_row: Array, values: Array, at: Array, state: dict[str, Array]
    ) -> Array:
        """Follows the script. `by_row` has each row's cell."""
        items, fields, stored = (
            np.zeros(len(script.windows), self.item),
            self.fields,
            state["summaries"],
        )
        if not script.cells:
            return items
        slots, entries, go_on = np.array(script.cells).T
        order = by_row.argsort(kind="stable")[np.count_nonzero(by_row < 0) :]
        values, counts = values[order], np.bincount(by_row[order], minlength=len(slots))
        ends = counts.cumsum()
        before = fields.unpack(np.where(go_on[:, None, None], stored[slots, entries], 0))
        new = summary.over_ranges(fields.each(values, at[order, None]), ends - counts, ends)
        with np.errstate(all="ignore"):
            cells = summary.joined(before, new)
        still = np.array(script.open_cells, np.int64)
        stored[slots, entries] = 0
        stored[slots[still], entries[still]] = fields.pack(summary.take(cells, still))

        had = before["rows"][:, 0].astype(np.int64) if self.shares else counts
        if script.windows:
            *heads, sizes = np.array(script.windows).T
            items["row"], items["seq"], items["start"], items["end"] = heads
            if self.label:
                labels = np.frombuffer(b"".join(script.labels), np.uint8)
                items["label"] = labels.reshape(len(items), -1)
            members, last = np.array(script.members), sizes.cumsum()
            parts = summary.take(cells, members)
            for name in parts.keys() & {"first_at", "last_at"}:  # panes are in order already
                parts[name][:] = 0
            whole = summary.over_ranges(parts, last - sizes, last)
            items["values"][:, : len(fields.names)] = fields.pack(whole)
            if self.shares:
                old = [state["kept"][s, e, :n] for s, e, n in zip(slots, entries, had, strict=True)]
                own = list(zip(old, np.split(values, ends[:-1]), strict=True))
                lengths = (had + counts)[members]
                self._find_quantiles(items, [own[cell] for cell in members], lengths, last - sizes)
        if self.shares:
            cell = by_row[order]
            place = had[cell] + np.arange(len(cell)) - (ends - counts)[cell]
            keep = np.isin(cell, still) & (place < self.capacity)
            state["kept"][slots[cell[keep]], entries[cell[keep]], place[keep]] = values[keep]
        return items

    def _find_quantiles(
        self, items: Array, members: list[tuple[Array, Array]], lengths: Array, firsts: Array
    ) -> None:
        """Window i has the members from `firsts[i]` on, each in two pieces."""
        results = items["values"][:, len(self.fields.names) :]
        results[:] = np.nan
        complete = np.maximum.reduceat(lengths, firsts) <= self.capacity
        totals, lasts = np.add.reduceat(lengths, firsts), [*firsts[1:], len(members)]
        for some in np.array_split(chosen := np.flatnonzero(complete), len(chosen) // 256 + 1):
            if not len(some):
                return
            pieces = [p for i in some for member in members[firsts[i] : lasts[i]] for p in member]
            ends = totals[some].cumsum()
            for part, ordered in sorted_ranges(np.concatenate(pieces), ends - totals[some], ends):
                results[some[part]] = np.stack([quantile(ordered, s) for s in self.shares], axis=1)


def _each(
    runs: Runs, clocks: Array, chosen: Array | slice = slice(None)
) -> "zip[tuple[int, int, int, tuple[int, ...]]]":
    slots = runs.slots[chosen]
    lists = slots, runs.starts[chosen], runs.ends[chosen], clocks[slots]
    return zip(*(array.tolist() for array in lists), strict=True)
