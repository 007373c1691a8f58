"""NumPy's linear quantiles of many ranges at once, leaving out NaN, as `quantile.cuh` has them."""

from collections.abc import Iterator

import numpy as np

from streamgpu.model.schema import Array

_AT_ONCE = 1 << 18  # values


def sorted_ranges(values: Array, starts: Array, ends: Array) -> Iterator[tuple[slice, Array]]:
    """Some of the ranges at a time, as ranges x elements x values, which NaN pads at the end."""
    width = max(int((ends - starts).max()), 1)
    steps, count = np.arange(width), max(_AT_ONCE // (width * values.shape[1]), 1)
    for some in (slice(first, first + count) for first in range(0, len(starts), count)):
        places = starts[some, None] + steps
        padded = values.take(places, axis=0, mode="clip").astype(np.float64, copy=False)
        padded[places >= ends[some, None]] = np.nan
        yield some, np.sort(padded.swapaxes(1, 2))


@np.errstate(all="ignore")
def quantile(ordered: Array, share: float) -> Array:
    """Along the last axis."""
    place = share * np.maximum(np.count_nonzero(ordered == ordered, -1, keepdims=True) - 1, 0)
    low, high = (np.take_along_axis(ordered, f(place).astype(int), -1) for f in (np.floor, np.ceil))
    between = np.where(np.isinf(low), low + high, low + (high - low) * (place - np.floor(place)))
    return np.where(low == high, low, between)[..., 0]
