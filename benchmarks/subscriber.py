"""The far end of a workload, which holds every result to OpenCV's as it counts it."""

import functools
import json
import time
from collections.abc import Callable, Sequence
from typing import Any, Self

import cv2
import numpy as np
import zmq

from benchmarks import workload
from benchmarks.contest import Measurement
from benchmarks.harness import STALL_TIMEOUT, START_TIMEOUT
from benchmarks.part import Failure

POLL_MS = 100
_WARM_UP = 1.0


@functools.cache
def results_of(camera: int, shape: Sequence[int] = workload.SHAPE) -> list[np.ndarray]:
    return [workload.with_opencv(frame) for frame in workload.frames(camera, shape)]


class Checker:
    """Raises `Failure` at the first result that is wrong, missing or out of order.

    `tolerance` is in grey levels; None is for a contender that sends no pixels. `expected` gives
    the results that a camera's frames cycle through.
    """

    def __init__(
        self,
        cameras: int,
        tolerance: int | None,
        *,
        lossless: bool = True,
        expected: Callable[[int], Sequence[Any]] = results_of,
    ) -> None:
        self.cameras = cameras
        self.verified = 0  # results compared with OpenCV's
        self.largest_error = 0
        self.fields: dict[str, Any] = {}  # of the last result
        self._tolerance, self._lossless = tolerance, lossless
        self._expected = [expected(camera) for camera in range(cameras)]
        self._next = dict.fromkeys(range(cameras), 0)

    def check(self, header: bytes, payload: bytes | memoryview = b"") -> int:
        """Check a result in the numpy or the json format, and return its camera's number."""
        try:
            fields = json.loads(header)
            if payload:
                fields["data"] = np.frombuffer(payload, fields["dtype"]).reshape(fields["shape"])
        except (ValueError, KeyError, TypeError) as error:
            raise Failure(f"a result is unusable ({error!r}): {header[:200]!r}") from error
        return self.check_row(fields)

    def check_row(self, fields: dict[str, Any]) -> int:
        try:
            camera, frame = fields["camera"], fields["frame"]
            due = self._next[camera]
            if frame < due or (frame > due and self._lossless):
                raise Failure(f"camera {camera}: frame {frame} came when {due} was due")
            self._next[camera], self.fields = frame + 1, fields
            if self._tolerance is None:
                return camera
            problem = self.problem(fields, frame, self._expected[camera])
        except (KeyError, TypeError) as error:
            raise Failure(f"a result is unusable ({error!r}): {fields!r:.200}") from error
        if problem:
            raise Failure(f"camera {camera}, frame {frame}: {problem}")
        self.verified += 1
        return camera

    def problem(self, fields: dict[str, Any], frame: int, cycle: Sequence[Any]) -> str | None:
        """What is wrong with a result that came in its turn, if anything."""
        image, expected = fields["data"], cycle[frame % len(cycle)]
        if (image.dtype, image.shape) != (expected.dtype, expected.shape):
            return f"wrong type or shape: {image.dtype}, {image.shape}"
        # One pass and no temporaries: cheap enough to compare every pixel of every result.
        difference = int(cv2.norm(image, expected, cv2.NORM_INF))
        self.largest_error = max(self.largest_error, difference)
        if difference > (allowed := self._tolerance or 0):
            return f"{difference} grey levels from OpenCV's result, where {allowed} is allowed"
        return None


class Subscriber:
    """A bound PULL socket. While nothing arrives it calls `watch`, which may raise `Failure`."""

    def __init__(self, checker: Checker, watch: Callable[[], None]) -> None:
        self._checker, self._watch = checker, watch
        self.arrived = 0  # when the last result did, in nanoseconds of CLOCK_MONOTONIC
        self.address = self._open()

    def _open(self) -> str:
        self._context = zmq.Context()
        self._socket = self._context.socket(zmq.PULL)
        # A long queue here would hide a slow reader from the sender, and be counted as speed later.
        self._socket.rcvhwm = 16
        self._socket.rcvtimeo = POLL_MS
        self._socket.bind("tcp://127.0.0.1:*")
        return self._socket.last_endpoint.decode()

    def _take(self) -> int | None:
        """As `receive`, but None if nothing comes within `POLL_MS`."""
        try:
            header, *rest = self._socket.recv_multipart(copy=False)
        except zmq.Again:
            return None
        self.arrived = time.monotonic_ns()
        if len(rest) > 1:
            raise Failure(f"a result has {1 + len(rest)} parts, where the numpy recipe has 2")
        return self._checker.check(header.bytes, rest[0].buffer if rest else b"")

    def receive(self, timeout: float = STALL_TIMEOUT) -> int:
        """Wait for one result, check it, and return its camera's number."""
        deadline = time.monotonic() + timeout
        while (camera := self._take()) is None:
            self._watch()
            if time.monotonic() > deadline:
                raise Failure(f"no result for {timeout:.0f} s")
        return camera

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

    def measure(self, seconds: float) -> Measurement:
        """The rate once it has settled, and how hard this process worked for it."""
        self.warm_up(min(_WARM_UP, seconds))
        clocks = time.monotonic, time.thread_time, time.process_time
        before = np.array([clock() for clock in clocks])
        rate = self.rate(seconds)
        elapsed, thread, process = ([clock() for clock in clocks] - before).tolist()
        loads = thread / elapsed, max(process - thread, 0) / elapsed
        return Measurement(rate, self._checker.verified, self._checker.largest_error, *loads)

    def discard(self) -> None:
        """Make room for a sender that is draining."""
        if self._socket.poll(POLL_MS):
            self._socket.recv_multipart(copy=False)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._context.destroy(linger=0)
