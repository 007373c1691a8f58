"""Simulated cameras: each is a thread with a ZeroMQ socket of its own."""

import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from itertools import cycle

import cv2
import numpy as np

from streamgpu.client import Publisher, Rejected
from streamgpu.model.schema import Array

NAMES = "door", "garage", "street", "yard"
WIDTH, HEIGHT, RATE = 640, 360, 30
_COLORS = (255, 230, 200), (150, 255, 255), (200, 255, 200)


def scene(seed: int, objects: int) -> Iterator[Array]:
    """Discs that cross a textured, noisy ground, each in a lane of its own."""
    random = np.random.default_rng(seed)
    texture = cv2.resize(random.uniform(50, 130, (HEIGHT // 12, WIDTH // 12, 3)), (WIDTH, HEIGHT))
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


@contextmanager
def filming(address: str) -> Iterator[None]:
    stopping = threading.Event()
    threads = [
        threading.Thread(target=_film, args=(address, name, scene(i, 1 + i % 3), stopping))
        for i, name in enumerate(NAMES)
    ]
    for thread in threads:
        thread.start()
    try:
        yield
    finally:
        stopping.set()
        for thread in threads:
            thread.join()


def _film(address: str, name: str, frames: Iterator[Array], stopping: threading.Event) -> None:
    with Publisher(address, socket="req", source=name, timeout=1, linger=0) as publisher:
        due = time.monotonic()
        for frame in frames:
            with suppress(TimeoutError, Rejected):  # the daemon's log says why
                publisher.send(frame, time=time.time())
            due = max(due + 1 / RATE, time.monotonic())
            if stopping.wait(due - time.monotonic()):
                return
