"""Keeps the latest values of some streams, for as long as somebody looks at them."""

import math
import time
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace

import numpy as np

from streamgpu.compiler.graph import Value
from streamgpu.compiler.plan import KEYS
from streamgpu.compiler.route import Route
from streamgpu.engine.job import Job, Source
from streamgpu.model.batch import ROLES, Batch, Column
from streamgpu.model.image_file import ImageFile
from streamgpu.model.schema import Array
from streamgpu.model.streams import Streams

MOST_STREAMS = 64

_PATIENCE = 3  # seconds after the last look
_PERIOD = 0.25  # between two large messages of a source
_FORGOTTEN = 30  # seconds of silence, after which a stream gives its place to another
_SHARE = 0.05  # of the time, at most
_SMALL, _MOST_SOURCES, _MOST_COLUMNS = 256, 4096, 32
_WIDEST, _LONGEST, _MOST_ITEMS = 640, 512, 100


@dataclass
class Picture:
    pixels: Array | ImageFile
    """Perhaps thinned out."""
    shape: tuple[int, ...]
    is_rgb: bool
    number: int = 0
    """Differs from that of the picture before it."""


@dataclass
class Table:
    items: Array
    shape: tuple[int, ...]
    """Of the picture that was written last before it, if there is one."""


@dataclass
class View:
    """Of one stream, by column."""

    seen: float = 0
    latest: dict[str, float | Picture | Table | Array] = field(default_factory=dict)


class Viewer:
    """While it is closed, it costs each message one look at `is_open`."""

    def __init__(self, streams: Streams) -> None:
        self._streams = streams
        self.is_open = False
        self.views: dict[str | int, View] = {}
        self._until = self._resting_until = 0.0
        self._sampled: dict[tuple[Route, Source], float] = {}

    def look(self) -> None:
        self._until, self.is_open = time.monotonic() + _PATIENCE, True

    def close_if_unseen(self) -> None:
        if self.is_open and time.monotonic() > self._until:
            self.is_open = False
            self.clear()

    def clear(self) -> None:
        self.views, self._sampled = {}, {}

    def wants(self, route: Route, source: Source, batch: Batch) -> bool:
        """Whether these rows should run by the plan that shows every column."""
        if (now := time.monotonic()) < self._resting_until or now > self._until:
            return False
        columns = batch.columns
        is_small = batch.rows <= _SMALL and not any(c.is_array for c in columns.values())
        if is_small and "data" not in route.reads:
            return True
        if now - self._sampled.get((route, source), 0) < _PERIOD:
            return False
        if len(self._sampled) >= _MOST_SOURCES:
            self._sampled = {}
        self._sampled[route, source] = now
        return batch.rows > 1 or self._view(columns["stream"].cells()[0], now) is not None

    def see(self, jobs: Sequence[Job], arrays: Mapping[Value, Array]) -> None:
        """The results of such a plan. One thread at a time calls it."""
        began, start = time.monotonic(), 0
        for job in jobs:
            for name, row in self._last_rows(job):
                if view := self._view(name, began):
                    _note(view, _cells(job, row, arrays, start + row), began)
            start += job.batch.rows
        now = time.monotonic()
        self._resting_until = max(self._resting_until, now - 1) + (now - began) / _SHARE

    def _view(self, name: str | int, now: float) -> View | None:
        if not (view := self.views.get(name)):
            if len(self.views) >= MOST_STREAMS:
                views = list(self.views.items())
                self.views = {key: view for key, view in views if now - view.seen < _FORGOTTEN}
            if len(self.views) < MOST_STREAMS:
                view = self.views[name] = View(now)
        return view

    def _last_rows(self, job: Job) -> Iterator[tuple[str | int, int]]:
        """Of the streams that are in view, and of as many others as may fit."""
        keys = job.prepared.plan.keys
        ids = np.asarray(job.inputs[keys] if keys else job.ids)[-(1 << 20) :]
        distinct, rows = np.unique(ids[::-1], return_index=True)
        distinct, rows = distinct[: 4 * MOST_STREAMS], job.batch.rows - 1 - rows
        names = (distinct if keys else self._streams.names(distinct).values).tolist()
        return zip(names, rows.tolist(), strict=False)


def _cells(
    job: Job, row: int, arrays: Mapping[Value, Array], place: int
) -> Iterator[tuple[str, object, bool]]:
    """A row's columns as they came and as each step wrote them, and whether each is RGB."""
    plan, meaning = job.prepared.plan, job.prepared.meaning
    given, route = {}, plan.outcome.route
    parts = {part: job.inputs[value] for value, part in plan.inputs.items()}
    for (name, part), piece in parts.items():
        if isinstance(piece, ImageFile):
            yield name, piece, False
        elif name == "data" and plan.compressed:
            yield name, piece[row], False
        elif part == "values" and name != KEYS and name not in route.derived:
            valid = parts.get((name, "valid"))
            given[name] = Column(piece, None if valid is None else np.asarray(valid))
    for name, column in (given | job.batch.columns | given).items():  # first what steps read
        if name not in (*ROLES, "gap") and column.values.dtype.kind != "M":
            yield name, column.take(slice(row, row + 1)).cells()[0], meaning.of(name)[0] == "rgb"
    for name, (binding, fate) in plan.sights.items():
        is_there = not (fate and fate in arrays and arrays[fate][place])
        if is_there and binding.values in arrays:
            found = (part and arrays[part][place : place + 1] for part in vars(binding).values())
            yield name, Column(*found).cells()[0], binding.values.type.color == "rgb"


def _note(view: View, cells: Iterator[tuple[str, object, bool]], now: float) -> None:
    latest, shape = (
        dict(view.latest),
        tuple[int, ...](),
    )  # a new one, so that a picture and its boxes agree
    for name, cell, is_rgb in cells:
        if name not in latest and len(latest) >= _MOST_COLUMNS:
            continue
        if isinstance(cell, ImageFile):
            copy = replace(cell, content=bytes(cell.content), _address=0)
            latest[name] = Picture(copy, shape := cell.shape, False, time.time_ns() // 1000)
        elif isinstance(cell, int | float) and math.isfinite(cell):
            latest[name] = float(cell)
        elif not isinstance(cell, np.ndarray):
            continue
        elif cell.dtype.names:
            latest[name] = Table(cell[:_MOST_ITEMS].copy(), shape)
        elif cell.size and cell.dtype.kind in "biufc" and _is_picture(cell):
            step, shape = -(-max(cell.shape[:2]) // _WIDEST), cell.shape
            pixels = cell[::step, ::step].copy()
            latest[name] = Picture(pixels, shape, is_rgb, time.time_ns() // 1000)
        elif cell.size and cell.dtype.kind in "biufc":
            values = (np.abs(cell) if cell.dtype.kind == "c" else cell).reshape(-1)
            starts = np.arange(0, len(values), -(-len(values) // _LONGEST))
            latest[name] = np.maximum.reduceat(values.astype(np.float64), starts)
    view.latest, view.seen = latest, now


def _is_picture(cell: Array) -> bool:
    return (
        cell.ndim in (2, 3) and min(cell.shape[:2]) > 4 and cell.shape[2:] in ((), (1,), (3,), (4,))
    )
