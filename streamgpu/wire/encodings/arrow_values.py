"""An Arrow array as Python's values, if they fit.

Dictionaries, runs and views use one value many times, and nulls take no bytes at all. Python makes
an object for each use, so a small message can stand for more than any memory holds.
"""

from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from streamgpu.model.schema import Array
from streamgpu.wire.limits import BYTES_PER_VALUE, Allowance

_WHAT = "unpacked, its values"
_POINTER = 8
_TEXTS = (pa.string(), pa.large_string(), pa.binary(), pa.large_binary())


def to_values(array: Any, allowance: Allowance) -> list[Any]:
    allowance.take(_sizes(array, allowance).sum(), _WHAT)
    return array.to_pylist()  # type: ignore[no-any-return]


def _sizes(array: Any, allowance: Allowance) -> Array:
    """Roughly the bytes that each value takes in Python, with all that is inside it."""
    if not (count := len(array)):
        return np.zeros(0)
    allowance.take(count, _WHAT)  # for working this out, as even that may be too much
    kind, types = array.type, pa.types
    each = _POINTER if types.is_boolean(kind) or types.is_null(kind) else BYTES_PER_VALUE
    if count * each > allowance.left:
        allowance.take(count * each, _WHAT)
    if isinstance(kind, pa.BaseExtensionType):
        return _sizes(array.storage, allowance)
    if types.is_dictionary(kind) and len(array.dictionary):
        return np.asarray(
            _sizes(array.dictionary, allowance)[array.indices.fill_null(0).to_numpy()]
        )
    if types.is_run_end_encoded(kind):
        runs = np.searchsorted(array.run_ends.to_numpy(), array.offset + np.arange(count), "right")
        return np.asarray(_sizes(array.values, allowance)[runs])
    sizes = np.full(count, float(each)) + _contents(array, allowance)
    return np.asarray(np.minimum(sizes, allowance.left + 1))  # so that sums of them stay exact


def _contents(array: Any, allowance: Allowance) -> Any:
    kind, types = array.type, pa.types
    if kind in _TEXTS or types.is_fixed_size_binary(kind):
        return pc.binary_length(array).fill_null(0).to_numpy()
    if types.is_string_view(kind) or types.is_binary_view(kind):
        views = np.frombuffer(array.buffers()[1], "<u4", 4 * len(array), 16 * array.offset)
        return views[::4] * array.is_valid().to_numpy(zero_copy_only=False)
    if types.is_struct(kind) or types.is_union(kind):
        fields = (_sizes(array.field(i), allowance) for i in range(kind.num_fields))
        return sum(fields if types.is_struct(kind) else (each.max(initial=0) for each in fields))
    if not kind.num_fields:
        return 0
    starts, ends = _spans(array)
    before = np.concatenate([[0], _sizes(array.values, allowance).cumsum()])
    return np.maximum(before.take(ends, mode="clip") - before.take(starts, mode="clip"), 0)


def _spans(lists: Any) -> tuple[Array, Array]:
    """Where each list starts and ends among all their items."""
    if pa.types.is_fixed_size_list(lists.type):
        offsets = (lists.offset + np.arange(len(lists) + 1)) * lists.type.list_size
    else:
        offsets = lists.offsets.to_numpy().astype(np.int64)
    if hasattr(lists, "sizes"):
        return offsets, offsets + lists.sizes.to_numpy()
    return offsets[:-1], offsets[1:]
