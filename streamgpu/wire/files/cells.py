"""What a CSV file's cells mean. A column's first cells show its kind and its notation."""

import re
import unicodedata
from collections.abc import Callable, Iterable, Sequence
from contextlib import suppress
from dataclasses import dataclass
from datetime import datetime
from functools import partial
from typing import Any, Literal, TypeAlias

Mark: TypeAlias = Literal[".", ","]
DateOrder: TypeAlias = Literal["dmy", "mdy"]

_NULLS = frozenset({"", "-", "na", "n/a", "#n/a", "nan", "null", "none"})
_BOOLEANS = {"true": True, "false": False}
_WHOLE = re.compile(r"-?(?:0|[1-9][0-9]{0,19})")
_LABEL = re.compile(r"0[0-9]+|[0-9]{21,}")  # a number would lose its zeros or its last digits
_EITHER_WAY = re.compile(r"[-+]?[1-9][0-9]{0,2}[.,][0-9]{3}")
_THOUSANDS: dict[Mark, str] = {".": ",", ",": "."}
_NUMBERS = {
    mark: re.compile(
        rf"[-+]?(?=[{mark}]?\d)(?:[1-9]\d{{0,2}}(?:[{other} ']\d{{3}})+|\d*)"
        rf"(?:[{mark}]\d*)?(?:[eE][-+]?\d+)?",
        re.ASCII,
    )
    for mark, other in _THOUSANDS.items()
}
_INFINITY = re.compile(r"[-+]?inf(inity)?", re.IGNORECASE)
_ISO_DATE = re.compile(r"\d{4}-\d\d-\d\d")
_DATE = re.compile(
    r"(?P<a>\d{4}|\d\d?)(?P<between>[-./ ])(?P<b>\d\d?|[a-z]{3,9})(?P=between)(?P<c>\d{4}|\d\d?)"
    r"(?:(?:,? +|T)(?P<hour>\d\d?)(?P<rest>:\d\d[\d:.,]*+) ?(?P<half>[ap]m)?(?P<zone>.*))?",
    re.IGNORECASE,
)
_MONTHS = ("jan", "feb", "mar", "apr", "may", "jun", "jul", "aug", "sep", "oct", "nov", "dec")


@dataclass(frozen=True)
class Notation:
    """What a file's own cells may leave in doubt."""

    decimal: Mark | None = None
    dates: DateOrder | None = None


class Doubt(ValueError):
    """A cell can be read in two ways."""

    def __init__(self, problem: str, option: str, spelling: str) -> None:
        super().__init__(problem)
        self.option, self.spelling = option, spelling


def is_null(cell: str) -> bool:
    return cell.lower() in _NULLS


def is_measured(cell: str) -> bool:
    """Whether it is a number or a time, and so no column's name."""
    return bool(_marks(_plain(cell)) or _ISO_DATE.match(cell) or _date(cell))


def decimal_mark(cells: Iterable[str]) -> Mark | None:
    """The one that these cells show, if they agree."""
    marks = {found[0] for cell in cells if len(found := _marks(_plain(cell))) == 1}
    return marks.pop() if len(marks) == 1 else None


def reader(sample: Sequence[str], given: Notation, usual: Mark | None) -> Callable[[str], Any]:
    """For a column that begins with these cells. `usual` is the rest of the file's mark."""
    filled = [cell for cell in sample if not is_null(cell)]
    if filled and all(cell.lower() in _BOOLEANS for cell in filled):
        return _boolean
    dates = [date for cell in filled if (date := _date(cell))]
    if 2 * len(dates) > len(filled):
        return partial(_time, given.dates or _date_order(dates))
    numbers = [cell for cell in filled if _marks(_plain(cell)) or _INFINITY.fullmatch(cell)]
    if 2 * len(numbers) < len(filled) or any(map(_LABEL.fullmatch, filled)):
        return text
    return partial(_number, given.decimal or decimal_mark(numbers) or usual)


def key_reader(sample: Sequence[str]) -> Callable[[str], Any]:
    """1.10 and 1.1 are different names."""
    return _whole if all(_WHOLE.fullmatch(cell) for cell in sample if cell) else text


def text(cell: str) -> str | None:
    """Accents are composed, or a name from macOS would be another stream's."""
    return (cell or None) if cell.isascii() else unicodedata.normalize("NFC", cell)


def _whole(cell: str) -> int | str | None:
    return int(cell) if _WHOLE.fullmatch(cell) else text(cell)


def _boolean(cell: str) -> bool | str | None:
    return None if is_null(cell) else _BOOLEANS.get(cell.lower(), cell)


def _plain(cell: str) -> str:
    if cell.isascii():
        return cell
    if unicodedata.normalize("NFKC", cell) != cell and not re.fullmatch(r"[\d\W]+", cell):
        return cell  # 10² is not 102
    signs = {0x2212: "-", 0x2019: "'"}
    return unicodedata.normalize("NFKC", cell).translate(signs)


def _marks(cell: str) -> list[Mark]:
    """The decimal marks by which it is a number."""
    return [mark for mark, number in _NUMBERS.items() if number.fullmatch(cell)]


def _number(mark: Mark | None, cell: str) -> int | float | str | None:
    """What is no number stays text, for the pipeline to reject if it needs one."""
    if _WHOLE.fullmatch(cell):
        return int(cell)
    plain = _plain(cell)
    if not (marks := _marks(plain)) or _LABEL.fullmatch(plain):
        return None if is_null(cell) else float(cell) if _INFINITY.fullmatch(cell) else text(cell)
    if not mark and _EITHER_WAY.fullmatch(plain):
        problem = f"{cell} may have a decimal mark, or a mark between thousands"
        spelling = f"{plain}0 or {re.sub('[.,]', '', plain)}"
        raise Doubt(problem, "--decimal . or --decimal ,", spelling)
    own = mark if mark in marks else marks[0]
    digits = re.sub(f"[{_THOUSANDS[own]} ']", "", plain).replace(",", ".")
    return int(digits) if _WHOLE.fullmatch(digits.removeprefix("+")) else float(digits)


def _date(cell: str) -> re.Match[str] | None:
    """One that isn't ISO 8601. A short year counts only with a time, as 1.2.10 is a version."""
    found = None if _ISO_DATE.match(cell) else _DATE.fullmatch(cell)
    if not found or not (4 in (len(found["a"]), len(found["c"])) or found["hour"]):
        return None
    is_named = found["b"][:3].lower() in _MONTHS
    return found if is_named or (found["b"].isdigit() and found["between"] != " ") else None


def _date_order(dates: list[re.Match[str]]) -> DateOrder | None:
    pairs = [(int(d["a"]), int(d["b"])) for d in dates if len(d["a"]) < 4 and d["b"].isdigit()]
    is_day_first, is_month_first = (any(pair[at] > 12 for pair in pairs) for at in (0, 1))
    if is_day_first == is_month_first:
        return "dmy" if dates[0]["between"] == "." else None
    return "dmy" if is_day_first else "mdy"


def _time(order: DateOrder | None, cell: str) -> str | None:
    """As ISO 8601."""
    if not (found := _date(cell)):
        return None if is_null(cell) else cell
    day, name, year = int(found["a"]), found["b"], int(found["c"])
    month = int(name) if name.isdigit() else _MONTHS.index(name[:3].lower()) + 1
    if len(found["a"]) == 4:
        year, day = day, year
    elif name.isdigit() and order != "dmy":
        if not order and day != month:
            problem = f"{cell} may have the day or the month first"
            raise Doubt(problem, "--dates dmy or --dates mdy", "year-month-day")
        day, month = month, day
    year += 0 if year > 99 else 2000 if year < 69 else 1900  # as C's strptime has it
    with suppress(ValueError):
        date = datetime(year, month, day).date().isoformat()
        if not found["hour"]:
            return date
        hour, half = int(found["hour"]), (found["half"] or "").lower()
        hour = hour % 12 + 12 * (half == "pm") if half else hour
        return f"{date}T{hour:02}{found['rest']}{found['zone'].strip()}"
    return cell
