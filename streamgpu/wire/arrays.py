"""Arrays as raw bytes, described by a dtype and a shape that can't be trusted."""

import math
from collections.abc import Mapping
from typing import Any, Literal, TypeAlias

import numpy as np

from streamgpu.model.errors import Rejected
from streamgpu.model.message import MessageLimits
from streamgpu.model.schema import Array, DType
from streamgpu.wire.limits import check_pixels
from streamgpu.wire.parts import Part, brief

Order: TypeAlias = Literal["C", "F"]

_MAX_DIMENSIONS = 16
_MAX_ITEMS = 1 << 56  # NumPy refuses a shape whose size overflows, even if another axis is empty

_NUMBERS = [np.dtype(code) for code in "?bBhHiIqQefdFD"]
_BYTE = np.dtype(np.uint8)

# Text from the wire is looked up here and never given to np.dtype, which parses a whole language.
_DTYPES: Mapping[str, DType] = {
    spelling: np.dtype(spelling)
    for spelling in (
        *(dtype.name for dtype in _NUMBERS),
        *(order + dtype.str[1:] for dtype in _NUMBERS for order in ("", *"<>=|")),
        *(order + dtype.char for dtype in _NUMBERS for order in ("", *"<>=|")),
        *("int", "float", "double", "complex"),
    )
}
# str(dtype) takes longer than all the rest of encoding a frame.
_NAMES: Mapping[DType, str] = {dtype: str(dtype) for dtype in _DTYPES.values()}


def parse_dtype(spelling: object) -> DType:
    if type(spelling) is str and spelling in _DTYPES:
        return _DTYPES[spelling]
    raise Rejected(
        "dtype",
        f"the dtype {brief(spelling)} is not supported; "
        "send booleans, integers, floats or complex numbers, such as 'uint8' or '<f4'",
    )


def dtype_name(dtype: DType) -> str | None:
    """The name that `parse_dtype` reads, or None if it would refuse this dtype."""
    return _NAMES.get(dtype)


def parse_shape(shape: Any) -> tuple[int, ...]:
    if type(shape) is int:
        shape = [shape]
    if type(shape) is not list or len(shape) > _MAX_DIMENSIONS:
        cause = f"the shape {brief(shape)} is not a list of at most {_MAX_DIMENSIONS} sizes"
        raise Rejected("undecodable", cause)
    items = 1
    for size in shape:
        if type(size) is not int or size < 0:
            cause = f"the shape {brief(shape)} must hold only whole numbers, none negative"
            raise Rejected("undecodable", cause)
        items *= size or 1
    if items > _MAX_ITEMS:
        raise Rejected("mismatch", f"the shape {brief(shape)} is too large for any payload")
    return tuple(shape)


def check_image_size(shape: tuple[int, ...], limits: MessageLimits) -> None:
    if len(shape) == 2 or (len(shape) == 3 and shape[2] <= 4):
        check_pixels(shape[0], shape[1], limits)


def view(payload: Part, dtype: DType, shape: tuple[int, ...], order: Order = "C") -> Array:
    """The payload as an array, in place."""
    size = math.prod(shape) * dtype.itemsize
    if size != len(payload):
        raise Rejected(
            "mismatch",
            f"the header describes {dtype!s:.200}{list(shape)}, which is {size} bytes, "
            f"but the payload has {len(payload)}",
        )
    # Unlike np.ndarray(buffer=...), this holds the buffer for as long as the array lives.
    return np.frombuffer(payload, dtype).reshape(shape, order=order)


def raw(array: Array) -> memoryview:
    """The array's bytes in C order: in place if they lie that way, or else a copy."""
    return array.ravel().view(_BYTE).data
