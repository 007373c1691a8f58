"""Decodes waiting messages of a record each as one message for each source.

Only what is plain is joined. Anything else is left as it came, for the decoder to read or blame,
so that no record's fate depends on its neighbours.
"""

import os
from collections import defaultdict
from collections.abc import Iterator, Sequence
from contextlib import suppress
from itertools import groupby
from typing import Any

import msgpack

from streamgpu.model.batch import Batch, Column
from streamgpu.model.errors import Rejected
from streamgpu.model.message import Content, Message
from streamgpu.wire import records
from streamgpu.wire.decoder import Decoder
from streamgpu.wire.encodings import msgpack_values
from streamgpu.wire.formats import READERS, netgear
from streamgpu.wire.incoming import Incoming
from streamgpu.wire.limits import CONTAINERS, check_nesting
from streamgpu.wire.parts import Part


class RecordJoiner:
    def __init__(self, decoder: Decoder) -> None:
        self._decoder, self._limits = decoder, decoder.limits
        formats = ("msgpack", "json") if decoder.hints.dtype is None else ()
        self._formats = [name for name in formats if decoder.format in ("auto", name)]

    def suits(self, parts: Sequence[Part]) -> bool:
        return self._decoder.hints.layout != "columns" and self._format_of(parts) is not None

    def join(self, parts: list[bytes], width: int) -> Iterator[Content]:
        """For messages of `width` parts each, of which the first suits."""
        format, bodies = self._format_of(parts[:width]), parts[width - 1 :: width]
        topics = parts[::2] if width == 2 else None
        if width == 1 and records.TOPIC_AND_SPACE.match(parts[0]) and parts[0][0] not in b"{[":
            topics, _, bodies = map(list, zip(*[p.partition(b" ") for p in parts], strict=True))
        is_one_source = topics is None or len(set(topics)) == 1
        if format == "msgpack" and is_one_source and 1 < len(bodies) <= self._limits.rows:
            batch = _unpack_alike(bodies)
            if batch and (whole := self._to_message(batch, _Sent(parts, width))):
                yield whole
                return
        values = _load_each(format, bodies)
        if set(map(type, values)) == {dict}:
            runs = [(True, len(values))]
        else:
            runs = [(kind is dict, len(list(run))) for kind, run in groupby(map(type, values))]
        start = 0
        for are_maps, count in runs:
            run = slice(start, start + count)
            sent = _Sent(parts[start * width : run.stop * width], width)
            if not are_maps:
                yield from sent.apart()
            elif topics is None or is_one_source:
                yield from self._of_one_source(values[run], sent)
            else:
                for places in _places_by_topic(topics[run]):
                    own = [values[start + place] for place in places]
                    yield from self._of_one_source(own, sent.take(places))
            start += count

    def _format_of(self, parts: Sequence[Part]) -> str | None:
        incoming = Incoming(parts, self._limits, self._decoder.order)
        if incoming.header:
            return None
        return next((name for name in self._formats if READERS[name].recognises(incoming)), None)

    def _of_one_source(self, maps: list[dict[Any, Any]], sent: "_Sent") -> Iterator[Content]:
        """Records go together only if they have the same fields, or they would gain nulls."""
        if len(maps) == 1:
            yield from sent.apart()
        elif len(maps) <= self._limits.rows and (batch := Batch.from_alike(maps)):
            yield from [whole] if (whole := self._to_message(batch, sent)) else sent.apart()
        else:
            start, most = 0, self._limits.rows
            for _, alike in groupby(maps, dict.keys):
                end = start + len(list(alike))
                for first in range(start, end, most):
                    places = range(first, min(first + most, end))
                    yield from self._of_one_source(maps[first : places.stop], sent.take(places))
                start = end

    def _to_message(self, batch: Batch, sent: "_Sent") -> Message | None:
        """None if any of them alone would be more than a plain record."""
        size, limits = sum(map(len, sent.parts)), self._limits
        if size > limits.message_size and max(map(len, sent.parts)) * 2 > limits.message_size:
            return None
        try:
            first = self._decoder.decode(sent.parts[: sent.width])
            for name, column in batch.columns.items():
                # Perhaps a msgpack-numpy array, or the end of a NetGear stream.
                if type(name) is not str or name in ("nd", netgear.END_KEY):
                    return None
                if not CONTAINERS.isdisjoint(column.kinds()):
                    has_arrays = msgpack_values.may_hold_arrays(b"".join(sent.parts))
                    if has_arrays or name in self._decoder.hints.roles:
                        return None
                    check_nesting(column.values.tolist(), limits)
        except Rejected:
            return None
        return (
            Message(batch, first.source, records=True, wire_bytes=size) if first.records else None
        )


class _Sent:
    """Messages as they came."""

    def __init__(self, parts: list[bytes], width: int) -> None:
        self.parts, self.width = parts, width

    def take(self, places: Sequence[int]) -> "_Sent":
        parts, width = self.parts, self.width
        return _Sent([parts[at * width + i] for at in places for i in range(width)], width)

    def apart(self) -> Iterator[Content]:
        for start in range(0, len(self.parts), self.width):
            yield [memoryview(part) for part in self.parts[start : start + self.width]]


def _places_by_topic(topics: list[bytes]) -> list[list[int]]:
    places = defaultdict(list)
    for place, topic in enumerate(topics):
        places[topic].append(place)
    return list(places.values())


def _unpack_alike(bodies: list[bytes]) -> Batch | None:
    """Columns from msgpack maps with the same keys in the same order, without making the maps.

    As the last byte of a uint64, a short map's own first byte reads as a number. So the bodies
    together are one flat list: that number, a key, its value, the next key, and so on. The
    number's other bytes are random, or a body that runs over could make up for one cut short.
    """
    rows, opening = len(bodies), bodies[0][0]
    if not 0x81 <= opening <= 0x8F:
        return None
    stride, mark = 1 + 2 * (opening - 0x80), b"\xcf" + os.urandom(7)
    try:
        flat = msgpack.unpackb(mark.join([b"\xdd" + (rows * stride).to_bytes(4), *bodies]))
        columns = {flat[at]: Column.host(flat[at + 1 :: stride]) for at in range(1, stride, 2)}
    except (ValueError, TypeError, OverflowError):
        return None
    are_alike = all(flat[at::stride].count(flat[at]) == rows for at in (0, *range(1, stride, 2)))
    return Batch(rows, columns) if are_alike else None


def _load_each(format: str | None, bodies: list[bytes]) -> list[Any]:
    """Strictly, which is quickest. None stands for a body that needs more, or is damaged."""
    import orjson

    load = orjson.loads if format == "json" else msgpack.unpackb
    values: list[Any] = []
    rest = iter(bodies)
    while len(values) < len(bodies):
        with suppress(ValueError, TypeError, OverflowError):
            values.extend(map(load, rest))
            break
        values.append(None)
    return values
