"""The camera workload: 1080p BGR, to gray, a 5x5 Gaussian, and an area resize to 640x360."""

from collections.abc import Sequence
from typing import Any

import cv2
import numpy as np

SHAPE = (1080, 1920, 3)
FRAME_BYTES = SHAPE[0] * SHAPE[1] * SHAPE[2]
FACTOR = 3  # by which a frame of any size shrinks
VARIANTS = 7  # a prime, so that a stale buffer seldom holds the right picture by chance


def frames(camera: int, shape: Sequence[int] = SHAPE) -> list[np.ndarray]:
    """The pictures that a camera cycles through: noise, scrolling by a row each time.

    They are views of one array, so that sending them costs the cache no more than sending one.
    """
    height, *rest = shape
    scene = np.random.default_rng(camera).integers(0, 256, (height + VARIANTS, *rest), np.uint8)
    return [scene[top : top + height] for top in range(VARIANTS)]


def smoothed(frame: np.ndarray) -> np.ndarray:
    return cv2.GaussianBlur(cv2.cvtColor(frame, cv2.COLOR_BGR2GRAY), (5, 5), 0)


def with_opencv(frame: np.ndarray) -> np.ndarray:
    size = frame.shape[1] // FACTOR, frame.shape[0] // FACTOR
    return cv2.resize(smoothed(frame), size, interpolation=cv2.INTER_AREA)


def steps(shape: Sequence[int] = SHAPE) -> list[Any]:
    size = {"width": shape[1] // FACTOR, "height": shape[0] // FACTOR}
    return ["gray", {"gaussian": {"size": 5}}, {"resize": {**size, "method": "area"}}]


def config(cameras: list[str], subscriber: str, **input_settings: Any) -> dict[str, Any]:
    """The same work as a streamgpu pipeline, with nothing tuned."""
    return {
        "inputs": [{"socket": "pull", "connect": cameras, **input_settings}],
        "steps": steps(),
        "outputs": [{"socket": "push", "connect": subscriber, "format": "numpy"}],
    }
