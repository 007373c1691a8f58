"""The config's `streams`: values for streams, by name or pattern, which steps see as columns."""

import logging
import re
import threading
import unicodedata
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import suppress
from os import PathLike
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any, TypeAlias

import numpy as np
from pydantic import ValidationInfo, WrapValidator

from streamgpu.compiler.constants import Stack
from streamgpu.compiler.files import Constant
from streamgpu.engine.config.loading import Misplaced
from streamgpu.engine.config.sections import folder_of
from streamgpu.engine.config.stream_arrays import Arrays, as_file
from streamgpu.model.batch import ROLES, Column, Row
from streamgpu.model.key_table import KeyTable
from streamgpu.model.schema import Array
from streamgpu.transport.topics import Topics
from streamgpu.wire.files import csv_file
from streamgpu.wire.files.text import FileError

log = logging.getLogger("streamgpu")

Table: TypeAlias = dict[str, dict[str, Any]]
"""The values, by stream or pattern and then by column. A file is a `Path`, and a NumPy array a
`Constant`."""

_MANY, _MOST_CACHED, _MOST_ENTRIES = 256, 1 << 18, 1 << 21
_MOST_WARNINGS = 5
_CSV = ("", ".csv", ".tsv", ".txt")

if TYPE_CHECKING:
    _LocalPath = Path
else:
    _LocalPath = type(Path())  # as Path itself takes subclasses only from Python 3.12


class _CsvPath(_LocalPath):
    folder = Path()
    """The config's, which the files that it names are relative to."""
    keys: tuple[str, ...] = ("stream",)
    """The names that its column of streams may have. Without any of them, that is the first."""


def table_of(streams: Table | Path) -> Table:
    return _read(streams) if isinstance(streams, Path) else streams


def examples(table: Table) -> dict[str, Any]:
    """Each column's first value that isn't null."""
    pairs = (pair for values in reversed(table.values()) for pair in values.items())
    return {name: value for name, value in pairs if value is not None}


class StreamValues:
    """Threads may share it."""

    def __init__(self, streams: Table | Path) -> None:
        table = table_of(streams)
        names = dict.fromkeys(name for values in table.values() for name in values)
        self._columns: dict[str, _Places] = {}
        self._choices: dict[str, Column] = {}
        self._arrays: dict[str, Arrays] = {}
        on_unlisted = _NearMisses(table).look
        for name in names:
            by_key = {key: own[name] for key, own in table.items() if name in own}
            if name in (*ROLES, "gap"):
                key = next(iter(by_key))
                raise Misplaced(f"every row has its own {name!r}", "streams", key, name)
            self._columns[name] = _Places(list(by_key), on_unlisted)
            if any(isinstance(value, Path | Constant) for value in by_key.values()):
                self._arrays[name] = Arrays(name, by_key)
            else:
                self._choices[name] = _to_column(name, by_key)
        self.names = frozenset(self._choices)
        """Of the columns that are copied into each row."""
        self.examples = {n: value for n, value in examples(table).items() if n in self.names}
        self.stacks = {name: arrays.stacks for name, arrays in self._arrays.items()}
        """The others, which stay on the device."""

    def column(self, name: str, streams: Column) -> Column:
        """For each row's stream, which is a name or an integer key. Null where it has no value."""
        return self._choices[name].take(self._columns[name].of(streams.values))

    def pick(self, name: str, streams: Column) -> tuple[Column, Stack]:
        """The same as an index into a stack. Raises `BadField` if the rows need several."""
        return self._arrays[name].pick(self._columns[name].of(streams.values))


class _NearMisses:
    """A stream that is listed in another spelling would silently go without its limits."""

    def __init__(self, keys: Iterable[str]) -> None:
        self._listed = set(keys)
        self._spellings = {_bare(key): key for key in self._listed if "*" not in key}
        self._told: set[str] = set()

    def look(self, name: str) -> None:
        if not self._spellings or len(self._told) >= _MOST_WARNINGS:
            return
        key = self._spellings.get(_bare(name))
        if key and name not in self._listed and name not in self._told:
            self._told.add(name)
            log.warning(
                "`streams` lists %a, but the stream %a is another, and gets none of its values",
                key,
                name,
            )


def _bare(name: str) -> str:
    """Without what spreadsheets and typists change: case, padding and leading zeros."""
    return unicodedata.normalize("NFKC", name).casefold().strip().lstrip("0")


class _Places(dict[str | int, int]):
    """Which of one column's keys holds for each stream, or one past them if none does.

    As a dict it is a cache.
    """

    def __init__(self, keys: list[str], on_unlisted: Callable[[str], None]) -> None:
        self._on_unlisted = on_unlisted
        self._places = places = {key: place for place, key in enumerate(keys)}
        patterns = [key for key in reversed(keys) if "*" in key]
        patterns.sort(key=lambda key: len(key.replace("*", "")), reverse=True)
        self._patterns = [(Topics([key]), places[key]) for key in patterns]
        self._is_for_all = keys == ["*"]
        self._table, self._lock = KeyTable(), threading.Lock()  # the cache for arrays of integers

    def of(self, keys: Array) -> Array:
        if self._is_for_all:
            return np.zeros(len(keys), np.intp)
        if len(keys) >= _MANY and np.can_cast(keys.dtype, np.int64):
            return self._of_integers(np.ascontiguousarray(keys, np.int64))
        return np.fromiter(map(self.__getitem__, keys.tolist()), np.intp)

    def _of_integers(self, keys: Array) -> Array:
        with self._lock:
            if (places := self._table.find(keys)).min() >= 0:
                return places
            if self._table.entries.size > _MOST_ENTRIES:
                self._table, places = KeyTable(), np.full(len(keys), -1)
            new = np.unique(keys[places < 0])
            self._table.add(new, np.fromiter(map(self._find, new.tolist()), np.int64))
            return self._table.find(keys)

    def __missing__(self, stream: str | int) -> int:
        if len(self) >= _MOST_CACHED:
            self.clear()
        place = self[stream] = self._find(stream)
        return place

    def _find(self, stream: str | int) -> int:
        if (place := self._places.get(name := str(stream))) is not None:
            return place
        self._on_unlisted(name)
        matching = (place for pattern, place in self._patterns if pattern.matches(name))
        return next(matching, len(self._places))


def _to_column(name: str, by_key: dict[str, Any]) -> Column:
    """It ends in a null."""
    cells, given = [*by_key.values(), None], {k: v for k, v in by_key.items() if v is not None}
    if given and all(type(value) is str for value in given.values()):
        return Column.host(cells)
    arrays = {}
    for key, value in given.items():
        with suppress(TypeError, ValueError, OverflowError):
            arrays[key] = np.array(value, np.float64)  # a variable expands to a number's text
        if key not in arrays:
            need = "a number, a list of numbers, or text for every stream"
            raise Misplaced(f"{key}: {name} must be {need}, got {value!r}", "streams", key, name)
    shapes = {array.shape for array in arrays.values()}
    if len(shapes) > 1 or any(map(_is_label, given.values())):
        return Column.host(cells)  # as a record's fields, which stay as they are written
    null = np.zeros(shapes.pop() if shapes else ())
    values = np.array([*(arrays.get(key, null) for key in by_key), null])
    return Column(values, np.array([cell is not None for cell in cells]))


def _is_label(value: Any) -> bool:
    """It would be another as a float: a 64-bit id, or text such as 007."""
    if isinstance(value, str):
        return bool(re.fullmatch(r"0\d+|-?\d{16,}", value))
    return isinstance(value, int) and abs(value) > 2**53


def _read(path: Path) -> Table:
    folder = path.folder if isinstance(path, _CsvPath) else Path()
    table: Table = {}
    for line, key, record in _lines(path):
        if key in table:
            raise FileError(path, line, f"the stream {key!r} is given twice")
        # An empty cell leaves its value to a more general pattern.
        table[key] = {n: as_file(v, folder) for n, v in record.items() if v is not None}
    if table:  # so that a column without any value is null, and not unknown
        table["*"] = dict.fromkeys(record) | table.get("*", {})
    return table


def _lines(path: Path) -> Iterator[tuple[int, str, Row]]:
    """Each one's number, its stream and its values."""
    keys = path.keys if isinstance(path, _CsvPath) else _CsvPath.keys

    def key_of(header: list[str]) -> str:
        return next((key for key in keys if key in header), header[0])

    for line, record in csv_file.read(path, names=keys, key=key_of):
        key = record.pop(column := key_of(list(record)))
        if key is None:
            raise FileError(path, line, f"this line names no stream in the column {column!r}")
        if not record:
            fix = "put commas, semicolons or tabs between a stream and its values"
            raise FileError(path, line, f"the file has only the column {column!r}; {fix}")
        yield line, str(key), record


def _settled(value: Any, folder: Path) -> Any:
    if isinstance(value, np.ndarray) and value.ndim and value.size and value.dtype.kind in "biufc":
        return Constant(value)
    return value.tolist() if isinstance(value, np.ndarray | np.generic) else as_file(value, folder)


def _validate(streams: Any, _: Any, info: ValidationInfo) -> Table | Path:
    folder = folder_of(info).absolute()
    if isinstance(streams, str | PathLike):
        if not isinstance(streams, _CsvPath) and Path(streams).suffix.lower() not in _CSV:
            raise ValueError(f"must be a map or a .csv file, got {streams}; save it as CSV")
        path = _CsvPath(Path(folder, Path(streams).expanduser()).resolve())
        path.folder = streams.folder if isinstance(streams, _CsvPath) else folder
        path.keys = "stream", *(end.records.key for end in info.data.get("inputs", ()))
        try:
            StreamValues(path)
        except OSError as error:
            raise ValueError(f"can't read {path}: {error.strerror}") from None
        except Misplaced as error:
            line = next((line for line, key, _ in _lines(path) if key == error.place[1]), 1)
            raise FileError(path, line, str(error)) from None
        return path
    if not isinstance(streams, Mapping):
        raise ValueError("must be a map of streams' names or patterns, or a CSV file")
    table: Table = {}
    for key, values in streams.items():
        if type(key) not in (str, int) or str(key) in table:
            raise Misplaced(f"{key!r} must be a stream's only name; put it in quotes", "streams")
        if not isinstance(values, Mapping) or not all(type(name) is str for name in values):
            raise Misplaced(f"{key}: must be a map, such as {{limit: 80}}", "streams", str(key))
        table[str(key)] = {name: _settled(value, folder) for name, value in values.items()}
    StreamValues(table)
    return table


StreamSettings = Annotated[Table | Path, WrapValidator(_validate)]
