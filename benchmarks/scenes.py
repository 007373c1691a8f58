"""Pictures like a camera's, for work whose speed depends on what they show."""

import functools
import os
from pathlib import Path

import cv2
import numpy as np

from benchmarks import workload

VIDEO = "video/car-detection.mp4"
_FIRST_CAR = 54  # the last frame before it drives in
_NOISE = 3  # grey levels, as from a good sensor
_OBJECTS = 6


def video() -> Path | None:
    """The real video, if `STREAMGPU_TEST_DATA` names a folder that has it."""
    folder = os.environ.get("STREAMGPU_TEST_DATA")
    return path if folder and (path := Path(folder, VIDEO)).is_file() else None


def decode(path: Path, most: int | None = None) -> list[np.ndarray]:
    capture = cv2.VideoCapture(str(path))
    frames: list[np.ndarray] = []
    while len(frames) != most and (frame := capture.read()[1]) is not None:
        frames.append(frame)
    return frames


def clip(length: int, shape: tuple[int, ...] = workload.SHAPE) -> np.ndarray:
    """Things moving before a fixed camera: the real video scaled up, or else a drawn scene."""
    height, width, _ = shape
    frames = np.empty((length, *shape), np.uint8)
    if path := video():
        for frame, small in zip(frames, decode(path, _FIRST_CAR + length)[-length:], strict=True):
            cv2.resize(small, (width, height), frame, interpolation=cv2.INTER_CUBIC)
        return frames

    random = np.random.default_rng(0)
    backdrop = cv2.resize(random.integers(60, 160, (9, 16, 3), np.uint8), (width, height))
    noisy = [_with_noise(backdrop, seed) for seed in range(3)]
    starts = random.uniform(0, 1, (_OBJECTS, 2))
    speeds = random.uniform(-0.01, 0.01, (_OBJECTS, 2))
    for number, frame in enumerate(frames):
        frame[:] = noisy[number % len(noisy)]
        for x, y in ((starts + number * speeds) % 1 * (width, height)).astype(int).tolist():
            cv2.ellipse(frame, (x, y), (height // 6, height // 10), 0, 0, 360, (230, 240, 250), -1)
    return frames


@functools.cache
def jpeg_files(count: int, quality: int) -> list[bytes]:
    """1080p files of scikit-image's photograph of an astronaut, each of another part of it."""
    import skimage.data

    photograph = cv2.cvtColor(skimage.data.astronaut(), cv2.COLOR_RGB2BGR)
    height, width, _ = workload.SHAPE
    files = []
    for number in range(count):
        part = photograph[4 * number :, 4 * number :]
        frame = cv2.resize(part, (width, height), interpolation=cv2.INTER_CUBIC)
        settings = [cv2.IMWRITE_JPEG_QUALITY, quality]
        files.append(cv2.imencode(".jpg", _with_noise(frame, number), settings)[1].tobytes())
    return files


def _with_noise(frame: np.ndarray, seed: int) -> np.ndarray:
    cv2.setRNGSeed(seed + 1)
    noise = np.empty((len(frame), frame[0].size), np.int16)  # one channel, as `randn` fills one
    cv2.randn(noise, 0, _NOISE)
    return cv2.add(frame, noise.reshape(frame.shape), dtype=cv2.CV_8U)
