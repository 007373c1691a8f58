"""Rows to Parquet files.

Such a file can't be read until it is closed, and its types are fixed from its start. So an open
part holds the rows as msgpack, which a crash can't spoil, and becomes Parquet when it is finished.
"""

import os
from collections import defaultdict
from collections.abc import Iterator
from contextlib import suppress
from datetime import timedelta
from itertools import chain, islice
from pathlib import Path
from typing import Any

import msgpack
import pyarrow as pa
import pyarrow.parquet as pq
from pydantic import ByteSize

from streamgpu import Rejected
from streamgpu.connectors.kinds import Duration, Folder, Size
from streamgpu.connectors.rotation import FileRotation, Rotation
from streamgpu.connectors.rows import Row, dump, rebuilt, stand_in

_SIZE = ByteSize(16 << 20)
_GROUP, _GROUP_ROWS = 4 << 20, 20_000  # bytes of msgpack in a row group, and its rows
# Every row takes memory for every name in its file, and some senders have ever new names.
_MOST_COLUMNS = _MOST_KEYS = 1000
_UNFIT = pa.ArrowException, ValueError, TypeError, OverflowError


def parquet(
    folder: Folder, keep: Size, part_size: Size = _SIZE, part_age: Duration = timedelta(hours=1)
) -> Iterator[Rotation]:
    """A column whose values have no type in common is written as text."""
    with _Tables(folder, keep, part_size, part_age) as tables:
        yield tables


class _Tables(FileRotation):
    suffix = ".parquet"
    _names: frozenset[str] = frozenset()

    def _encode(self, row: Row) -> bytes:
        if not self._names.issuperset(row):
            self._names = self._names.union(row)
        if len(self._names) > max(_MOST_COLUMNS, 2 * len(row)):
            self._names = frozenset(row)
            self.rotate()
        try:
            with suppress(UnicodeEncodeError):
                return bytes(msgpack.packb(row, default=stand_in))
            return bytes(msgpack.packb(rebuilt(row, lambda leaf: leaf), default=stand_in))
        except (ValueError, TypeError, OverflowError, RecursionError) as error:
            raise Rejected("format", f"it can't be written as Parquet: {error}") from None

    def _finish(self, part: Path, finished: Path) -> None:
        if types := _types(part):
            # Readers of a folder leave out a name that starts with a dot.
            draft = finished.with_name(f".{finished.name}")
            types["time"] = pa.timestamp("ns", "UTC")
            while unfit := _write(draft, part, types):
                types[unfit] = pa.string()
            draft.rename(finished)
        part.unlink()


def _groups(part: Path) -> Iterator[list[Row]]:
    with part.open("rb") as file:
        unpacker = msgpack.Unpacker(
            file,
            use_list=False,  # as a key may be one
            strict_map_key=False,
            timestamp=1,
            max_buffer_size=0,
        )
        rows, start = [], 0
        for row in unpacker:
            if not isinstance(row, dict):  # a power cut can leave zeros
                break
            rows.append(row)
            if unpacker.tell() - start > _GROUP or len(rows) == _GROUP_ROWS:
                yield rows
                rows, start = [], unpacker.tell()
        if rows:
            yield rows


def _cells(rows: list[Row], name: str) -> list[Any]:
    return [row.get(name) for row in rows]


def _types(part: Path) -> dict[str, Any]:
    types: dict[str, Any] = {}
    keys: set[tuple[Any, ...]] = set()
    for rows in _groups(part):
        for name in {name: None for row in rows for name in row}:
            cells = _cells(rows, name)
            found = set(islice(_keys(cells, (name,)), _MOST_KEYS + 1)) - keys
            if len(keys) + len(found) > _MOST_KEYS:
                types[name] = pa.string()
            elif types.get(name) != pa.string():
                keys |= found
                types[name] = _widened(types.get(name, pa.null()), cells)
    return types


def _keys(cells: list[Any], path: tuple[Any, ...]) -> Iterator[tuple[Any, ...]]:
    """The path to each key of their maps, at any depth. Parquet makes a column of each."""
    kinds = set(map(type, cells))
    if tuple in kinds:
        yield from _keys(list(chain.from_iterable(c for c in cells if type(c) is tuple)), path)
    if dict in kinds:
        inner = defaultdict(list)
        for key, value in chain.from_iterable(c.items() for c in cells if type(c) is dict):
            inner[key].append(value)
        for key, values in inner.items():
            yield (*path, key)
            yield from _keys(values, (*path, key))


def _widened(type: Any, cells: list[Any]) -> Any:
    with suppress(*_UNFIT):
        both = [pa.schema({"cell": each}) for each in (type, pa.array(cells).type)]
        schema = pa.unify_schemas(both, promote_options="permissive")
        pq.ParquetWriter(pa.BufferOutputStream(), schema).close()  # it lacks some of Arrow's types
        return schema.types[0]
    return pa.string()


def _write(path: Path, part: Path, types: dict[str, Any]) -> str | None:
    """Gives up at a column that doesn't fit its type, and names it."""
    with path.open("wb") as file:
        with pq.ParquetWriter(file, pa.schema(types), compression="zstd") as writer:
            for rows in _groups(part):
                columns = {}
                for name, type in types.items():
                    cells = _cells(rows, name)
                    if type == pa.string():
                        columns[name] = pa.array(map(_text, cells), type)
                        continue
                    try:
                        columns[name] = pa.array(cells, type)
                    except _UNFIT:
                        return name
                writer.write_table(pa.table(columns))
        file.flush()
        os.fsync(file)
    return None


def _text(cell: Any) -> str | None:
    if cell is None or isinstance(cell, str):
        return cell
    try:
        return dump(cell).decode()
    except TypeError:
        return repr(cell)
