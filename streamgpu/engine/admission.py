"""From a decoded message to jobs: every row gets its stream, number and time, or is rejected."""

import threading
import time
from collections import OrderedDict
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from streamgpu.compiler.route import Route
from streamgpu.engine.binding import Arrival, Binder
from streamgpu.engine.config import Input
from streamgpu.engine.fields import BadField, to_keys, to_numbers, to_sequence, to_times
from streamgpu.engine.job import MOST_SOURCES, Job, Source
from streamgpu.engine.ledger import Ledger
from streamgpu.engine.streams import Streams
from streamgpu.engine.values import to_message
from streamgpu.model.batch import Batch, Column
from streamgpu.model.errors import Rejected
from streamgpu.model.message import Message, MessageLimits
from streamgpu.model.schema import TIME, Array

_CELL_BYTES = 64
_LONGEST_NAME = 1024


@dataclass(slots=True)
class Loaded:
    """A message whose arrays have been copied to where the back end wants them."""

    message: Message
    held: dict[str, Array]
    wire_bytes: int = 0
    borrowed: bool = False


@dataclass(slots=True)
class Admitted:
    source: Source
    jobs: list[Job] = field(default_factory=list)
    error: Rejected | None = None
    """Why its first rejected row was."""


class Admission:
    """For one input."""

    def __init__(
        self, route: Route, binder: Binder, streams: Streams, ledger: Ledger, settings: Input
    ) -> None:
        self._route, self._binder, self._streams, self._ledger = route, binder, streams, ledger
        self._records, self._color = settings.records, settings.color
        self._overload = settings.drops, settings.max_age
        self._sources: OrderedDict[str, Source] = OrderedDict()
        self._lock = threading.Lock()

    def load(self, message: Message, wire_bytes: int = 0, *, borrowed: bool = False) -> Loaded:
        """The work per byte, which needs no order."""
        held = {
            name: self._binder.hold(column.values, copy=borrowed)
            for name, column in message.batch.columns.items()
            if column.is_array and name in self._route.reads and name not in self._records.fields
        }
        return Loaded(message, held, wire_bytes, borrowed)

    def load_value(
        self,
        data: Any,
        stream: str | int | None,
        metadata: Mapping[str, Any],
        unnamed: str,
        limits: MessageLimits,
    ) -> Loaded:
        """The same for a Python caller's array or records. Counts and raises `Rejected`."""
        if stream is not None and not isinstance(stream, str):
            metadata = {**metadata, self._records.key: stream}
        try:
            message = to_message(data, metadata, limits)
        except Rejected as error:
            self.reject(error, unnamed)
            raise
        message.source = None if stream is None else str(stream)
        return self.load(message, borrowed=True)

    def reject(self, error: Rejected, source: str) -> None:
        """A message that couldn't be decoded counts as one row."""
        self._ledger.enter(1)
        self._ledger.lose(1, "rejected", error.reason, error, source)
        if known := self._sources.get(source):
            known.has_gap = True

    def admit(self, loaded: Loaded, unnamed: str, *, direct: bool) -> Admitted:
        """`unnamed` is the source of a message that names none."""
        message, batch = loaded.message, loaded.message.batch
        with self._lock:
            source = self._source((message.source or unnamed)[:_LONGEST_NAME])
            first, source.count = source.count, source.count + batch.rows
        admitted = Admitted(source)
        if not batch.rows:
            return admitted
        self._ledger.enter(batch.rows)
        if message.index is not None:
            first = min(message.index, 1 << 62)
            self._follow(source, message.epoch, first, batch.rows)

        host_bytes = loaded.wire_bytes
        for column in batch.columns.values():
            host_bytes += _CELL_BYTES * batch.rows if column.is_host else -column.values.nbytes
        per_row = 0 if message.compressed else 2 * max(host_bytes, 0) // batch.rows
        color = "bgr" if message.compressed else self._color
        arrival = Arrival(
            source, direct, message.records, color, loaded.borrowed, per_row, loaded.held
        )
        self._admit(batch, np.arange(first, first + batch.rows), arrival, admitted)
        if (
            message.index is None
            and "seq" in batch.columns
            and self._records.key not in batch.columns
        ):
            self._follow_seq(admitted)
        return admitted

    def _source(self, name: str) -> Source:
        if source := self._sources.get(name):
            self._sources.move_to_end(name)
            return source
        if len(self._sources) >= MOST_SOURCES and not next(iter(self._sources.values())).queue:
            self._sources.popitem(last=False)
        source = self._sources[name] = Source(name, *self._overload)
        return source

    def _follow(self, source: Source, epoch: int | None, first: int, rows: int) -> bool:
        """Note a jump in the sender's numbers. One that restarted is never taken for old."""
        jumped = source.expected is not None and (epoch, first) != (source.epoch, source.expected)
        if jumped and epoch == source.epoch and first > (source.expected or 0):
            self._ledger.note("missed", first - (source.expected or 0))
        source.epoch, source.expected = epoch, first + rows
        source.has_gap |= jumped
        return jumped

    def _follow_seq(self, admitted: Admitted) -> None:
        """The same for a sender whose only numbers are its rows' `seq`."""
        for job in admitted.jobs:
            seq = job.batch.columns["seq"].values
            self._follow(admitted.source, None, int(seq[0]), int(seq[-1]) - int(seq[0]) + 1)
            if admitted.source.has_gap:
                admitted.source.has_gap = False
                job.mark_gap()

    def _admit(self, batch: Batch, counted: Array, arrival: Arrival, admitted: Admitted) -> None:
        source = arrival.source
        try:
            complete, streams = self._with_roles(batch, counted, arrival)
            refused = streams < 0
            if any_refused := bool(refused[0] if batch.rows == 1 else refused.any()):
                cause = f"there are {self._streams.limit:,} streams already; raise limits.streams"
                too_many = Rejected("limit", cause)
                if refused.all():
                    raise too_many
                kept, arrival.held = np.flatnonzero(~refused), {}
                complete, streams = complete.take(kept), streams[kept]
            job = self._binder.bind(self._route, complete, streams, arrival)
        except Rejected as error:
            if not isinstance(error, BadField) or batch.rows == 1:
                self._lose(batch.rows, error, admitted)
                return
            # Halving finds the bad rows, and parts rows whose arrays differ in shape.
            arrival.held = {}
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

    def _lose(self, rows: int, error: Rejected, admitted: Admitted) -> None:
        self._ledger.lose(rows, "rejected", error.reason, error, admitted.source.name)
        admitted.source.has_gap = True
        admitted.error = admitted.error or Rejected(error.reason, str(error))

    def _with_roles(self, batch: Batch, counted: Array, arrival: Arrival) -> tuple[Batch, Array]:
        """The batch with `stream`, `seq`, `time` and `gap` in front, and each row's stream id."""
        given, records, rows, name = batch.columns, self._records, batch.rows, arrival.source.name
        if seq := given.get("seq"):
            counted = to_sequence(seq, counted)
        if times := given.get(records.time):
            stamped = to_times(records.time, times, records.time_unit, time.time_ns())
        else:
            stamped = np.array([time.time_ns()], TIME).repeat(rows)
        gaps = np.zeros(rows, bool)
        if (gap := given.get("gap")) and gap.values.ndim == 1 and gap.values.dtype.kind in "bO":
            gaps[:] = [cell is True for cell in gap.cells()]
        pinned = {
            field: to_numbers(field, given[field], dtype)
            for field, dtype in records.fields.items()
            if field in given
        }
        if keys := given.get(records.key):
            keys = to_keys(records.key, keys, name)
            streams = self._streams.ids(keys)
        else:
            keys = Column(np.array([name], object).repeat(rows))
            streams = np.array([self._streams.id(name)]).repeat(rows)
        roles = {
            "stream": keys,
            "seq": Column(counted),
            "time": Column(stamped),
            "gap": Column(gaps),
        }
        return Batch(rows, {**roles, **given, **pinned, **roles}), streams
