"""What the record formats share: where the body is, and how its maps become rows."""

import re
from collections.abc import Callable, Iterator, Mapping
from itertools import chain
from typing import Any

import numpy as np

from streamgpu.model.batch import Batch, Column, Row
from streamgpu.model.errors import Rejected
from streamgpu.model.message import Message, MessageLimits
from streamgpu.model.schema import Array
from streamgpu.model.values import from_columns, from_data
from streamgpu.wire.encodings import plain
from streamgpu.wire.incoming import Hints, Incoming
from streamgpu.wire.limits import BYTES_PER_VALUE, check_rows, exceeded
from streamgpu.wire.parts import Part, brief, from_name, to_name

# The first byte must not be one that opens a msgpack map or list, whose bytes may hold a space.
TOPIC_AND_SPACE = re.compile(rb"[^\x00-\x20\x80-\x9f\xdc-\xdf][^\x00-\x20]{0,254} ")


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
    if type(body) is dict and holds_columns(body, incoming.hints):
        return Message(_to_columns(body, incoming), source, records=True)
    records = body if type(body) is list else [body]
    limits = incoming.limits
    check_rows(len(records), limits)
    for position, record in enumerate(records):
        if type(record) is not dict:
            cause = f"a record must be a map, but item {position} is {type(record).__name__}"
            raise Rejected("undecodable", cause)
    names = set(chain.from_iterable(records))
    # Records that share no fields would grow by the square of their number as they become columns.
    _check_cells(len(records), len(names), BYTES_PER_VALUE, incoming)
    if not all(type(name) is str and name.isascii() for name in names):
        records = [{to_name(key): value for key, value in record.items()} for record in records]
    return Message(Batch.from_records(records), source, records=True)


def from_structured(array: Array, source: str | None, limits: MessageLimits) -> Message:
    """A record for each item."""
    check_rows(array.size, limits)
    try:
        message = from_data(array)
    except (TypeError, ValueError) as error:
        raise Rejected("dtype", str(error)) from None
    message.source = source
    return message


def add_constants(batch: Batch, values: Mapping[str, Any], incoming: Incoming) -> None:
    """A column for each value that is every row's, unless the rows have one of their own."""
    _check_cells(batch.rows, len(values), np.dtype(object).itemsize, incoming)
    for name, value in values.items():
        batch.columns.setdefault(name, Column.constant(value, batch.rows))


def _check_cells(rows: int, fields: int, cell_bytes: int, incoming: Incoming) -> None:
    cells, limits = rows * fields, incoming.limits
    if cells > len(incoming.parts[-1]) and cells * cell_bytes > limits.message_size:
        what = f"{rows} records have {fields} different fields between them"
        raise exceeded(limits, "message_size", what)


def holds_columns(body: dict[Any, Any], hints: Hints) -> bool:
    """One record's key or time can't be a list, so no record is ever taken for columns."""
    if hints.layout != "auto":
        return hints.layout == "columns"
    return any(_is_column(body.get(role)) for role in hints.roles)


def _is_column(value: Any) -> bool:
    return type(value) is list or (type(value) is np.ndarray and value.ndim > 0)


def _to_columns(body: dict[Any, Any], incoming: Incoming) -> Batch:
    named = {to_name(name): value for name, value in body.items()}
    lists = {name: value for name, value in named.items() if _is_column(value)}
    if not lists:
        return Batch.from_records([named])
    if len(set(lengths := list(map(len, lists.values())))) > 1:
        found = brief(dict(zip(lists, lengths, strict=True)))
        raise Rejected("mismatch", f"a map's columns must be of equal length, got {found}")
    check_rows(lengths[0], incoming.limits)
    try:
        batch = from_columns(lists).batch
    except (TypeError, ValueError) as error:
        raise Rejected("dtype", str(error)) from None
    add_constants(batch, {name: named[name] for name in named if name not in lists}, incoming)
    batch.columns = {name: batch.columns[name] for name in named}
    return batch


def each_row(
    message: Message, dump_each: Callable[[list[Row]], list[bytes]], *, topic: bool, seconds: bool
) -> Iterator[tuple[int, list[Part]]]:
    for rows in plain.in_pieces(message.batch, seconds=seconds):
        for row, body in zip(rows, dump_each(rows), strict=True):
            yield 1, [from_name(row.get("stream", "")), body] if topic else [body]
