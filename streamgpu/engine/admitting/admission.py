"""From a decoded message to jobs: every row gets its stream, number and time, or is rejected."""

import time
from collections import OrderedDict
from collections.abc import Callable, Iterable, Mapping, Sequence, Set
from concurrent.futures import Executor
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np

from streamgpu.compiler.derived import BadLabel
from streamgpu.compiler.route import Route
from streamgpu.engine.admitting.aliases import Aliases
from streamgpu.engine.admitting.binding import ANY_ARRAY, Arrival, Binder
from streamgpu.engine.admitting.bulk_times import bulk_times
from streamgpu.engine.admitting.fields import (
    BadField,
    to_keys,
    to_numbers,
    to_sequence,
    to_times,
    unstated_unit,
)
from streamgpu.engine.admitting.plans import BGR, Meaning
from streamgpu.engine.admitting.series import Detector, channel_streams
from streamgpu.engine.config.ends import Input, drops_oldest
from streamgpu.engine.job import MOST_SOURCES, UNKNOWN, Job, Source
from streamgpu.engine.receiving.values import to_message
from streamgpu.engine.watching.ledger import Ledger
from streamgpu.model.batch import Batch, Column
from streamgpu.model.errors import Rejected, or_fault
from streamgpu.model.message import LONGEST_NAME, Message, MessageLimits, Series
from streamgpu.model.schema import TIME, Array, Axis
from streamgpu.model.streams import Name, Streams
from streamgpu.wire import Part, encode
from streamgpu.wire.parts import from_name

_NO_GAP = Column(np.broadcast_to(False, 1))  # shared, and read-only
_MANY_KEYS = 1024  # from which the back end looks them up, and not the thread that receives


@dataclass(slots=True)
class Admitted:
    source: Source
    jobs: list[Job]
    error: Rejected | None = None
    """Why its first rejected row was."""
    ended: Set[Name] = frozenset()
    """The streams of a series that ended before it."""


class Admission:
    """For one input, and one thread."""

    def __init__(
        self,
        route: Route,
        binder: Binder,
        streams: Streams,
        ledger: Ledger,
        settings: Input,
        helpers: Executor,
        sources: OrderedDict[str, Source],
        on_series: Callable[[], None],
    ) -> None:
        """`sources` are the input's, the longest silent first. `on_series` hears of each start and
        end, which bring no row.
        """
        self._route, self._binder, self._streams, self._ledger = route, binder, streams, ledger
        self._rate, self._helpers = settings.rate, helpers
        records = settings.records
        self._key, self._time, self._unit = records.key, records.time, records.time_unit
        self._fields, self._meaning = records.fields, Meaning(settings.color)
        self._aliases = Aliases(records.aliases) if records.aliases else None
        self._decodes_on_cpu = settings.decode == "cpu"
        self._overload = drops_oldest(settings), settings.max_age
        self._sources, self._on_series = sources, on_series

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

    def reject(
        self, error: Rejected, unnamed: str, names: Iterable[str] = (), parts: Sequence[Part] = ()
    ) -> None:
        """A message that couldn't be decoded counts as one row. `names` may name its source."""
        source = next((name for name in names if name in self._sources), unnamed)
        self._ledger.enter(1)
        self._ledger.lose(1, "rejected", error.reason, error, source, lambda: parts)
        if known := self._sources.get(source):
            known.lose()

    def admit(self, message: Message, unnamed: str, direct: bool) -> Admitted:
        """`unnamed` is the source of a message that names none."""
        batch, rows = message.batch, message.batch.rows
        source = self._source((message.source or unnamed)[:LONGEST_NAME])
        first, source.count = source.count, source.count + rows
        source.heard = time.monotonic()
        admitted = Admitted(source, [])
        if message.series:
            admitted.ended = self._follow_series(message.series, source)
        if not rows:
            return admitted
        self._ledger.enter(rows)
        if self._aliases:
            self._aliases.add_to(batch)
        if message.index is not None:
            first = min(message.index, 1 << 62)
            if self._jumps(source, message.epoch, first, rows):
                source.lose()
        if source.count == rows and (unit := unstated_unit(self._time, batch, self._unit)):
            doubt = f"{source.name!r} sends `time` as integers, which are read as nanoseconds"
            self._ledger.warn("time_unit", f"{doubt}; if they are {unit}, set records.time_unit")
        meaning = BGR if message.image else self._meaning
        row_bytes = message.wire_bytes // rows
        arrival = Arrival(source, direct, message.records, meaning, message.image, row_bytes)
        for file in arrival.files(batch) if self._decodes_on_cpu else ():
            file.is_plain = False
        arrival.time = message.sent_at or time.time_ns()
        arrival.are_files_apart = message.is_joined and bool(message.image)
        if message.series and (error := self._join_series(batch, message.series, source)):
            self._lose(batch, arrival, error, admitted)
            return admitted
        self._admit(batch, range(first, first + rows), arrival, admitted)
        is_followed = message.index is not None or message.series
        if not is_followed and "seq" in batch.columns and self._key not in batch.columns:
            self._follow_seq(admitted)
        if message.is_joined:
            admitted.jobs = [
                p for job in admitted.jobs for p in job.split(job.prepared.most_joined)
            ]
        return admitted

    def _source(self, name: str) -> Source:
        if source := self._sources.get(name):
            self._sources.move_to_end(name)
            if not source.is_acknowledged:  # its input's settings may have changed
                source.drops, source.max_age = self._overload
            return source
        if len(self._sources) >= MOST_SOURCES and not next(iter(self._sources.values())).queue:
            self._sources.popitem(last=False)
        source = self._sources[name] = Source(name, *self._overload)
        return source

    def _follow_series(self, place: Series, source: Source) -> Set[Name]:
        """Gives the streams of a series that has ended."""
        source.detector = detector = source.detector or Detector()
        if place.event == "frame":
            if place.id == detector.series:
                return frozenset()
            missed = f"{source.name!r} is in series {place.id}, whose start didn't come here"
            self._ledger.warn("series", f"{missed}; its values are missing until the next one")
        self._on_series()
        return detector.move_to(place)

    def _join_series(self, batch: Batch, place: Series, source: Source) -> Rejected | None:
        """Gives its frames the columns that follow from their series."""
        detector = source.detector
        assert detector
        if missed := detector.mark_gaps(batch, place):
            self._ledger.note("missed", missed)
        if place.is_by_channel and self._key not in batch.columns:
            batch.columns[self._key] = channel_streams(batch, source.name)
        if error := or_fault(detector.add_values, batch, self._route.wanted):
            return error
        with suppress(BadField):
            if len(detector.streams) < self._streams.limit:
                detector.streams.update(self._named_streams(batch, source))
        return None

    def _jumps(self, source: Source, epoch: int | None, first: int, rows: int) -> bool:
        """Follows the sender's numbers. One that restarted is never taken for old."""
        expected, is_same = source.expected, epoch == source.epoch
        source.epoch, source.expected = epoch, first + rows
        if expected is not None and is_same and first > expected:
            self._ledger.note("missed", first - expected)
        return expected is not None and not (is_same and first == expected)

    def _follow_seq(self, admitted: Admitted) -> None:
        """The same for a sender whose only numbers are its rows' `seq`."""
        for job in admitted.jobs:
            seq = job.batch.columns["seq"].values
            if self._jumps(admitted.source, None, int(seq[0]), int(seq[-1]) - int(seq[0]) + 1):
                job.mark_gap()
            if len(seq) > 1 and len(jumps := np.flatnonzero((steps := np.diff(seq)) != 1)):
                self._ledger.note("missed", int(np.maximum(steps[jumps] - 1, 0).sum()))
                job.mark_gap(jumps + 1)

    def _admit(self, batch: Batch, counted: range, arrival: Arrival, admitted: Admitted) -> None:
        source, kept = arrival.source, None
        try:
            complete, ids = self._with_roles(batch, counted, arrival)
            if self._route.is_sampled and (rate := self._rate or _rate_of(batch)):
                arrival = replace(arrival, axes={ANY_ARRAY: Axis(rate)})
            if ids is not None and (ids.item() if batch.rows == 1 else ids.min()) < 0:
                # Rows that the steps reject mustn't use up `limits.streams`.
                self._binder.check(self._route, complete, ids, arrival)
                if (ids := self._streams.ids(complete.columns["stream"])).max() < 0:
                    raise self._streams.too_many()
                if ids.min() < 0:
                    kept = np.flatnonzero(ids >= 0)
                    complete, ids = complete.take(kept), ids[kept]
            job = self._binder.bind(self._route, complete, ids, arrival)
        except Rejected as error:
            may_be_some = arrival.are_files_apart or isinstance(error, BadField | BadLabel)
            if batch.rows == 1 or not may_be_some:
                self._lose(batch, arrival, error, admitted)
                return
            # Halving finds the bad rows, and parts rows whose arrays differ in shape.
            for half in slice(batch.rows // 2), slice(batch.rows // 2, None):
                self._admit(batch.take(half), counted[half], arrival, admitted)
            return
        except Exception as error:
            self._ledger.lose(batch.rows, "failed", "admission", error, source.name)
            admitted.error = admitted.error or Rejected("admission", repr(error))
            source.lose(self._streams_of(batch, source))
            return
        if lost := source.lost:
            source.lost = None
            job.follow(lost)
        admitted.jobs.append(job)
        if kept is not None:
            refused = batch.take(np.delete(np.arange(batch.rows), kept))
            self._lose(refused, arrival, self._streams.too_many(), admitted)
            if not self._route.reads_gap:  # or else no stream that exists has lost a row
                job.mark_gap(np.flatnonzero(np.diff(kept, prepend=-1) > 1))
            if kept[-1] == batch.rows - 1:
                source.lost = None

    def _lose(self, batch: Batch, arrival: Arrival, error: Rejected, admitted: Admitted) -> None:
        source, letters = admitted.source.name, [batch]
        if arrival.are_files_apart:
            letters = [batch.take(slice(row, row + 1)) for row in range(batch.rows)]
        for letter in letters:
            evidence = partial(_as_message, letter, arrival)
            self._ledger.lose(letter.rows, "rejected", error.reason, error, source, evidence)
        admitted.source.lose(self._streams_of(batch, admitted.source))
        admitted.error = admitted.error or Rejected(error.reason, str(error))

    def _streams_of(self, batch: Batch, source: Source) -> Iterable[Name | None]:
        """Of rows that are lost, as far as it matters."""
        if self._route.reads_gap:
            with suppress(BadField):
                return self._named_streams(batch, source)
        return UNKNOWN

    def _named_streams(self, batch: Batch, source: Source) -> list[Name]:
        keys = batch.columns.get(self._key)
        return to_keys(self._key, keys, source.name).cells() if keys else [source.name]

    def _with_roles(
        self, batch: Batch, counted: range, arrival: Arrival
    ) -> tuple[Batch, Array | None]:
        """The batch with `stream`, `seq`, `time` and `gap` in front, and each row's stream id,
        which is -1 if it is new.
        """
        given, rows, route = batch.columns, batch.rows, self._route
        if rows < _MANY_KEYS or "seq" in given or route.reads_seq or route.keeps_rows(arrival.skip):
            seq = np.arange(counted.start, counted.stop)
        else:
            seq = np.broadcast_to(0, rows)  # which nobody will see
        if "seq" in given:
            seq = to_sequence(given["seq"], seq)
        if not (times := given.get(self._time)):
            stamped = np.array([arrival.time], TIME)
            stamped = stamped if rows == 1 else stamped.repeat(rows)
        elif (bulk := bulk_times(self._time, times, self._unit, self._helpers)) is not None:
            stamped = bulk
        else:
            stamped = to_times(self._time, times, self._unit, arrival.time)
        gaps = _NO_GAP if rows == 1 else Column(_no_gaps(rows))
        if (gap := given.get("gap")) and gap.values.ndim == 1 and gap.values.dtype.kind in "bO":
            gaps = Column(np.array([cell is True for cell in gap.cells()]))
        pinned = {}
        for field, dtype in self._fields.items():
            if field in given:
                pinned[field] = to_numbers(field, given[field], dtype)
        if self._rate and "rate" not in given:
            pinned["rate"] = Column(np.full(rows, self._rate))
        keys, ids = self._name_streams(given.get(self._key), rows, arrival.source)
        roles = {"stream": keys, "seq": Column(seq), "time": Column(stamped), "gap": gaps}
        return Batch(rows, {**roles, **given, **pinned, **roles}), ids

    def _name_streams(
        self, keys: Column | None, rows: int, source: Source
    ) -> tuple[Column, Array | None]:
        # A key that repeats the source's name, as clients send with each frame, says nothing new.
        if keys and not (rows == 1 and type(key := keys.values[0]) is str and key == source.name):
            dtype, is_plain = keys.values.dtype, keys.valid is None and keys.values.ndim == 1
            is_bulk = rows >= _MANY_KEYS and is_plain and not self._route.reads_gap
            if is_bulk and dtype.kind in "iu" and np.can_cast(dtype, "i8"):
                return keys, None
            keys = to_keys(self._key, keys, source.name)
            return keys, self._streams.ids(keys, add=False)
        id = self._streams.id(source.name, add=False)
        if not source.as_stream or source.as_stream[1].item() != id:
            source.as_stream = Column.host([source.name]), np.array([id])
        if rows == 1:
            return source.as_stream
        name, ids = source.as_stream
        return Column(name.values.repeat(rows)), ids.repeat(rows)


def _as_message(batch: Batch, arrival: Arrival) -> Sequence[Part]:
    """One that brings these rows again."""
    if arrival.image:
        file = arrival.files(batch)[0]
        return file.message or [from_name(arrival.source.name), file.content]
    message = Message(batch, arrival.source.name, records=arrival.records)
    return next(encode("native", message, topic=True))[1]


def _no_gaps(rows: int) -> Array:
    return np.zeros(rows, bool) if rows < _MANY_KEYS else np.broadcast_to(False, rows)


def _rate_of(batch: Batch) -> float | None:
    """The samples a second that the sender states."""
    if not (given := batch.columns.get("rate")):
        return None
    rate, *others = to_numbers("rate", given, "float64").cells()
    is_valid = rate is None or (isinstance(rate, float) and 0 < rate < float("inf"))
    if not is_valid or any(type(other) is not type(rate) or other != rate for other in others):
        raise BadField("rate", "a number of samples a second, above 0", rate)
    return rate  # type: ignore[no-any-return]
