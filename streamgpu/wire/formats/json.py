"""Records as JSON: a map, or a list of maps."""

import re
from collections.abc import Iterator

from streamgpu.model.message import Message
from streamgpu.wire import json_values, plain, records
from streamgpu.wire.incoming import Incoming
from streamgpu.wire.parts import Part

LAYOUT = "[JSON map or list of maps], perhaps after a topic"

# This looks past the bracket, so that a topic such as "[lab]" is not taken for a body.
_OPENING = re.compile(rb'(?:\xef\xbb\xbf)?\s*(?:\{\s*"|\[\s*\{|(?:\{\s*\}|\[\s*\])\s*\Z)')


def recognises(incoming: Incoming) -> bool:
    return records.find(incoming, _OPENING) is not None


def decode(incoming: Incoming) -> Message:
    source, body = records.split(incoming, _OPENING)
    return records.to_message(json_values.load(body, incoming.limits), source, incoming)


def encode(message: Message, topic: bool) -> Iterator[tuple[int, list[Part]]]:
    return records.each_row(message, json_values.dump_each, topic=topic, seconds=True)


def encode_reply(message: Message) -> list[Part]:
    return [json_values.dump(plain.rows(message.batch, seconds=True))]


def encode_error(error: str) -> list[Part]:
    return [json_values.dump({"error": error})]
