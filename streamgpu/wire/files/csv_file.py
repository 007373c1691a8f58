"""A CSV file's records. Whatever is left out or filled in is logged, with its line."""

import csv
import re
from collections import Counter
from collections.abc import Callable, Collection, Iterable, Iterator
from itertools import chain, islice
from pathlib import Path
from typing import Any, NamedTuple

from streamgpu.model.batch import Row
from streamgpu.wire.files import cells
from streamgpu.wire.files.cells import Doubt, Notation
from streamgpu.wire.files.text import FileError, mend, note, open_text

_SAMPLE_LINES, _SAMPLE_CHARACTERS = 2000, 4 << 20
_LONGEST_LINE = 16 << 20
_LATEST_HEADER = 50
_SEPARATORS = "\t;|,"  # the comma is last, as it also stands inside cells without quotes
_STATED = re.compile(r'"?sep=(.)"?\s*')
_TOTAL = re.compile(r"(grand )?totals?:?|sum:?", re.IGNORECASE)
_OF_TIME = re.compile("time|date", re.IGNORECASE)
_DAYS = re.compile(r"[45]\d{4}([.,]\d+)?")
_ROUNDED = re.compile(r"\d([.,]\d{1,5})?E\+\d\d")  # how a spreadsheet saves a long number


class _Line(NamedTuple):
    number: int
    cells: list[str]


def read(
    path: Path,
    notation: Notation | None = None,
    *,
    names: Collection[str] = (),
    key: Callable[[list[str]], str] = lambda _: "stream",
    time: str = "time",
) -> Iterator[tuple[int, Row]]:
    """Each record, with its line. Without a `notation` there are no options to suggest.

    A column gets the spelling of one of `names` that differs only in case. `key` picks the column
    of streams' names from the header, and `time` is that of times.
    """
    with open_text(path) as file:
        texts = map(mend, iter(lambda: file.readline(_LONGEST_LINE), ""))
        start = _first_of(texts)
        separator = _separator(start)
        lines = _lines(path, chain(start, texts), separator)
        if not (sample := list(islice(lines, max(len(start), 1)))):
            raise FileError(path, 1, "the file is empty")
        at = _find_header(path, sample)
        header, sample = sample[at], sample[at + 1 :]
        if sample and _holds_units(sample):
            note(path, sample.pop(0).number, "left out, as it holds units and no values")
        columns = _name_columns(path, header, sample, names)
        keys = key(list(columns.values()))
        readers = _readers(columns, keys, sample, notation, separator)
        _warn_of_damage(path, columns, sample, keys, time)
        for number, row in _data(path, header, columns, chain(sample, lines)):
            try:
                yield number, {name: read_cell(row[i]) for i, name, read_cell in readers}
            except Doubt as doubt:
                fix = f"say which with {doubt.option}" if notation else f"write {doubt.spelling}"
                raise FileError(path, number, f"{doubt}; {fix}") from None


def _first_of(texts: Iterator[str]) -> list[str]:
    start, size = [], 0
    for text in islice(texts, _SAMPLE_LINES):
        start.append(text)
        if (size := size + len(text)) > _SAMPLE_CHARACTERS:
            break
    return start


def _separator(start: list[str]) -> str:
    """The one by which most lines have the same number of cells, and more than one."""
    if start and (stated := _STATED.fullmatch(start[0])):
        return stated[1]
    bare = re.sub(r'"[^"]*"', "q", "".join(start[:200])).split("\n")
    bare = [text for text in bare if text.strip()]

    def agreement(separator: str) -> int:
        counts = Counter(text.count(separator) for text in bare)
        del counts[0]
        return max(counts.values(), default=0)

    best = max(_SEPARATORS, key=agreement)
    if best == "," and len(bare) > 1 and all(map(cells.is_measured, bare[1:])):
        return "," if "," in bare[0] else ";"  # one column, with decimal commas
    return best if agreement(best) else ","


def _lines(path: Path, texts: Iterable[str], separator: str) -> Iterator[_Line]:
    """Without those that are blank, and without the padding of cells."""
    reader, number = csv.reader(texts, delimiter=separator, skipinitialspace=True, strict=True), 1
    try:
        for row in reader:
            row = [cell.strip().strip("\0\ufeff") for cell in row]
            is_stated = number == 1 and _STATED.fullmatch(separator.join(row))
            if any(row) and not is_stated and not row[0].startswith("```"):
                yield _Line(number, row)
            number = reader.line_num + 1
    except csv.Error as error:
        raise FileError(path, number, f"invalid CSV: {error}; check this line's quotes") from None


def _measured_columns(lines: list[_Line]) -> set[int]:
    counts = Counter(i for line in lines for i, c in enumerate(line.cells) if cells.is_measured(c))
    return {i for i, count in counts.items() if 2 * count >= len(lines)}


def _find_header(path: Path, sample: list[_Line]) -> int:
    """The first line that names every column. A title has too few cells, and data has numbers."""
    below = sample[len(sample) // 2 :][:100]
    measured = _measured_columns(below)
    filled = Counter(i for line in below for i, cell in enumerate(line.cells) if cell)
    # pandas gives its index no name.
    used = {i for i, count in filled.items() if i and 2 * count >= len(below)}
    found = []
    for at, line in enumerate(sample[:_LATEST_HEADER]):
        named = {i for i, cell in enumerate(line.cells) if cell}
        worded = {i for i in named if not cells.is_measured(line.cells[i])}
        if used <= named and not line.cells[0].startswith("# "):
            if measured and measured.isdisjoint(worded):
                break
            found.append(at)
    if not found and measured and all(map(cells.is_measured, _some(sample[0], measured))):
        raise FileError(path, sample[0].number, "the first line must name the columns")
    # What is set off by an empty line is the table, and what stands above is about it.
    set_off = [at for at in found[1:] if measured and sample[at].number > sample[at - 1].number + 1]
    distinct = [at for at in found if len(set(sample[at].cells) - {""}) >= len(used)]
    at = next(iter(set_off or distinct or found), 0)
    if at:
        note(path, sample[at].number, "taken as the header; the lines above it are left out")
    return at


def _some(line: _Line, places: Iterable[int]) -> list[str]:
    return [line.cells[i] if i < len(line.cells) else "" for i in places]


def _holds_units(sample: list[_Line]) -> bool:
    """Whether the first line has only words, and shares none with the lines below."""
    (_, first), below = sample[0], sample[1:100]
    words = {cell for cell in first if not cells.is_null(cell)}
    if any(map(cells.is_measured, words)) or any(words & {*line.cells} for line in below):
        return False
    if set(first) <= {"", "-"}:  # no column has a unit
        return True
    measured = _measured_columns(below)
    in_numbers = {cell for cell in _some(sample[0], measured) if not cells.is_null(cell)}
    return len(in_numbers) > 1 or (bool(in_numbers) and in_numbers == words)


def _name_columns(
    path: Path, header: _Line, sample: list[_Line], names: Collection[str]
) -> dict[int, str]:
    spellings = {name.casefold(): name for name in names if name not in header.cells}
    columns = {}
    for i, cell in enumerate(header.cells):
        name = cells.text(cell.removeprefix("#").strip() if i == 0 and len(cell) > 1 else cell)
        if name or any(_some(line, [i])[0] for line in sample):
            columns[i] = spellings.get(name.casefold(), name) if name else f"column{i + 1}"
    [(name, count)] = Counter(columns.values()).most_common(1)
    if count > 1:
        raise FileError(path, header.number, f"{count} columns are named {name!r}")
    return columns


def _readers(
    columns: dict[int, str],
    key: str,
    sample: list[_Line],
    notation: Notation | None,
    separator: str,
) -> list[tuple[int, str, Callable[[str], Any]]]:
    samples = {i: [_some(line, [i])[0] for line in sample] for i in columns}
    values = [samples[i] for i, name in columns.items() if name != key]
    usual = cells.decimal_mark(chain.from_iterable(column[:200] for column in values))
    if not usual and separator != ";" and not any("," in cell for cell in chain(*values)):
        usual = "."
    given = notation or Notation()
    return [
        (i, name, cells.key_reader(own) if name == key else cells.reader(own, given, usual))
        for (i, name), own in zip(columns.items(), samples.values(), strict=True)
    ]


def _warn_of_damage(
    path: Path, columns: dict[int, str], sample: list[_Line], key: str, time: str
) -> None:
    """What a spreadsheet does to times and keys, and no reader can undo."""
    for i, name in columns.items():
        is_time = name == time or _OF_TIME.search(name)
        if not (is_time or name == key):
            continue
        own = {line.number: _some(line, [i])[0] for line in sample}
        if own and is_time and all(map(_DAYS.fullmatch, own.values())):
            problem = f"{name} looks like a spreadsheet's count of days, and stays a plain number"
            note(path, sample[0].number, f"{problem}; format it as a date before saving")
        elif number := next((n for n, cell in own.items() if _ROUNDED.fullmatch(cell)), None):
            problem = f"{name} is {own[number]}, so a spreadsheet may have cut off its last digits"
            note(path, number, f"{problem}; format it as a whole number before saving")


def _data(
    path: Path, header: _Line, columns: dict[int, str], lines: Iterable[_Line]
) -> Iterator[_Line]:
    """The lines that are records, each as wide as the header."""
    width, has_noted = len(header.cells), False
    unnamed = [i for i in range(width) if i not in columns]
    total: _Line | None = None
    for line in lines:
        number, row = line
        if row == header.cells:  # where files were joined
            continue
        if len(row) <= max(columns) and not has_noted:
            has_noted = True
            note(path, number, f"it has {len(row)} of {width} cells; those missing are null")
        row += [""] * (width - len(row))
        if any(row[width:]) or (unnamed and any(_some(line, unnamed))):
            problem = f"it has more cells than the {len(columns)} that line {header.number} names"
            raise FileError(path, number, f"{problem}; a cell with a separator needs quotes")
        if total:
            yield total
        if not (total := line if _TOTAL.fullmatch(row[0]) else None):
            yield line
    if total:
        note(path, total.number, "left out, as it holds totals")
