"""Detectors' compression, on the CPU.

`lz4` and `bslz4` are a header and a chain of LZ4 blocks, each after its length. `bslz4` shuffles
the bits of each block's pixels first. A `bare lz4` frame is one block and nothing else.
"""

import math
import struct
from importlib import import_module
from typing import Any, Literal, NamedTuple, TypeAlias

import numpy as np

from streamgpu.model.errors import Rejected
from streamgpu.model.schema import Array, DType

Compression: TypeAlias = Literal["bslz4", "lz4", "bare lz4"]

_HEADER, _LENGTH = struct.Struct(">QI"), struct.Struct(">I")
_MOST_BLOCKS = 1 << 20  # as Python takes a step for each


class Chain(NamedTuple):
    """What a frame's header says of its blocks."""

    block_bytes: int
    body: int
    """The bytes that the blocks hold together."""
    tail: int
    """Those of the last few pixels, which `bslz4` leaves as they are."""

    @property
    def blocks(self) -> int:
        return -(-self.body // self.block_bytes)


def read_chain(kind: str, content: bytes | memoryview, dtype: DType, size: int) -> Chain:
    """For a frame that should have `size` bytes."""
    if len(content) < _HEADER.size:
        raise _damaged(kind)
    total, block_bytes = _HEADER.unpack_from(content)
    if total != size:
        raise Rejected("mismatch", f"the frame should have {size} bytes, but {kind} holds {total}")
    unit = 8 * dtype.itemsize if kind == "bslz4" else 1
    if not block_bytes or block_bytes % unit or size // block_bytes > _MOST_BLOCKS:
        raise Rejected("undecodable", f"{kind} blocks can't have {block_bytes} bytes")
    tail = size % unit
    return Chain(min(block_bytes, max(size - tail, unit)), size - tail, tail)


def decompress(
    kind: str, content: bytes | memoryview, dtype: DType, shape: tuple[int, ...]
) -> Array:
    view, size = memoryview(content), math.prod(shape) * dtype.itemsize
    if kind == "bare lz4":
        return np.frombuffer(_block(view, size), dtype).reshape(shape)
    chain = read_chain(kind, view, dtype, size)
    ends = _ends(kind, view, chain)  # which bitshuffle would follow out of bounds
    if kind == "bslz4":
        blocks, pixels = np.frombuffer(view[_HEADER.size :], np.uint8), chain.block_bytes
        unshuffled = _library("bitshuffle").decompress_lz4
        try:
            return np.asarray(unshuffled(blocks, shape, dtype, pixels // dtype.itemsize))
        except RuntimeError:
            raise _damaged(kind) from None
    parts = []
    for at, start, end in zip(range(0, size, chain.block_bytes), ends, ends[1:], strict=False):
        block, wanted = view[start + _LENGTH.size : end], min(chain.block_bytes, size - at)
        parts.append(block if len(block) == wanted else _block(block, wanted))
    return np.frombuffer(b"".join(parts), dtype).reshape(shape)


def _ends(kind: str, content: memoryview, chain: Chain) -> list[int]:
    """Of the header, and of each block."""
    ends, length_at = [at := _HEADER.size], _LENGTH.unpack_from
    try:
        ends += [at := at + 4 + length_at(content, at)[0] for _ in range(chain.blocks)]
    except struct.error:
        raise _damaged(kind) from None
    if at + chain.tail > len(content):
        raise _damaged(kind)
    return ends


def _block(block: memoryview, size: int) -> bytes:
    library = _library("lz4.block")
    try:
        made: bytes = library.decompress(block, uncompressed_size=size)
    except library.LZ4BlockError:
        made = b""
    if len(made) != size:
        raise _damaged("lz4")
    return made


def _damaged(kind: str) -> Rejected:
    return Rejected("undecodable", f"the {kind} frame is truncated or damaged")


def _library(name: str) -> Any:
    try:
        return import_module(name)
    except ImportError:
        cause = "decompressing a detector's frames on the CPU needs streamgpu's extra `dectris`"
        raise Rejected("format", f"{cause}: pip install bitshuffle lz4") from None
