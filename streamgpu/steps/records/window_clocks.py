"""Decides which rows go into which window, and when it comes out. `window.cu` has the same.

Time is cut into panes, which a window is a whole number of. A stream has a ring of entries, one
for each pane that an open window has, and a spare.
"""

from dataclasses import dataclass, field, fields
from operator import attrgetter
from typing import Any, NamedTuple

import numpy as np

from streamgpu.compiler.runs import Runs
from streamgpu.model.schema import Array

_FOR_EVER = 1 << 62


class Panes(NamedTuple):
    """Durations are in nanoseconds."""

    length: int
    stride: int
    """Panes from one window's start to the next."""
    span: int
    """Panes in a window."""
    lateness: int
    jump: int
    """A time that is further than this from its stream's isn't believed at once."""
    patience: int
    """The most rows, one after another, that are dropped before their stream's clock goes back."""
    ring: int


@dataclass
class Script:
    """What the clocks make of one batch. A cell is an entry for as long as it has one pane."""

    cells: list[tuple[int, int, bool]] = field(default_factory=list)
    """Each one's slot and entry, and whether it goes on from what the entry held before."""
    open_cells: list[int] = field(default_factory=list)
    windows: list[tuple[int, int, int, int, int]] = field(default_factory=list)
    """The row that closed each, its `seq`, its start and end, and how many cells it has."""
    members: list[int] = field(default_factory=list)
    labels: list[bytes] = field(default_factory=list)


class Ring:
    """One stream's part in a script."""

    __slots__ = ("_cells", "_script", "_slot", "filled", "row")

    def __init__(self, script: Script, slot: int, filled: Any) -> None:
        self._script, self._slot, self.filled = script, slot, filled
        self._cells: dict[int, int] = {}
        self.row = 0

    def fill(self, entry: int) -> int:
        """Gives its cell."""
        if entry not in self._cells:
            self._cells[entry] = len(self._script.cells)
            self._script.cells.append((self._slot, entry, bool(self.filled[entry])))
            self.filled[entry] = True
        return self._cells[entry]

    def emit(self, seq: int, start: int, end: int, entries: list[int]) -> None:
        self._script.members += map(self.fill, entries)
        self._script.windows.append((self.row, seq, start, end, len(entries)))

    def clear(self, entry: int) -> None:
        self.filled[entry] = False
        self._cells.pop(entry, None)

    def leave(self) -> None:
        self._script.open_cells += self._cells.values()


@dataclass(slots=True)
class TimeClock:
    """A row far ahead waits in the spare entry. If the next row follows it, the clock does too; if
    not, it becomes a window by itself. Rows far behind are late, until there have been more of them
    in a row than the clock has support: then it is the clock that was wrong.
    """

    support: int
    """Rows since it started or jumped."""
    behind: int
    latest: int
    open: int
    """The first pane that takes rows."""
    next: int
    """The first pane of the next window."""
    newest: int
    """The last pane that has rows."""
    offset: int
    """From panes to entries."""
    spare: int
    """1 + the entry of the row that is waiting, or 0."""
    suspect: int
    """That row's time."""
    emitted: int

    def walk(self, ring: Ring, panes: Panes, rows: list[int], times: list[int]) -> list[int]:
        """Each row's cell, or -1 if it is late."""
        cells, low, high, cell = [], 0, 0, -1
        for row, time in zip(rows, times, strict=True):
            if low <= time < high:  # it just goes where the last one went
                self.support += 1
                if time > self.latest:
                    self.latest = time
            else:
                ring.row = row
                cell = self._step(ring, panes, time)
                low = high = time - time % panes.length
                if cell >= 0 and not self.spare:
                    high = min(low, self.open * panes.length + panes.lateness) + panes.length
            cells.append(cell)
        return cells

    def release(self, ring: Ring, panes: Panes) -> None:
        if self.spare:
            self._believe(ring, panes)
        self._close(ring, panes, _FOR_EVER)
        self.open = max(self.open, self.next)

    def _step(self, ring: Ring, panes: Panes, time: int) -> int:
        if self.spare and time > self.latest + panes.jump // 2:
            self._believe(ring, panes)
        elif self.spare:
            start = self.suspect // panes.length // panes.stride * panes.stride
            self._emit(ring, panes, start, [self.spare - 1])
            ring.clear(self.spare - 1)
            self.spare = 0
        is_far_behind = time < self.latest - panes.jump
        if is_far_behind and self.behind < min(self.support, panes.patience):
            self.behind += 1
            return -1
        if is_far_behind or not self.support:
            self._restart(ring, panes, time)
        self.behind = 0
        if time > self.latest + panes.jump:
            self.spare, self.suspect = 1 + (self.next - 1 + self.offset) % panes.ring, time
            return ring.fill(self.spare - 1)
        self.latest = max(self.latest, time)
        if (open := (time - panes.lateness) // panes.length) > self.open:
            self._close(ring, panes, open)
            self.open, self.next = open, max(self.next, _first_window(panes, open))
        pane = time // panes.length
        return self._accept(ring, panes, pane) if pane >= self.open else -1

    def _accept(self, ring: Ring, panes: Panes, pane: int) -> int:
        self.newest, self.support = max(self.newest, pane), self.support + 1
        return ring.fill((pane + self.offset) % panes.ring)

    def _believe(self, ring: Ring, panes: Panes) -> None:
        self._restart(ring, panes, self.suspect)
        pane = self.suspect // panes.length
        self.offset, self.spare = (self.spare - 1 - pane) % panes.ring, 0
        self._accept(ring, panes, pane)

    def _restart(self, ring: Ring, panes: Panes, time: int) -> None:
        if self.support:
            self._close(ring, panes, _FOR_EVER)
        self.latest, self.open = time, (time - panes.lateness) // panes.length
        self.next = _first_window(panes, self.open)
        self.newest, self.support, self.behind = self.next - 1, 0, 0

    def _close(self, ring: Ring, panes: Panes, open: int) -> None:
        while self.support and self.next + panes.span <= open and self.next <= self.newest:
            first, count = self.next + self.offset, min(panes.span, self.newest - self.next + 1)
            entries = [place % panes.ring for place in range(first, first + count)]
            if filled := [entry for entry in entries if ring.filled[entry]]:
                self._emit(ring, panes, self.next, filled)
            for entry in entries[: panes.stride]:
                ring.clear(entry)
            self.next += panes.stride

    def _emit(self, ring: Ring, panes: Panes, pane: int, entries: list[int]) -> None:
        ring.emit(self.emitted, pane * panes.length, (pane + panes.span) * panes.length, entries)
        self.emitted += 1


def walk_calm(
    script: Script, panes: Panes, runs: Runs, times: Array, clocks: Array, filled: Array
) -> tuple[Array, Array]:
    """`TimeClock.walk` for all runs at once whose rows only go into panes that are open.

    Gives which runs those are, and their rows' cells. `times` are in the order of the line.
    """
    own = clocks[runs.slots]
    least, most = (end.reduceat(times, runs.starts) for end in (np.minimum, np.maximum))
    latest = np.maximum(own["latest"], most)
    calm = (own["support"] > 0) & (own["spare"] == 0)
    calm &= (least >= latest - panes.jump) & (most <= own["latest"] + panes.jump)
    calm &= least // panes.length >= own["open"]
    calm &= (most - panes.lateness) // panes.length <= own["open"]
    own["support"] += runs.lengths
    own["latest"], own["behind"] = latest, 0
    own["newest"] = np.maximum(own["newest"], most // panes.length)
    clocks[runs.slots[calm]] = own[calm]

    entries = (times // panes.length + runs.each(own["offset"])) % panes.ring
    places = (runs.each(runs.slots.astype(np.int64)) * panes.ring + entries)[runs.each(calm)]
    places, cells = np.unique(places, return_inverse=True)
    slots, entries = np.divmod(places, panes.ring)
    script.cells += zip(
        slots.tolist(), entries.tolist(), filled[slots, entries].tolist(), strict=True
    )
    script.open_cells += range(len(places))
    filled[slots, entries] = True
    return calm, cells


def _first_window(panes: Panes, open: int) -> int:
    """The first pane of the first window that has this one."""
    return ((open - panes.span) // panes.stride + 1) * panes.stride


@dataclass(slots=True)
class RunClock:
    """For windows that are a number of rows, or a run of rows with one label."""

    rows: int
    start: int
    end: int
    emitted: int

    def add(self, ring: Ring, time: int) -> int:
        self.start, self.end, self.rows = self.start if self.rows else time, time, self.rows + 1
        return ring.fill(0)

    def release(self, ring: Ring) -> None:
        ring.emit(self.emitted, self.start, self.end, [0])
        ring.clear(0)
        self.rows, self.emitted = 0, self.emitted + 1


def layout(clock: type[TimeClock | RunClock]) -> np.dtype[np.void]:
    """As state holds it."""
    return np.dtype([(one.name, "i8") for one in fields(clock)])


def packer(clock: type[TimeClock | RunClock]) -> "attrgetter[tuple[int, ...]]":
    return attrgetter(*(one.name for one in fields(clock)))
