"""What the record formats share: where the body is, and how its maps become rows."""

import re
from collections.abc import Callable, Iterator
from itertools import chain
from typing import Any

from streamgpu.model.batch import Batch, Row
from streamgpu.model.errors import Rejected
from streamgpu.model.message import Message
from streamgpu.wire import plain
from streamgpu.wire.incoming import Incoming
from streamgpu.wire.limits import check_rows, exceeded
from streamgpu.wire.parts import Part, from_name, to_name

# The first byte must not be one that opens a msgpack map or list, whose bytes may hold a space.
TOPIC_AND_SPACE = re.compile(rb"[^\x00-\x20\x80-\x9f\xdc-\xdf][^\x00-\x20]{0,254} ")
_BYTES_PER_CELL = 64


def find(incoming: Incoming, opening: re.Pattern[bytes]) -> int | None:
    """Where in the last part a body with this opening starts, if there is one."""
    parts = incoming.parts
    if len(parts) <= 2 and opening.match(parts[-1]):
        return 0
    if len(parts) == 1 and (topic := TOPIC_AND_SPACE.match(parts[0])):
        return topic.end() if opening.match(parts[0], topic.end()) else None
    return None


def split(incoming: Incoming, opening: re.Pattern[bytes]) -> tuple[str | None, Part]:
    """The topic and body of `[body]`, `[topic, body]` or `[topic body]`."""
    last = incoming.parts[-1]
    if start := find(incoming, opening):
        return to_name(last[: start - 1]), memoryview(last)[start:]
    return incoming.topic(1), last


def to_message(body: Any, source: str | None, incoming: Incoming) -> Message:
    records = body if type(body) is list else [body]
    limits = incoming.limits
    check_rows(len(records), limits)
    for position, record in enumerate(records):
        if type(record) is not dict:
            cause = f"a record must be a map, but item {position} is {type(record).__name__}"
            raise Rejected("undecodable", cause)
    names = set(chain.from_iterable(records))
    # Records that share no fields would grow by the square of their number as they become columns.
    cells = len(records) * len(names)
    if cells > len(incoming.parts[-1]) and cells * _BYTES_PER_CELL > limits.message_size:
        what = f"{len(records)} records have {len(names)} different fields between them"
        raise exceeded(limits, "message_size", what)
    if not all(type(name) is str and name.isascii() for name in names):
        records = [{to_name(key): value for key, value in record.items()} for record in records]
    return Message(Batch.from_records(records), source, records=True)


def each_row(
    message: Message, dump_each: Callable[[list[Row]], list[bytes]], *, topic: bool, seconds: bool
) -> Iterator[tuple[int, list[Part]]]:
    for rows in plain.in_pieces(message.batch, seconds=seconds):
        for row, body in zip(rows, dump_each(rows), strict=True):
            yield 1, [from_name(row.get("stream", "")), body] if topic else [body]
