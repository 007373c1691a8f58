"""Picks out the columns that a route's steps read, and finds the plan for their types."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from streamgpu.compiler.constants import Dense, Stack
from streamgpu.compiler.parts import COORDINATES
from streamgpu.compiler.plan import KEYS
from streamgpu.compiler.route import Route
from streamgpu.engine.admitting.absences import Absences
from streamgpu.engine.admitting.fields import BadField, to_numbers
from streamgpu.engine.admitting.nulls import NullTypes, all_null
from streamgpu.engine.admitting.plans import BGR, Meaning, Need, Plans
from streamgpu.engine.config.stream_values import StreamValues
from streamgpu.engine.job import Job, Source
from streamgpu.engine.watching.viewer import Viewer
from streamgpu.model.batch import Batch, Column, is_blank
from streamgpu.model.errors import Rejected, suggest
from streamgpu.model.image_file import ImageFile, Piece
from streamgpu.model.schema import Array, Axis

CALLER = "caller"
"""The name of the output that is the Python program itself."""
ANY_ARRAY = ""
"""In `axes`, stands for the columns that it doesn't name."""

_Read = dict[str, tuple[Column, Axis | None]]
_Picks = dict[str, tuple[Column, Stack]]

_NEVER_NULL = frozenset({"seq", "time", KEYS})
_JOB_BYTES = 2048
_CELL_BYTES = 64
_USABLE = frozenset(map(np.dtype, "BbHhIiLlQqfdFD"))


@dataclass(slots=True)
class Arrival:
    """What the jobs made from one message have in common."""

    source: Source
    direct: bool
    records: bool = False
    meaning: Meaning = BGR
    image: ImageFile | None = None
    """The column `data`, if it came compressed."""
    wire_bytes_per_row: int = 0
    axes: Mapping[str, Axis | None] = field(default_factory=dict)
    time: int = 0
    """For rows without their own, in UTC nanoseconds."""
    are_files_apart: bool = False
    """Each came as a message of its own, and so is a dead letter of its own."""

    def files(self, batch: Batch) -> list[ImageFile]:
        """Each row's, if they came compressed."""
        if not self.image:
            return []
        return joined.values.tolist() if (joined := batch.columns.get("data")) else [self.image]

    @property
    def skip(self) -> str | None:
        """The output that these rows aren't for."""
        return None if self.direct else CALLER


class Binder:
    """Any thread may call it."""

    def __init__(
        self, plans: Plans, values: StreamValues | None, nulls: NullTypes, viewer: Viewer
    ) -> None:
        self._values = values if values and (values.names or values.stacks) else None
        self._plans, self._nulls, self._viewer = plans, nulls, viewer
        self.absences = Absences(nulls)
        plans.keep_stacks({s for each in values.stacks.values() for s in each} if values else ())

    def check(self, route: Route, batch: Batch, ids: Array, arrival: Arrival) -> None:
        """Raises what `bind` would."""
        batch, picks = self._with_values(route, batch, arrival)
        read = self._read(route, batch, picks, ids, arrival)
        self._plans.get(self._need(route, read, picks, arrival))

    def bind(self, route: Route, batch: Batch, ids: Array | None, arrival: Arrival) -> Job:
        """Without `ids`, the streams are integers. Raises `Rejected` if the steps can't go on."""
        (batch, picks), image = self._with_values(route, batch, arrival), arrival.image
        read = self._read(route, batch, picks, ids, arrival)
        prepared = self._plans.get(need := self._need(route, read, picks, arrival))
        for name, (column, axis) in read.items() if arrival.records else ():
            if name not in _NEVER_NULL and name not in picks:
                self._nulls.note((route.after, name), column, axis, batch, ids)
        if self._viewer.is_open and self._viewer.wants(route, arrival.source, batch):
            prepared = self._plans.watched(need) or prepared

        files = arrival.files(batch)
        typed_bytes = sum([file.nbytes for file in files]) if image else 0
        inputs: dict[Any, Piece] = {}
        for value, (name, part) in prepared.plan.inputs.items():
            if image and name == "data":
                inputs[value] = files[0] if len(files) == 1 else batch.columns[name].values
            else:
                inputs[value] = piece = getattr(read[name][0], part)
                if piece.dtype.names and not _is_as_sent(piece, batch.columns.get(name)):
                    typed_bytes += piece.nbytes
        passing, cells, has_array = {}, 0, bool(image)
        for name, column in batch.columns.items():
            if image and name == "data":
                continue
            values = column.values
            typed_bytes += values.nbytes
            if values.ndim == 1:
                cells += values.dtype.hasobject
            elif column.length is None:
                has_array = True
                if name not in prepared.passed:
                    continue
            passing[name] = column
        # What isn't typed was parsed into objects, which take about twice the room of their text.
        wire_bytes = arrival.wire_bytes_per_row * batch.rows
        host_bytes = 2 * max(wire_bytes - typed_bytes, 0) + _CELL_BYTES * cells * batch.rows
        if not route.keeps_rows(arrival.skip):
            kept = "seq", "time", "gap", *["stream"] * route.reads_gap
            passing = {name: passing[name] for name in kept if name in passing}
            typed_bytes = max(wire_bytes, sum(piece.nbytes for piece in inputs.values()))
        # What is pinned is its sender's.
        lent = [read[name][0].values for name, *_, is_pinned in need.layout if is_pinned]
        pinned = {values.ctypes.data: values.nbytes for values in lent}
        nbytes = _JOB_BYTES + host_bytes + max(typed_bytes - sum(pinned.values()), 0)
        return Job(
            arrival.source, prepared, Batch(batch.rows, passing), inputs, ids,
            nbytes, host_bytes, has_array and not arrival.records, arrival.direct, arrival.axes,
        )  # fmt: skip

    def _with_values(self, route: Route, batch: Batch, arrival: Arrival) -> tuple[Batch, _Picks]:
        if not self._values:
            return batch, {}
        names = self._values.names
        if not route.keeps_rows(arrival.skip):
            names &= {route.derived[n].column if n in route.derived else n for n in route.reads}
        batch, picks = _filled(batch, self._values, names), {}
        for name in self._values.stacks:
            is_read, is_sent = name in route.reads, name in route.named
            if not (is_read or is_sent) or _has_own(batch, name, arrival):
                continue
            batch.columns.pop(name, None)
            index, stack = self._values.pick(name, batch.columns["stream"])
            if is_read:
                picks[name] = index, stack
            if is_sent and isinstance(stack, Dense):
                batch.columns[name] = Column(stack.arrays[index.values], index.valid)
        return batch, picks

    def _read(
        self, route: Route, batch: Batch, picks: _Picks, ids: Array | None, arrival: Arrival
    ) -> _Read:
        read: _Read = {}
        for name, is_needed in route.reads.items():
            if arrival.image and name == "data":
                continue
            if name in picks:
                read[name] = picks[name][0], None
                continue
            if name in COORDINATES and name not in batch.columns and _has_frame(batch, arrival):
                continue
            column, axis = batch.columns.get(name), None
            is_typed = column is not None and column.values.dtype in _USABLE
            if not is_typed:
                column = self._as_numbers(route, name, is_needed, batch, arrival)
            if not column:
                continue
            if route.is_sampled and (shape := column.values.shape[1:])[:1] == (0,):
                column = all_null(batch.rows, column.values.dtype, (1, *shape[1:]))  # no samples
            if axes := arrival.axes:
                axis = axes.get(name, axes.get(ANY_ARRAY) if column.values.ndim > 1 else None)
            # The nulls that an earlier step made have their type.
            if arrival.records and name not in _NEVER_NULL and not (is_typed and route.after):
                column, axis = self._nulls.fill((route.after, name), column, axis, batch, ids)
            read[name] = column, axis
        if ids is None:
            read[KEYS] = Column(batch.columns["stream"].values.astype(np.int64, copy=False)), None
        return read

    def _need(self, route: Route, read: _Read, picks: _Picks, arrival: Arrival) -> Need:
        image = arrival.image
        layout: list[Any] = (
            [("data", image.dtype, image.shape, None, False, False)] if image else []
        )
        for name, (column, axis) in read.items():
            values = column.values
            is_nullable, is_pinned = column.valid is not None, self._plans.is_pinned(values)
            layout.append((name, values.dtype, values.shape[1:], axis, is_nullable, is_pinned))
        stacks = tuple((name, stack) for name, (_, stack) in picks.items()) if picks else ()
        kind = image.kind if image else None
        return Need(route, tuple(layout), arrival.meaning, arrival.skip, kind, stacks)

    def _as_numbers(
        self, route: Route, name: str, is_needed: bool, batch: Batch, arrival: Arrival
    ) -> Column | None:
        """A column that steps can't take as it is, or one that is derived from another."""
        derive = route.derived.get(name)
        column = batch.columns.get(derive.column if derive else name)
        if column is None:
            if not is_needed:
                return None
            if not arrival.records:
                raise self._missing(derive.column if derive else name, batch, arrival)
            self.absences.note((route.after, name), derive.column if derive else name, batch)
            column = Column.host([None] * batch.rows)
        if derive:
            return derive(column)
        if column.is_host:
            column = to_numbers(name, column)
            if column.valid is not None and not column.valid.any():
                return self._nulls.scalar((route.after, name), batch.rows)
        values = column.values.astype(column.values.dtype.newbyteorder("="), copy=False)
        if values.dtype.kind == "M":
            values = values.view(np.int64)
        elif values.dtype.kind == "b":
            values = values.view(np.uint8) != 0  # the wire may hold any byte
        elif values.dtype.char == "e":
            values = values.astype(np.float32)
        if not values.dtype.names or values.ndim < 2:
            return Column(values, column.valid)
        length = column.length
        if length is None:
            length = np.full(batch.rows, values.shape[1], np.int32)
        return Column(_padded(values), column.valid, length)

    def _missing(self, name: str, batch: Batch, arrival: Arrival) -> Rejected:
        files, detector = self._values.stacks if self._values else (), arrival.source.detector
        of_start = detector.values if detector else ()
        known = {*batch.columns, *files, *(of_start or ()), *["data"] * bool(arrival.image)}
        hint = "its series' start didn't come here" if of_start is None else suggest(name, known)
        return Rejected("column", f"the message has no column {name!r}; {hint}")


def _padded(tables: Array) -> Array:
    """To a power of two of items, as each capacity has a plan, and the number is seldom steady."""
    rows, room, *item = tables.shape
    if room.bit_count() < 2:
        return tables
    padded = np.zeros((rows, 1 << room.bit_length(), *item), tables.dtype)
    padded[:, :room] = tables
    return padded


def _is_as_sent(values: Array, sent: Column | None) -> bool:
    return sent is not None and np.may_share_memory(values, sent.values)


def _has_frame(batch: Batch, arrival: Arrival) -> bool:
    """Whether `x` and `y` may be coordinates, rather than fields that its records lack."""
    return bool(arrival.image) or any(
        column.is_array and (name == "data" or column.values.ndim > 2)
        for name, column in batch.columns.items()
    )


def _has_own(batch: Batch, name: str, arrival: Arrival) -> bool:
    """Raises `BadField` if only some rows have."""
    if (own := batch.columns.get(name)) is None:
        return name == "data" and bool(arrival.image)
    if not own.has_blanks():
        return True
    if not all(map(is_blank, own.cells())):
        raise BadField(name, "in all rows or in none", None)
    return False


def _filled(batch: Batch, values: StreamValues, names: frozenset[str]) -> Batch:
    """The config's values for each row's stream, where the row has none of its own."""
    columns = dict(batch.columns)
    for name in sorted(names):
        if (own := columns.get(name)) is None:
            columns[name] = values.column(name, columns["stream"])
        elif own.has_blanks():
            pairs = zip(own.cells(), values.column(name, columns["stream"]).cells(), strict=True)
            columns[name] = Column.host([listed if is_blank(c) else c for c, listed in pairs])
    return Batch(batch.rows, columns, batch.lent)
