"""Where `apply` writes: JSON Lines or CSV, in a file that appears only once it is whole."""

import csv
import json
import os
import re
import sys
import tempfile
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from typing import IO, Any, TypeAlias

import numpy as np

from streamgpu.cli.terminal import printable
from streamgpu.model.batch import ROLES, Batch, Column
from streamgpu.model.errors import Error
from streamgpu.wire.encodings import json_values, plain
from streamgpu.wire.parts import to_name

Write: TypeAlias = Callable[[Batch], None]

_SEPARATORS = {".csv": ",", ".tsv": "\t"}
_LINES = (".jsonl", ".ndjson")
_FORMULA, _NUMBER = re.compile(r"\s*[=+@-]"), re.compile(r"[-+][\d.,]*([eE][-+]?\d+)?")


@contextmanager
def open_results(path: Path | None) -> Iterator[Write]:
    """Without a path, JSON Lines on standard output."""
    if path is None:
        yield partial(_write_lines, sys.stdout.buffer)
        return
    if (suffix := path.suffix.lower()) not in (*_LINES, *_SEPARATORS):
        raise Error(f"{path} must end in .jsonl, .csv or .tsv, which chooses its format")
    with _replacing(path.resolve()) as file:
        if suffix in _LINES:
            yield partial(_write_lines, file)
            return
        with tempfile.TemporaryFile("w+", dir=path.resolve().parent) as spool:
            table = _Table(spool)
            yield table.add
            table.write(file, _SEPARATORS[suffix])


@contextmanager
def _replacing(path: Path) -> Iterator[IO[bytes]]:
    if not path.parent.is_dir() or (path.exists() and not path.is_file()):
        raise Error(f"can't write {path}: it must be a file, in a folder that exists")
    partial_path = path.with_name(f".{path.name}.{os.getpid()}.partial")
    try:
        with partial_path.open("wb") as file:
            yield file
        partial_path.replace(path)
    finally:
        partial_path.unlink(missing_ok=True)


def _write_lines(file: IO[bytes], batch: Batch) -> None:
    for rows in plain.in_pieces(batch, seconds=True):
        lines = json_values.dump_each(rows)
        if file.isatty():
            lines = [printable(line.decode()).encode() for line in lines]
        file.write(b"\n".join([*lines, b""]))
    file.flush()


class _Table:
    """The last row may bring a new column, so rows wait on disk until the header is known."""

    def __init__(self, spool: IO[str]) -> None:
        self._spool, self._names = spool, dict.fromkeys(ROLES)

    def add(self, batch: Batch) -> None:
        self._names |= dict.fromkeys(batch.columns)
        texts = {name: _texts(column) for name, column in batch.columns.items()}
        self._spool.write(json.dumps([batch.rows, texts]) + "\n")

    def write(self, file: IO[bytes], separator: str) -> None:
        self._spool.seek(0)
        with open(file.fileno(), "w", encoding="utf-8", newline="", closefd=False) as text:
            writer = csv.writer(text, delimiter=separator)
            writer.writerow(map(_text, self._names))
            for rows, texts in map(json.loads, self._spool):
                columns = (texts.get(name) or [""] * rows for name in self._names)
                writer.writerows(zip(*columns, strict=True))


def _texts(column: Column) -> list[str]:
    """Times are ISO 8601, which spreadsheets and pandas read, and which keeps nanoseconds."""
    if column.values.dtype.kind == "M" and column.values.ndim == 1:
        valid = ~np.isnat(column.values) & (True if column.valid is None else column.valid)
        column = Column(np.datetime_as_string(column.values, timezone="UTC"), valid)
    rows = plain.rows(Batch(len(column.values), {"": column}), seconds=True)
    return [_text(row[""]) for row in rows]


def _text(cell: Any) -> str:
    if type(cell) is str:
        # A spreadsheet would run it.
        return "'" * bool(_FORMULA.match(cell) and not _NUMBER.fullmatch(cell)) + to_name(cell)
    text = json_values.dump(cell).decode()
    return "" if text == "null" else text
