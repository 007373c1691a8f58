"""Times as nanoseconds. For a number, `scale` is the nanoseconds in its unit.

A float is read as whole microseconds where those give the same float. Or 1700000000.1 would be
95 ns early, and fall in the window before its own.
"""

from datetime import UTC, datetime, timedelta
from fractions import Fraction

import numpy as np

from streamgpu.model.schema import Array

_EPOCH, _MICROSECOND = datetime.fromtimestamp(0, UTC), timedelta(microseconds=1)


class Time(int):
    """UTC nanoseconds, which a Python output can tell from other integers."""


def from_datetime(moment: datetime) -> int:
    """Exactly, unlike `timestamp`. Without a zone it is UTC."""
    aware = moment if moment.tzinfo else moment.replace(tzinfo=UTC)
    return (aware - _EPOCH) // _MICROSECOND * 1000


def to_nanoseconds(value: Fraction | int | float, scale: int) -> int:
    whole = int(value)  # multiplying all of a float by 1e9 would round it to 256 ns
    exact = (value - whole) * scale
    tidy = round(exact / 1000) * 1000
    is_same = isinstance(value, float) and whole + tidy / scale == value
    return whole * scale + (tidy if is_same else round(exact))


def all_to_nanoseconds(values: Array, scale: Array | int) -> Array:
    whole = values.astype(np.int64)
    if values.dtype.kind != "f":
        return whole * scale
    exact = (values - whole) * scale
    tidy = np.rint(exact / 1000) * 1000
    fraction = np.where(whole + tidy / scale == values, tidy, np.rint(exact))
    return np.asarray(whole * scale + fraction.astype(np.int64))
