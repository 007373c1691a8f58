"""The far end of the camera workload, which holds every result to OpenCV's as it counts it."""

import functools
import json
import time
from collections.abc import Callable
from typing import Self

import cv2
import numpy as np
import zmq

from benchmarks import workload
from benchmarks.harness import STALL_TIMEOUT, START_TIMEOUT
from benchmarks.part import Failure

_POLL_MS = 100


class Checker:
    """Raises `Failure` at the first result that is wrong, missing or out of order.

    `tolerance` is in grey levels; None is for a contender that sends no pixels.
    """

    def __init__(self, cameras: int, tolerance: int | None, *, lossless: bool = True) -> None:
        self.cameras = cameras
        self.verified = 0  # images compared with OpenCV's
        self.largest_error = 0
        self._tolerance, self._lossless = tolerance, lossless
        self._expected = [_expected(camera) for camera in range(cameras)]
        self._next = dict.fromkeys(range(cameras), 0)

    def check(self, header: bytes, payload: bytes | memoryview) -> int:
        """Check one result, and return its camera's number."""
        try:
            fields = json.loads(header)
            camera, frame = fields["camera"], fields["frame"]
            due = self._next[camera]
            layout = fields["dtype"], fields["shape"], len(payload)
        except (ValueError, KeyError, TypeError) as error:
            raise Failure(f"a result's header is unusable ({error!r}): {header[:200]!r}") from error
        if frame < due or (frame > due and self._lossless):
            raise Failure(f"camera {camera}: frame {frame} came when {due} was due")
        self._next[camera] = frame + 1
        if self._tolerance is None:
            return camera

        cycle = self._expected[camera]
        expected = cycle[frame % len(cycle)]
        if layout != ("uint8", list(expected.shape), expected.nbytes):
            raise Failure(f"camera {camera}, frame {frame}: wrong type, shape or size: {layout}")
        image = np.frombuffer(payload, np.uint8).reshape(expected.shape)
        # One pass and no temporaries: cheap enough to compare every pixel of every result.
        difference = int(cv2.norm(image, expected, cv2.NORM_INF))
        if difference > self._tolerance:
            raise Failure(
                f"camera {camera}, frame {frame}: {difference} grey levels from OpenCV's result, "
                f"where {self._tolerance} is allowed"
            )
        self.largest_error = max(self.largest_error, difference)
        self.verified += 1
        return camera


class Subscriber:
    """A bound PULL socket. While nothing arrives it calls `watch`, which may raise `Failure`."""

    def __init__(self, checker: Checker, watch: Callable[[], None]) -> None:
        self._checker, self._watch = checker, watch
        self._context = zmq.Context()
        self._socket = self._context.socket(zmq.PULL)
        # A long queue here would hide a slow reader from the sender, and be counted as speed later.
        self._socket.rcvhwm = 16
        self._socket.rcvtimeo = _POLL_MS
        self._socket.bind("tcp://127.0.0.1:*")
        self.address = self._socket.last_endpoint.decode()

    def receive(self, timeout: float = STALL_TIMEOUT) -> int:
        """Wait for one result, check it, and return its camera's number."""
        deadline = time.monotonic() + timeout
        while True:
            try:
                parts = self._socket.recv_multipart(copy=False)
                break
            except zmq.Again:
                self._watch()
                if time.monotonic() > deadline:
                    raise Failure(f"no result for {timeout:.0f} s") from None
        if len(parts) != 2:
            raise Failure(f"a result has {len(parts)} parts, where the numpy recipe has 2")
        return self._checker.check(parts[0].bytes, parts[1].buffer)

    def rate(self, seconds: float, timeout: float = STALL_TIMEOUT) -> float:
        """Results per second, over `seconds` or until every camera has had one, if that's later."""
        silent = set(range(self._checker.cameras))
        start, elapsed, count = time.monotonic(), 0.0, 0
        while silent or elapsed < seconds:
            if silent and elapsed > seconds + timeout:
                raise Failure(f"no result from cameras {sorted(silent)} for {elapsed:.0f} s")
            silent.discard(self.receive(timeout))
            count += 1
            elapsed = time.monotonic() - start
        return count / elapsed

    def warm_up(self, seconds: float) -> None:
        """Wait until results flow from every camera, and then for queues and pools to settle."""
        self.rate(0, START_TIMEOUT)
        self.rate(seconds)

    def discard(self) -> None:
        """Make room for a sender that is draining."""
        if self._socket.poll(_POLL_MS):
            self._socket.recv_multipart(copy=False)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._context.destroy(linger=0)


@functools.cache
def _expected(camera: int) -> list[np.ndarray]:
    return [workload.with_opencv(frame) for frame in workload.frames(camera)]
