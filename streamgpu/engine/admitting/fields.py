"""Turns fields as they were sent into typed columns: numbers, times, sequence numbers and keys."""

import re
from bisect import bisect_right
from collections.abc import Iterable
from contextlib import suppress
from datetime import UTC, datetime, timedelta
from fractions import Fraction
from operator import itemgetter
from types import NoneType
from typing import Any

import msgpack
import numpy as np

from streamgpu.model.batch import Batch, Column
from streamgpu.model.errors import Rejected
from streamgpu.model.schema import TIME, Array, DType
from streamgpu.model.times import all_to_nanoseconds, from_datetime, to_nanoseconds

_NANOSECONDS = {"s": 10**9, "ms": 10**6, "us": 10**3, "ns": 1}
_UNIT_BOUNDS = (1e11, 1e14, 1e17)  # in any unit, a time from 1973 to 2258 falls in its own range
_LATEST = 9_100_000_000 * 10**9  # leaves room in an int64 for a window's length
_EPOCH = datetime(1970, 1, 1, tzinfo=UTC)
_NANOSECOND = np.timedelta64(1, "ns")
_MICROSECOND = timedelta(microseconds=1)
_NUMBERS = frozenset({int, float, bool, NoneType})
_MANY = 12  # fewer times are quicker one by one
_LONGEST_KEY = 1024
_DECIMAL = re.compile(r"[+-]?\d{1,24}(\.\d{1,24})?")
_PAST_MICROSECONDS = re.compile(r"[.,]\d{6}(\d{1,3})")


class BadField(Rejected):
    """Some row's value is unusable; other rows of the message may be fine."""

    def __init__(self, name: str, need: str, value: Any) -> None:
        super().__init__("field", f"the field {name!r} must be {need}, got {value!r:.60}")


def to_numbers(name: str, column: Column, dtype: str | None = None) -> Column:
    """A host column as float64, or any column as `dtype`. Lists of numbers become arrays."""
    target = np.dtype(dtype or np.float64)
    try:
        with np.errstate(all="ignore"):
            if column.is_host:
                return _from_host(column, target, is_pinned=bool(dtype))
            return _cast(column.values, column.valid, target)
    except (TypeError, ValueError, OverflowError):
        need = f"a {dtype or 'number'} or a list of them"
        raise BadField(name, need, column.values[:1].tolist()[0]) from None


def _from_host(column: Column, target: DType, *, is_pinned: bool) -> Column:
    cells, kinds = column.values.tolist(), column.kinds()
    valid = np.ones(len(cells), bool)
    if str in kinds:
        cells = [_from_digits(cell) if type(cell) is str else cell for cell in cells]
        kinds = set(map(type, cells))
    if np.ndarray in kinds:
        # Rows go on together only if each would get the same type by itself.
        if len(cells) > 1 or cells[0].dtype.kind not in "biufc":
            raise TypeError
        return _cast(cells[0][None], valid, target) if is_pinned else Column(cells[0][None], valid)
    if NoneType in kinds or (float in kinds and target.kind != "f"):
        valid = np.array([cell is not None for cell in cells])
        if target.kind != "f":  # which has no NaN
            valid &= [type(cell) is not float or cell == cell for cell in cells]
        for row in np.flatnonzero(~valid).tolist():
            cells[row] = 0
    if target.kind == "f":
        is_flat = kinds <= _NUMBERS
        return Column(np.fromiter(cells, target) if is_flat else np.array(cells, target), valid)
    rounded = np.array(cells, np.float64)
    values = np.array(rounded if target.kind == "b" else cells, target)
    if not kinds <= {int, NoneType} or target.kind == "b":
        _require(values == rounded)
    return Column(values, valid)


def _from_digits(text: str) -> int | float | None:
    """A whole number stays exact, and empty text is null."""
    if not (text := text.strip()):
        return None
    _require("_" not in text)  # Python would read the label 1_2 as twelve
    return int(text) if len(text) < 22 and text.lstrip("+-").isdecimal() else float(text)


def _cast(values: Array, valid: Array | None, target: DType) -> Column:
    """Never a view. Whole numbers must come through unchanged."""
    if values.dtype.kind == "M":
        values = values.view(np.int64)
    _require(values.dtype.kind in "biuf")
    if values.dtype.kind == "f" and target.kind != "f" and values.ndim == 1:
        valid = (values == values) if valid is None else valid & (values == values)
    if valid is not None:
        values = values.copy()
        values[~valid] = 0  # what lies under a null needn't fit the type
    cast = values.astype(target)
    if target.kind != "f" and not np.can_cast(values.dtype, target):
        _require(cast == values)
        if values.dtype.kind == "f" and target.kind != "b":  # as the largest rounds to one more
            _require(values < np.float64(np.iinfo(target).max + 1))
    return Column(cast, valid)


def _require(holds: Array | bool) -> None:
    if holds is False or (holds is not True and not holds.all()):
        raise ValueError


def stated_unit(name: str, dtype: DType, unit: str | None) -> str | None:
    """Of a typed column of times. The data model has integers called `time` in nanoseconds."""
    if dtype.kind == "M":
        return "ns"
    return unit or ("ns" if name == "time" and dtype.kind in "iu" else None)


def unstated_unit(name: str, batch: Batch, unit: str | None) -> str | None:
    """The unit in which integers that are taken as nanoseconds would be from 2001 to 2096."""
    times = batch.columns.get(name)
    if unit or name != "time" or not times or times.values.dtype.kind not in "iu":
        return None
    first = abs(int(times.values.flat[0])) if times.values.size else 0
    return next((u for u in ("s", "ms", "us") if 1e18 <= first * _NANOSECONDS[u] < 4e18), None)


def to_times(name: str, column: Column, unit: str | None, now: int) -> Array:
    """Where a row has no time, it gets `now`."""
    values = column.values
    if values.ndim > 1 or values.dtype.kind not in "OMiuf":
        raise BadField(name, "a time", values[0])
    if column.is_host:
        cells = values.tolist()
        if len(cells) < _MANY or (typed := _typed_times(cells)) is None:
            return np.array([_time(name, cell, unit, now) for cell in cells], TIME)
        values = typed
    else:
        unit = stated_unit(name, values.dtype, unit)
    known = values == values if column.valid is None else column.valid & (values == values)
    if values.dtype.kind == "M":
        values, unit = values.astype(TIME).view(np.int64), "ns"
    elif values.dtype.kind == "f":
        values = values.astype(np.float64, copy=False)
    if not (are_known := known.all()):
        values = np.where(known, values, 0)
    size = np.abs(values, dtype=np.float64)
    scale = _NANOSECONDS[unit] if unit else _scale_by_size(size)
    if (too_far := size * scale > _LATEST).any():
        far = values[too_far.argmax()].item()
        raise BadField(name, "a time between the years 1682 and 2258", far)
    times = all_to_nanoseconds(values, scale)
    return (times if are_known else np.where(known, times, now)).view(TIME)


def _scale_by_size(size: Array) -> Array | int:
    scales = list(_NANOSECONDS.values())
    least, most = (bisect_right(_UNIT_BOUNDS, end) for end in (size.min(), size.max()))
    if least == most:
        return scales[least]
    return np.array(scales)[np.searchsorted(_UNIT_BOUNDS, size, "right")]


def _typed_times(cells: list[Any]) -> Array | None:
    """Times of one common form as an array, if that loses nothing."""
    kinds = set(map(type, cells))
    with suppress(TypeError, ValueError, OverflowError):
        if kinds == {int}:
            return np.fromiter(cells, np.int64, len(cells))
        if kinds <= {float, int, NoneType}:
            values = np.fromiter(cells, np.float64, len(cells))
            return None if int in kinds and (np.abs(values) >= 2**53).any() else values
        if kinds == {msgpack.Timestamp}:
            return _as_times(map(msgpack.Timestamp.to_unix_nano, cells), 1)
        if kinds == {str} and set(map(itemgetter(slice(4, 5)), cells)) == {"-"}:
            _require(not _PAST_MICROSECONDS.search(" ".join(cells)))
            moments = list(map(datetime.fromisoformat, cells))
            epoch = _EPOCH if moments[0].tzinfo else _EPOCH.replace(tzinfo=None)
            return _as_times(((moment - epoch) // _MICROSECOND for moment in moments), 1000)
    return None


def _as_times(counts: Iterable[int], scale: int) -> Array:
    values = np.fromiter(counts, np.int64)
    _require(np.abs(values, dtype=np.float64) * scale <= _LATEST)
    return (values * scale).view(TIME)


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
            time = from_datetime(value) + nanoseconds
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


def _from_text(text: str) -> tuple[Fraction | int | float | datetime | None, int]:
    """The value, and the nanoseconds that a datetime has no room for."""
    if not text:
        return None, 0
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
    if column.is_host:
        cells, kinds = column.values.tolist(), column.kinds()
        if kinds == {str} and all(cells) and max(map(len, cells)) <= _LONGEST_KEY:
            return column
        if kinds == {int} and len(cells) > 1:
            with suppress(OverflowError):
                return Column(np.fromiter(cells, np.int64, len(cells)))
    return Column.host([_key(name, cell, source) for cell in column.cells()])


def _key(name: str, cell: Any, source: str) -> str | int:
    if type(cell) is int or (type(cell) is str and len(cell) <= _LONGEST_KEY):
        return source if cell == "" else cell
    if cell is None or (isinstance(cell, float) and cell != cell):
        return source
    if isinstance(cell, bytes):
        return _key(name, cell.decode(errors="backslashreplace"), source)
    if isinstance(cell, float) and cell.is_integer():
        return int(cell)
    raise BadField(name, f"an integer, or text of up to {_LONGEST_KEY} characters", cell)
