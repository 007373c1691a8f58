"""The maps of a JSON or JSON Lines file: one after another, or in a list."""

import json
import re
from collections.abc import Iterator
from pathlib import Path

from streamgpu.model.batch import Row
from streamgpu.model.errors import Rejected
from streamgpu.model.message import MessageLimits
from streamgpu.wire import records
from streamgpu.wire.files.text import FileError, mend, open_text
from streamgpu.wire.incoming import Hints, Incoming

_PIECE = 1 << 18
_BETWEEN = re.compile(r"(?:[\s,\ufeff]+|(?://|#|```).*\n)*")


def read(path: Path, hints: Hints, limits: MessageLimits) -> Iterator[tuple[int, Row]]:
    """Each record, with the line that its map starts on."""
    incoming = Incoming([b""], limits, "C", hints)
    for line, value, is_listed in _maps(path, limits):
        if is_listed or not records.holds_columns(value, hints):
            yield line, value
            continue
        try:
            batch = records.to_message(value, None, incoming).batch
        except Rejected as error:
            raise FileError(path, line, str(error)) from None
        yield from ((line, row) for row in batch.to_rows())


def _maps(path: Path, limits: MessageLimits) -> Iterator[tuple[int, Row, bool]]:
    decode, text, at, line = json.JSONDecoder().raw_decode, "", 0, 1
    is_listed = has_ended = has_content = False
    with open_text(path) as file:
        while True:
            start = _BETWEEN.match(text, at).end()  # type: ignore[union-attr]
            line, at = line + text.count("\n", at, start), start
            if text.startswith("]" if is_listed else "[", at):
                is_listed, has_content, at = not is_listed, True, at + 1
                continue
            try:
                value, end = decode(text, at)
            except json.JSONDecodeError as error:
                # No token spans lines. So a fault is real unless it is in the last one read.
                if has_ended and at == len(text):
                    break
                if has_ended or text.find("\n", error.pos) >= 0:
                    raise _fault(path, line, text[at : error.pos], error.msg) from None
                if len(text) - at > limits.message_size:
                    raise FileError(path, line, "this map is over limits.message_size") from None
                more = mend(file.read(max(_PIECE, len(text) - at)))
                text, at, has_ended = text[at:] + (more or "\n"), 0, not more
                continue
            except (RecursionError, ValueError) as error:
                raise FileError(path, line, f"invalid JSON: {error}") from None
            if type(value) is not dict:
                raise FileError(path, line, f"a record must be a map, got {text[at:end]:.40}")
            yield line, value, is_listed
            line, at, has_content = line + text.count("\n", at, end), end, True
    if is_listed or not has_content:
        problem = "the file ends inside its list" if is_listed else "the file is empty"
        raise FileError(path, max(line - 1, 1), problem)


def _fault(path: Path, line: int, good: str, problem: str) -> FileError:
    """A line that is cut short shows only at the next, so this names the last that had text."""
    return FileError(path, line + good.rstrip().count("\n"), f"invalid JSON: {problem}")
