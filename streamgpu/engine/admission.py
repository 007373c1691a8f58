"""From a decoded message to jobs: every row gets its stream, number and time, or is rejected."""

import time
from collections import OrderedDict
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np

from streamgpu.compiler.route import Route
from streamgpu.engine.binding import Arrival, bind
from streamgpu.engine.config import Input
from streamgpu.engine.fields import BadField, to_keys, to_numbers, to_sequence, to_times
from streamgpu.engine.job import MOST_SOURCES, Job, Source
from streamgpu.engine.ledger import Ledger
from streamgpu.engine.plans import Plans
from streamgpu.engine.streams import Streams
from streamgpu.engine.values import to_message
from streamgpu.model.batch import Batch, Column
from streamgpu.model.errors import Rejected
from streamgpu.model.message import LONGEST_NAME, Message, MessageLimits
from streamgpu.model.schema import TIME, Array

_NO_GAP = Column(np.broadcast_to(False, 1))  # shared, and read-only


@dataclass(slots=True)
class Admitted:
    source: Source
    jobs: list[Job]
    error: Rejected | None = None
    """Why its first rejected row was."""


class Admission:
    """For one input, and one thread."""

    def __init__(
        self, route: Route, plans: Plans, streams: Streams, ledger: Ledger, settings: Input
    ) -> None:
        self._route, self._plans, self._streams, self._ledger = route, plans, streams, ledger
        records = settings.records
        self._key, self._time, self._unit = records.key, records.time, records.time_unit
        self._fields, self._color = records.fields, settings.color
        self._decodes_on_cpu = settings.decode == "cpu"
        self._overload = settings.drops, settings.max_age
        self._sources: OrderedDict[str, Source] = OrderedDict()

    def from_value(
        self,
        data: Any,
        stream: str | int | None,
        metadata: Mapping[str, Any],
        unnamed: str,
        limits: MessageLimits,
    ) -> Message:
        """A Python caller's array or records, not yet copied. Counts and raises `Rejected`."""
        if stream is not None and not isinstance(stream, str):
            metadata = {**metadata, self._key: stream}
        try:
            message = to_message(data, metadata, limits)
        except Rejected as error:
            self.reject(error, unnamed, [str(stream)] if stream is not None else ())
            raise
        message.source = None if stream is None else str(stream)
        return message

    def reject(self, error: Rejected, unnamed: str, names: Iterable[str] = ()) -> None:
        """A message that couldn't be decoded counts as one row. `names` may name its source."""
        source = next((name for name in names if name in self._sources), unnamed)
        self._ledger.enter(1)
        self._ledger.lose(1, "rejected", error.reason, error, source)
        if known := self._sources.get(source):
            known.has_gap = True

    def admit(self, message: Message, unnamed: str, direct: bool) -> Admitted:
        """`unnamed` is the source of a message that names none."""
        batch, rows = message.batch, message.batch.rows
        source = self._source((message.source or unnamed)[:LONGEST_NAME])
        first, source.count = source.count, source.count + rows
        admitted = Admitted(source, [])
        if not rows:
            return admitted
        self._ledger.enter(rows)
        if message.index is not None:
            first = min(message.index, 1 << 62)
            self._follow(source, message.epoch, first, rows)
        if message.image and self._decodes_on_cpu:
            message.image.is_plain = False
        color = "bgr" if message.image else self._color
        row_bytes = message.wire_bytes // rows
        arrival = Arrival(source, direct, message.records, color, message.image, row_bytes)
        self._admit(batch, np.arange(first, first + rows), arrival, admitted)
        if message.index is None and "seq" in batch.columns and self._key not in batch.columns:
            self._follow_seq(admitted)
        if message.is_joined:
            admitted.jobs = [
                p for job in admitted.jobs for p in job.split(job.prepared.most_joined)
            ]
        return admitted

    def _source(self, name: str) -> Source:
        if source := self._sources.get(name):
            self._sources.move_to_end(name)
            return source
        if len(self._sources) >= MOST_SOURCES and not next(iter(self._sources.values())).queue:
            self._sources.popitem(last=False)
        source = self._sources[name] = Source(name, *self._overload)
        return source

    def _follow(self, source: Source, epoch: int | None, first: int, rows: int) -> None:
        """Note a jump in the sender's numbers. One that restarted is never taken for old."""
        if source.expected is not None and (first != source.expected or epoch != source.epoch):
            source.has_gap = True
            if epoch == source.epoch and first > source.expected:
                self._ledger.note("missed", first - source.expected)
        source.epoch, source.expected = epoch, first + rows

    def _follow_seq(self, admitted: Admitted) -> None:
        """The same for a sender whose only numbers are its rows' `seq`."""
        for job in admitted.jobs:
            seq = job.batch.columns["seq"].values
            self._follow(admitted.source, None, int(seq[0]), int(seq[-1]) - int(seq[0]) + 1)
            if admitted.source.has_gap:
                admitted.source.has_gap = False
                job.mark_gap()
            if len(seq) > 1 and len(jumps := np.flatnonzero((steps := np.diff(seq)) != 1)):
                self._ledger.note("missed", int(np.maximum(steps[jumps] - 1, 0).sum()))
                job.mark_gap(jumps + 1)

    def _admit(self, batch: Batch, counted: Array, arrival: Arrival, admitted: Admitted) -> None:
        source = arrival.source
        try:
            complete, streams = self._with_roles(batch, counted, source)
            if any_refused := (streams.item() if batch.rows == 1 else streams.min()) < 0:
                cause = f"there are {self._streams.limit:,} streams already; raise limits.streams"
                too_many, kept = Rejected("limit", cause), np.flatnonzero(streams >= 0)
                if not len(kept):
                    raise too_many
                complete, streams = complete.take(kept), streams[kept]
            job = bind(self._plans, self._route, complete, streams, arrival)
        except Rejected as error:
            if not isinstance(error, BadField) or batch.rows == 1:
                self._lose(batch.rows, error, admitted)
                return
            # Halving finds the bad rows, and parts rows whose arrays differ in shape.
            for half in slice(batch.rows // 2), slice(batch.rows // 2, None):
                self._admit(batch.take(half), counted[half], arrival, admitted)
            return
        except Exception as error:
            self._ledger.lose(batch.rows, "failed", "admission", error, source.name)
            admitted.error = admitted.error or Rejected("admission", repr(error))
            return
        if source.has_gap:
            source.has_gap = False
            job.mark_gap()
        admitted.jobs.append(job)
        if any_refused:
            self._lose(batch.rows - complete.rows, too_many, admitted)
            job.mark_gap(np.flatnonzero(np.diff(kept, prepend=-1) > 1))
            source.has_gap = bool(kept[-1] < batch.rows - 1)

    def _lose(self, rows: int, error: Rejected, admitted: Admitted) -> None:
        self._ledger.lose(rows, "rejected", error.reason, error, admitted.source.name)
        admitted.source.has_gap = True
        admitted.error = admitted.error or Rejected(error.reason, str(error))

    def _with_roles(self, batch: Batch, counted: Array, source: Source) -> tuple[Batch, Array]:
        """The batch with `stream`, `seq`, `time` and `gap` in front, and each row's stream id."""
        given, rows = batch.columns, batch.rows
        if seq := given.get("seq"):
            counted = to_sequence(seq, counted)
        if times := given.get(self._time):
            stamped = to_times(self._time, times, self._unit, time.time_ns())
        else:
            stamped = np.array([time.time_ns()], TIME)
            stamped = stamped if rows == 1 else stamped.repeat(rows)
        gaps = _NO_GAP if rows == 1 else Column(np.zeros(rows, bool))
        if (gap := given.get("gap")) and gap.values.ndim == 1 and gap.values.dtype.kind in "bO":
            gaps = Column(np.array([cell is True for cell in gap.cells()]))
        pinned = {}
        for field, dtype in self._fields.items():
            if field in given:
                pinned[field] = to_numbers(field, given[field], dtype)
        keys, streams = self._name_streams(given.get(self._key), rows, source)
        roles = {"stream": keys, "seq": Column(counted), "time": Column(stamped), "gap": gaps}
        return Batch(rows, {**roles, **given, **pinned, **roles}), streams

    def _name_streams(self, keys: Column | None, rows: int, source: Source) -> tuple[Column, Array]:
        # A key that repeats the source's name, as clients send with each frame, says nothing new.
        if keys and not (rows == 1 and type(key := keys.values[0]) is str and key == source.name):
            keys = to_keys(self._key, keys, source.name)
            return keys, self._streams.ids(keys)
        if not source.as_stream:
            source.as_stream = Column.host([source.name]), np.array([self._streams.id(source.name)])
        if rows == 1:
            return source.as_stream
        name, id = source.as_stream
        return Column(name.values.repeat(rows)), id.repeat(rows)
