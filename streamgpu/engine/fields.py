"""Turns fields as they were sent into typed columns: numbers, times, sequence numbers and keys."""

import re
from datetime import UTC, datetime, timedelta
from fractions import Fraction
from typing import Any

import msgpack
import numpy as np

from streamgpu.model.batch import Column
from streamgpu.model.errors import Rejected
from streamgpu.model.schema import TIME, Array
from streamgpu.model.times import all_to_nanoseconds, to_nanoseconds

_NANOSECONDS = {"s": 10**9, "ms": 10**6, "us": 10**3, "ns": 1}
_UNIT_BOUNDS = (1e11, 1e14, 1e17)  # in any unit, a time from 1973 to 2258 falls in its own range
_LATEST = 9_100_000_000 * 10**9  # leaves room in an int64 for a window's length
_EPOCH = datetime(1970, 1, 1, tzinfo=UTC)
_NANOSECOND = np.timedelta64(1, "ns")
_DECIMAL = re.compile(r"[+-]?\d{1,24}(\.\d{1,24})?")
_PAST_MICROSECONDS = re.compile(r"[.,]\d{6}(\d{1,3})")


class BadField(Rejected):
    """Some row's value is unusable; other rows of the message may be fine."""

    def __init__(self, name: str, need: str, value: Any) -> None:
        super().__init__("field", f"the field {name!r} must be {need}, got {value!r:.60}")


def to_numbers(name: str, column: Column, dtype: str | None = None) -> Column:
    """A host column as float64, or any column as `dtype`. Lists of numbers become arrays."""
    values, valid = column.values, column.valid
    if valid is not None and not column.is_host and column.length is None:
        values = values.copy()
        values[~valid] = 0  # what lies under a null needn't fit the type
    cells = values.tolist()
    if column.is_host:
        valid = np.fromiter((cell is not None for cell in cells), bool, len(cells))
        first = cells[valid.argmax()]
        if isinstance(first, np.ndarray) and len(cells) == 1 and not dtype:
            return Column(first[None], valid)
        if isinstance(first, list | np.ndarray) and len(cells) > 1:
            # Rows go on together only if each would get the same type by itself.
            if any(type(cell) is not list for cell in cells):
                raise BadField(name, "of one shape", first)
        elif not valid.all():
            cells = [0 if cell is None else cell for cell in cells]
    try:
        with np.errstate(all="ignore"):
            # NumPy would take any text for true.
            numbers = np.array(cells, np.float64) if dtype == "bool" else cells
            values = np.array(numbers, dtype or np.float64)
            if values.dtype.kind in "biu" and (values != np.array(cells, np.float64)).any():
                raise ValueError
    except (TypeError, ValueError, OverflowError):
        raise BadField(name, f"a {dtype or 'number'} or a list of them", cells[0]) from None
    return Column(values, valid)


def to_times(name: str, column: Column, unit: str | None, now: int) -> Array:
    """Where a row has no time, it gets `now`."""
    values = column.values
    if values.ndim > 1 or values.dtype.kind not in "OMiuf":
        raise BadField(name, "a time", values[0])
    if values.dtype.kind == "O":
        return np.array([_time(name, cell, unit, now) for cell in values.tolist()], TIME)
    known = values == values if column.valid is None else column.valid & (values == values)
    if values.dtype.kind == "M":
        values, unit = values.astype(TIME).view(np.int64), "ns"
    elif name == "time" and values.dtype.kind != "f":
        unit = unit or "ns"  # as the data model says
    values = np.where(known, values, 0)
    size = np.abs(values, dtype=np.float64)
    scales = np.array(list(_NANOSECONDS.values()))
    scale = _NANOSECONDS[unit] if unit else scales[np.searchsorted(_UNIT_BOUNDS, size, "right")]
    if (size * scale > _LATEST).any():
        raise BadField(name, "a time between the years 1682 and 2258", values[size.argmax()].item())
    return np.where(known, all_to_nanoseconds(values, scale), now).view(TIME)


def _time(name: str, cell: Any, unit: str | None, now: int) -> int:
    value, nanoseconds = cell, getattr(cell, "nanosecond", 0)  # which pandas' datetimes have
    try:
        if isinstance(value, str):
            value, nanoseconds = _from_text(value.strip())
        if value is None or value != value:
            return now
        if isinstance(value, msgpack.Timestamp):
            time = int(value.to_unix_nano())
        elif isinstance(value, datetime):
            aware = value if value.tzinfo else value.replace(tzinfo=UTC)
            time = (aware - _EPOCH) // timedelta(microseconds=1) * 1000 + nanoseconds
        elif isinstance(value, np.datetime64):
            seconds = value.astype("M8[s]")  # as a far time would wrap in nanoseconds
            time = int(seconds.view(np.int64)) * 10**9 + int((value - seconds) / _NANOSECOND)
        elif isinstance(value, bool):
            raise TypeError
        else:
            guessed = list(_NANOSECONDS)[sum(abs(value) >= bound for bound in _UNIT_BOUNDS)]
            time = to_nanoseconds(value, _NANOSECONDS[unit or guessed])
    except (TypeError, ValueError, OverflowError):
        raise BadField(name, "a number or an ISO 8601 time", cell) from None
    if abs(time) > _LATEST:
        raise BadField(name, "a time between the years 1682 and 2258", cell)
    return time


def _from_text(text: str) -> tuple[Fraction | int | float | datetime, int]:
    """The value, and the nanoseconds that a datetime has no room for."""
    if _DECIMAL.fullmatch(text):
        return Fraction(text) if "." in text else int(text), 0
    try:
        return float(text), 0
    except ValueError:
        digits = _PAST_MICROSECONDS.search(text)
        moment = datetime.fromisoformat(text.upper().removesuffix("UTC").rstrip())
        return moment, int(digits[1].ljust(3, "0")) if digits else 0


def to_sequence(column: Column, counted: Array) -> Array:
    """The sender's numbers, and where a row has none the counted one."""
    if column.values.ndim > 1 or column.length is not None:
        raise BadField("seq", "a whole number", column.values[0])
    if column.values.dtype != np.int64:
        column = to_numbers("seq", column, "int64")
        if column.values.ndim > 1:
            raise BadField("seq", "a whole number", column.values[0].tolist())
    return (
        column.values.copy()
        if column.valid is None
        else np.where(column.valid, column.values, counted)
    )


def to_keys(name: str, column: Column, source: str) -> Column:
    """Strings and integers as they are. A row without a key belongs to its source's stream."""
    if column.values.dtype.kind in "iu" and column.values.ndim == 1 and column.valid is None:
        return Column(np.array(column.values))
    return Column.host([_key(name, cell, source) for cell in column.cells()])


def _key(name: str, cell: Any, source: str) -> str | int:
    if type(cell) is int or (type(cell) is str and len(cell) <= 1024):
        return cell
    if cell is None:
        return source
    if isinstance(cell, bytes):
        return _key(name, cell.decode(errors="backslashreplace"), source)
    if isinstance(cell, float) and cell.is_integer():
        return int(cell)
    raise BadField(name, "an integer, or text of up to 1024 characters", cell)
