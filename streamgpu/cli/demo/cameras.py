"""Simulated cameras, each with a ZeroMQ socket of its own."""

import time
from collections.abc import Iterator
from contextlib import AbstractContextManager
from functools import partial
from itertools import cycle

import cv2
import numpy as np

from streamgpu.cli.demo.senders import Sender, running
from streamgpu.client import Publisher
from streamgpu.model.schema import Array

CONFIG, ENDS = "motion.yaml", ("MOTION_INPUT", "MOTION_OUTPUT")
NAMES = "door", "garage", "street", "yard"
WIDTH, HEIGHT, RATE = 640, 360, 30
ABOUT = f"{len(NAMES)} of {WIDTH}x{HEIGHT} at {RATE} frames/s"
_COLORS = (255, 230, 200), (150, 255, 255), (200, 255, 200)


def scene(seed: int, objects: int) -> Iterator[Array]:
    """Discs that cross a noisy, unevenly lit road, each in a lane of its own."""
    random = np.random.default_rng(seed)
    light = cv2.resize(
        random.uniform(0.7, 1.3, (3, 5)), (WIDTH, HEIGHT), None, 0, 0, cv2.INTER_CUBIC
    )
    texture = light[..., None] * np.roll([88, 72, 58], seed)
    for edge in np.arange(objects + 1) + 0.5:
        y = round(HEIGHT * edge / (objects + 1))
        texture[y - 2 : y + 2, np.arange(WIDTH) % 80 < 44] += 45
    grounds = [(texture + random.integers(-6, 7, texture.shape)).astype(np.uint8) for _ in range(5)]
    radii, speeds = random.integers(18, 28, objects), random.integers(7, 12, objects)
    for number, ground in enumerate(cycle(grounds)):
        frame = ground.copy()
        for lane, (radius, speed) in enumerate(zip(radii.tolist(), speeds.tolist(), strict=True)):
            # They start out of sight, as the first frame is taken for the background.
            x = number * speed % (WIDTH + 200) - 40
            centre = WIDTH - x if lane % 2 else x, HEIGHT * (lane + 1) // (objects + 1)
            cv2.circle(frame, centre, radius, _COLORS[lane], cv2.FILLED)
        yield frame


def sending(address: str) -> AbstractContextManager[None]:
    def camera(name: str, frames: Iterator[Array]) -> Sender:
        own = partial(Publisher, address, socket="req", source=name, timeout=1, linger=0)
        return own, lambda to: to.send(next(frames), time=time.time())

    return running([camera(name, scene(i, 1 + i % 3)) for i, name in enumerate(NAMES)], RATE)
