"""Records as JSON: a map, a list of maps, a map on each line, or a map of columns."""

import re
from collections.abc import Iterator
from typing import Any

from streamgpu.model.errors import Rejected
from streamgpu.model.message import Message, MessageLimits
from streamgpu.wire import records
from streamgpu.wire.encodings import json_values, plain
from streamgpu.wire.incoming import Incoming
from streamgpu.wire.parts import Part

LAYOUT = "[JSON map or list of maps], perhaps after a topic"

# This looks past the bracket, so that a topic such as "[lab]" is not taken for a body.
_OPENING = re.compile(rb'(?:\xef\xbb\xbf)?\s*(?:\{\s*"|\[\s*\{|(?:\{\s*\}|\[\s*\])\s*\Z)')
_NEXT_LINE = re.compile(rb"\}[ \t\r]*\n\s*\{")  # which one JSON value can't hold


def recognises(incoming: Incoming) -> bool:
    return records.find(incoming, _OPENING) is not None


def decode(incoming: Incoming) -> Message:
    source, body = records.split(incoming, _OPENING)
    load = _load_lines if _NEXT_LINE.search(body) else json_values.load
    return records.to_message(load(body, incoming.limits), source, incoming)


def _load_lines(body: Part, limits: MessageLimits) -> list[Any]:
    values = []
    for number, line in enumerate(bytes(body).split(b"\n"), 1):
        try:
            values += [json_values.load(line, limits)] if line.strip() else []
        except Rejected as error:
            raise Rejected(error.reason, f"line {number}: {error}") from None
    return values


def encode(message: Message, topic: bool) -> Iterator[tuple[int, list[Part]]]:
    return records.each_row(message, json_values.dump_each, topic=topic, seconds=True)


def encode_reply(message: Message) -> list[Part]:
    return [json_values.dump(plain.rows(message.batch, seconds=True))]


def encode_error(error: str) -> list[Part]:
    return [json_values.dump({"error": error})]
