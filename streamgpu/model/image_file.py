"""An image that is still compressed, so that it is decoded only if, and where, it is needed."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal, TypeAlias

import numpy as np

from streamgpu.model.errors import Rejected
from streamgpu.model.lz4 import Compression, decompress
from streamgpu.model.schema import Array, DType

Kind: TypeAlias = Literal["JPEG", "PNG"] | Compression


@dataclass(slots=True)
class ImageFile:
    content: bytes | memoryview
    kind: Kind
    dtype: DType
    shape: tuple[int, ...]
    """Of its pixels, by its header: grey, BGR or BGRA."""
    is_plain: bool = False
    """A GPU may decode it. A JPEG must be baseline, grey or YCbCr, and have its own tables."""
    message: Sequence[bytes | memoryview] = ()
    """The parts that it came in, if it means nothing without them."""
    _address: int = 0

    @property
    def address(self) -> int:
        self._address = self._address or np.frombuffer(self.content, np.uint8).ctypes.data
        return self._address

    @property
    def nbytes(self) -> int:
        return len(self.content)

    def pixels(self) -> Array:
        if self.kind != "JPEG" and self.kind != "PNG":
            return decompress(self.kind, self.content, self.dtype, self.shape)
        import cv2  # only here, as a client may lack it

        try:
            pixels = cv2.imdecode(np.frombuffer(self.content, np.uint8), cv2.IMREAD_UNCHANGED)
        except cv2.error:
            pixels = None
        if pixels is None or (pixels.dtype, pixels.shape) != (self.dtype, self.shape):
            cause = f"the {self.kind} image is damaged, or of an unsupported kind"
            raise Rejected("undecodable", cause)
        return pixels


Placed: TypeAlias = tuple[ImageFile, int]
"""A file, and the address on a GPU that its pixels go to."""

Piece: TypeAlias = Array | ImageFile
"""One message's rows of a column. An array may have any strides, alignment and byte order.

In a job, several files are an array of objects."""
