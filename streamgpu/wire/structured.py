"""NumPy's structured and text types, from descriptions that can't be trusted.

They are built from checked pieces, as `np.dtype` would also make pointers to objects.
"""

import ast
import re
import sys
from contextlib import suppress
from functools import lru_cache
from typing import Any

import numpy as np

from streamgpu.model.errors import Rejected
from streamgpu.model.schema import Array, DType
from streamgpu.wire import arrays
from streamgpu.wire.parts import brief, to_name

_LONGEST_TEXT = 1 << 15
_DEEPEST = 8
_TEXT_OR_TIME = re.compile(
    r"[<>=|]?(?:[SUV][1-9]\d{0,5}|(?:[Mm]8|datetime64)\[[DhmsMYW]\]|[Mm]8\[[mun]s\]|datetime64\[[mun]s\])"
)
_RECORD_ARRAY = re.compile(r"\(numpy\.record, (.*)\)", re.DOTALL)


def is_described(description: object) -> bool:
    """Whether this is meant as a structured type: as `str(dtype)` or `dtype.descr` gives it."""
    return type(description) is list or (
        type(description) is str and description.startswith(("[", "{", "("))
    )


def parse(description: Any) -> DType:
    """Any type that a field may have."""
    with suppress(ValueError, TypeError, LookupError, SyntaxError, OverflowError, RecursionError):
        is_text = type(description) is str and is_described(description)
        return _from_text(description) if is_text else _build(description, 0)
    cause = "its fields must be numbers, times or text"
    raise Rejected("dtype", f"the dtype {brief(description)} is not supported; {cause}")


def check_text(array: Array) -> None:
    """NumPy takes any four bytes for a character, and fails only once the text is read."""
    for name in array.dtype.names or ():
        check_text(array[name])
    if array.dtype.kind == "U":
        characters = array.ravel().view(f"{array.dtype.byteorder}u4")
        if characters.max(initial=0) > sys.maxunicode:
            cause = f"text of the dtype {array.dtype} isn't Unicode; check its byte order"
            raise Rejected("undecodable", cause)


@lru_cache(maxsize=64)
def _from_text(text: str) -> DType:
    if len(text) > _LONGEST_TEXT:
        raise ValueError
    inner = _RECORD_ARRAY.fullmatch(text)
    return _build(ast.literal_eval(inner[1] if inner else text), 0)


def _build(description: Any, depth: int) -> DType:
    if depth > _DEEPEST:
        raise ValueError
    if type(description) in (str, bytes):
        name = to_name(description)
        return np.dtype(name) if _TEXT_OR_TIME.fullmatch(name) else arrays.parse_dtype(name)
    if type(description) is tuple:
        return _shaped(*description, depth=depth + 1)
    if type(description) is dict:
        names, offsets, size = (description[key] for key in ("names", "offsets", "itemsize"))
        types = [_build(format, depth + 1) for format in description["formats"]]
    else:
        names, offsets, types, size = [], [], [], 0
        for name, *rest in description:
            dtype = _shaped(*rest, depth=depth + 1)
            if name:  # one without is a gap, for alignment
                names.append(to_name(name))
                offsets.append(size)
                types.append(dtype)
            size += dtype.itemsize
    # Fields that overlap would take more memory as columns than the message has.
    if not names or sum(dtype.itemsize for dtype in types) > size:
        raise ValueError
    return np.dtype({"names": names, "formats": types, "offsets": offsets, "itemsize": size})


def _shaped(description: Any, shape: Any = (), *, depth: int) -> DType:
    sizes = arrays.parse_shape(list(shape) if type(shape) is tuple else shape)
    if 0 in sizes:
        raise ValueError
    return np.dtype((_build(description, depth), sizes))
