"""A short cut for the times of a large message, which are most often right as they are."""

from concurrent.futures import Executor

import numpy as np

from streamgpu.engine.admitting.fields import stated_unit, to_times
from streamgpu.model.batch import Column
from streamgpu.model.errors import Rejected
from streamgpu.model.schema import TIME, Array

THREADS = 8
_FEWEST = 1024
_SHARE = 1 << 18  # the least that is worth waking a thread for


def bulk_times(name: str, column: Column, unit: str | None, helpers: Executor) -> Array | None:
    """What `to_times` would give, without a copy if it can; or None, if it takes more thought.

    Unless it is stated, the unit of a time follows from its size. So where the least and the
    greatest have the same unit, all have.
    """
    values = column.values
    if len(values) < _FEWEST or column.valid is not None or values.ndim > 1:
        return None
    if values.dtype not in (np.int64, TIME):
        return None
    whole = values.view(np.int64)
    shares = np.array_split(whole, min(-(-len(whole) // _SHARE), THREADS))
    find = _greatest if stated_unit(name, values.dtype, unit) else _ends
    pending = [helpers.submit(find, share) for share in shares[1:]]
    found = np.concatenate([find(shares[0]), *(future.result() for future in pending)])
    if (ends := np.array([found.min(), found.max()]))[0] <= 0:
        return None
    try:
        converted = to_times(name, Column(ends.view(values.dtype)), unit, 0).view(np.int64)
    except Rejected:
        return None
    scale = converted[0] // ends[0]
    if scale != converted[1] // ends[1]:
        return None
    return (whole if scale == 1 else whole * scale).view(TIME)


def _ends(values: Array) -> Array:
    return np.array([values.min(), values.max()])


def _greatest(values: Array) -> Array:
    """Or a negative one, if there is any."""
    return np.asarray(values.view(np.uint64).max(keepdims=True).view(np.int64))
