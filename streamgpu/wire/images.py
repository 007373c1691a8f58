"""Image files to pixels, by OpenCV, which is imported only once one arrives."""

import numpy as np

from streamgpu.model.errors import Rejected
from streamgpu.model.schema import Array
from streamgpu.wire.parts import Part


def decompress(file: Part, kind: str) -> Array:
    """Grey, BGR or BGRA, at the file's own depth. Check the file's size against the limit first."""
    import cv2

    try:
        pixels = cv2.imdecode(np.frombuffer(file, np.uint8), cv2.IMREAD_UNCHANGED)
    except cv2.error:
        pixels = None
    if pixels is None:
        raise Rejected("undecodable", f"the {kind} image is damaged, or of an unsupported kind")
    return pixels
