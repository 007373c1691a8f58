"""Records from what a user names: a CSV, JSON or JSON Lines file, or a structured .npy file."""

from collections.abc import Collection, Iterable, Iterator
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import ClassVar

import numpy as np

from streamgpu.model.batch import Row
from streamgpu.model.errors import Error
from streamgpu.model.message import MessageLimits
from streamgpu.model.schema import Array
from streamgpu.model.values import from_data
from streamgpu.wire.files import csv_file, json_file
from streamgpu.wire.files.cells import Notation
from streamgpu.wire.files.text import FileError
from streamgpu.wire.incoming import NO_HINTS, Hints

_CSV, _JSON = (".csv", ".tsv", ".txt"), (".json", ".jsonl", ".ndjson")
_MOST_ROWS, _USUAL_BYTES = 1024, 1 << 20


@dataclass(frozen=True)
class Piece:
    records: list[Row] | Array
    place: str
    """Like `file.csv:2-1025`."""


@dataclass(frozen=True)
class RecordFile:
    path: Path
    notation: Notation
    hints: Hints = NO_HINTS
    names: Collection[str] = ()
    """Fields that are wanted, which a CSV file may have in another case."""
    # As a `Clip` has them: neither is known before the end.
    length: ClassVar[None] = None
    rate: ClassVar[float] = 0

    @property
    def name(self) -> str:
        return self.path.stem

    @property
    def holds_records(self) -> bool:
        suffix = self.path.suffix.lower()
        if suffix == ".npy":
            with suppress(ValueError, OSError):  # which reading it as frames will report
                return bool(np.lib.format.open_memmap(self.path, "r").dtype.names)
        return suffix in (*_CSV, *_JSON) and self.path.exists() and not self.path.is_dir()

    def read(self, most: int = _MOST_ROWS) -> Iterator[Piece]:
        most, suffix = min(most, _MOST_ROWS), self.path.suffix.lower()
        if suffix in _CSV:
            key, time = self.hints.roles
            lines = csv_file.read(
                self.path, self.notation, names=self.names, key=lambda _: key, time=time
            )
        elif suffix in _JSON:
            lines = json_file.read(self.path, self.hints, MessageLimits())
        else:
            return self._from_array(most)
        return self._in_pieces(lines, most)

    def _in_pieces(self, lines: Iterable[tuple[int, Row]], most: int) -> Iterator[Piece]:
        """Records go together only if they have the same fields, or they would gain nulls."""
        held: list[Row] = []
        first = last = room = 0
        try:
            for line, record in lines:
                if held and (len(held) == room or record.keys() != held[0].keys()):
                    yield self._piece(held, first, last)
                    held = []
                if not held:
                    first, room = line, min(most, _USUAL_BYTES // len(repr(record)) + 1)
                held.append(record)
                last = line
        except FileError:  # so that exactly the records before the bad line were served
            yield from [self._piece(held, first, last)] if held else ()
            raise
        if held:
            yield self._piece(held, first, last)

    def _piece(self, records: list[Row], first: int, last: int) -> Piece:
        return Piece(records, f"{self.path}:{first}" + (f"-{last}" if last > first else ""))

    def _from_array(self, most: int) -> Iterator[Piece]:
        array = np.atleast_1d(np.asarray(np.lib.format.open_memmap(self.path, "r")))
        rows = min(most, _USUAL_BYTES // max(array.itemsize, 1) + 1)
        for start in range(0, len(array), rows):
            records = array[start : start + rows]
            try:
                from_data(records)
            except (TypeError, ValueError) as error:
                raise Error(f"{self.path}: {error}") from None
            yield Piece(records, f"{self.path}, rows {start}-{start + len(records) - 1}")
