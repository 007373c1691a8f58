"""The results that wait for one output, and what happens when they are too many."""

import math
import threading
import time
from collections import deque
from collections.abc import Callable
from dataclasses import dataclass
from typing import NamedTuple

from streamgpu.engine.job import FRAME_AGE, MOST_SOURCES, Job
from streamgpu.engine.watching.ledger import Ledger
from streamgpu.model.batch import Batch

_MOST_WHEN_BLOCKING = 64 << 20  # more would only add latency
_LONG_WAIT = 0.25
_ITEM_BYTES = 2048


class Style(NamedTuple):
    """How rows are written. Those that wait keep the one that they were made for."""

    format: str = "native"
    topic: bool = False


Shortcut = Callable[[str, Batch, int, Style], int]
"""Sends as many of a source's rows, with their index, as takes no waiting, and counts them."""


@dataclass(slots=True)
class Item:
    source: str
    batch: Batch
    nbytes: int
    queued: float
    max_age: float | None
    style: Style
    index: int = 0
    """How many rows of its source came before it, dropped ones included."""


@dataclass(slots=True)
class _Lane:
    items: deque[Item]
    nbytes: int = 0


class Outbox:
    """Putting never waits, so a stalled peer holds no slot. The scheduler minds `is_full`."""

    def __init__(
        self,
        ledger: Ledger,
        budget: int,
        *,
        drops: bool = False,
        max_age: float | None = None,
        patient: bool = False,
        on_room: Callable[[], None] = lambda: None,
        clock: Callable[[], float] = time.monotonic,
    ) -> None:
        """A `patient` one minds only memory, and never how long results wait."""
        self.ledger, self._patient, self.style = ledger, patient, Style()
        self._on_room, self._clock = on_room, clock
        self._lock = threading.Lock()
        self._changed = threading.Condition(self._lock)
        # Without drops there is one lane, and so one order. With them, sources take turns.
        self._lanes: dict[str, _Lane] = {}
        self._counts: dict[str, int] = {}
        self._gaps: set[str] = set()  # sources whose next rows follow a loss
        self._shortcut: Shortcut | None = None
        self.nbytes = 0
        self._in_hand = math.inf  # when the item that was taken last had been queued
        self.is_full = self.is_closed = False
        self.configure(budget, drops, max_age)

    def configure(self, budget: int, drops: bool, max_age: float | None) -> None:
        with self._lock:
            self._drops, self._max_age = drops, max_age
            self._budget = budget if drops or self._patient else min(budget, _MOST_WHEN_BLOCKING)
            items = [item for lane in self._lanes.values() for item in lane.items]
            self._lanes, self.nbytes = {}, 0
            for item in sorted(items, key=lambda item: item.queued):
                self._append(item)
            self._judge(self._clock())

    def owes(self, before: float) -> bool:
        """Whether anything that was put before this time is yet to be delivered for certain."""
        with self._lock:
            oldest = (lane.items[0].queued for lane in self._lanes.values())
            return not self._drops and min(self._in_hand, *oldest, math.inf) <= before

    def put(self, job: Job, batch: Batch) -> None:
        source = job.source.name
        with self._lock:
            if self.is_closed:
                self.ledger.settle(batch.rows, "dropped", "shutdown")
                return
            index = self._counts.pop(source, 0)
            self._counts[source] = index + batch.rows
            if len(self._counts) > MOST_SOURCES:
                del self._counts[forgotten := next(iter(self._counts))]
                self._gaps.discard(forgotten)
            if source in self._gaps:
                self._gaps.remove(source)
                batch.mark_gap()
            shortcut = None if self._lanes else self._shortcut
            sent = shortcut(source, batch, index, self.style) if shortcut else 0
            if sent < batch.rows:
                self._queue(job, batch.after(sent).keep(), index + sent)

    def take(
        self, timeout: float | None, shortcut: Shortcut | None = None, *, holding: bool = False
    ) -> Item | None:
        """The next item; None after the timeout, or at once if it is closed and empty.

        While the caller waits here its socket is free, so those who put may use `shortcut` to it.
        That saves a copy and a change of thread. `holding` says that what it took before is not
        yet delivered.
        """
        with self._lock:
            self._in_hand = self._in_hand if holding else math.inf
            if not self._lanes and not self.is_closed and timeout != 0:
                self._shortcut = shortcut
                self._changed.wait(timeout)
                self._shortcut = None
            if not self._lanes:
                return None
            key, now, was_full = next(iter(self._lanes)), self._clock(), self.is_full
            if self._drops:
                self._shed(key, now)
            item = self._pop(key)
            self._in_hand = min(self._in_hand, item.queued)
            if key in self._lanes:
                self._lanes[key] = self._lanes.pop(key)
            self._judge(now)
        if was_full and not self.is_full:
            self._on_room()
        return item

    def close(self) -> None:
        """Take no more. What is there can still be taken."""
        with self._lock:
            self.is_closed = True
            self._changed.notify_all()

    def _queue(self, job: Job, batch: Batch, index: int) -> None:
        nbytes = _ITEM_BYTES + job.host_bytes + sum(c.values.nbytes for c in batch.columns.values())
        if job.is_frame:  # which may have been made into files
            cells = (
                cell for c in batch.columns.values() if c.is_host for cell in c.values.tolist()
            )
            nbytes += sum(len(cell) for cell in cells if type(cell) is bytes)
        max_age = self._max_age or (FRAME_AGE if job.is_frame and not self._patient else None)
        source, now = job.source.name, self._clock()
        self._append(Item(source, batch, nbytes, now, max_age, self.style, index))
        if self._drops:
            self._shed(source, now)
        self._judge(now)
        self._changed.notify()

    def _append(self, item: Item) -> None:
        key = item.source if self._drops else ""
        lane = self._lanes.get(key) or self._lanes.setdefault(key, _Lane(deque()))
        lane.items.append(item)
        lane.nbytes += item.nbytes
        self.nbytes += item.nbytes

    def _judge(self, now: float) -> None:
        items = self._lanes[""].items if "" in self._lanes else deque()
        is_slow = len(items) >= 16 and not self._patient and now - items[0].queued > _LONG_WAIT
        self.is_full = not self._drops and (self.nbytes >= self._budget or is_slow)

    def _shed(self, key: str, now: float) -> None:
        """Drop this lane's old items, and the largest lane's while there is no room."""
        items = self._lanes[key].items
        while len(items) > 1 and items[0].max_age and now - items[0].queued > items[0].max_age:
            self._drop(key, "max_age")
        while self.nbytes > self._budget:
            others = [k for k, lane in self._lanes.items() if k != key or len(lane.items) > 1]
            if not others:
                break
            self._drop(max(others, key=lambda k: self._lanes[k].nbytes), "memory")

    def _drop(self, key: str, reason: str) -> None:
        item = self._pop(key)
        self.ledger.lose(item.batch.rows, "dropped", reason, "the output is too slow", item.source)
        if key in self._lanes:
            self._lanes[key].items[0].batch.mark_gap()
        else:
            self._gaps.add(key)

    def _pop(self, key: str) -> Item:
        lane = self._lanes[key]
        item = lane.items.popleft()
        lane.nbytes -= item.nbytes
        self.nbytes -= item.nbytes
        if not lane.items:
            del self._lanes[key]
        return item
