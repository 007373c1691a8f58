"""The camera workload over shared memory, beside the rate at which PCIe takes frames."""

import itertools
import os
import time
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from benchmarks import contest, pcie, publishers, workload
from benchmarks.contest import Measurement
from benchmarks.daemon import Daemon
from benchmarks.harness import Harness, ask
from benchmarks.internals import keep_large_blocks
from benchmarks.part import Options, Report, unavailable
from benchmarks.subscriber import POLL_MS, Checker, Subscriber
from streamgpu import client

SECONDS = 3


@dataclass(frozen=True)
class Case:
    in_place: bool
    shared_results: bool


_DAEMONS = {"in-place": Case(True, True), "copied": Case(False, True), "tcp-out": Case(True, False)}
CASES = ("pinned-upload", *_DAEMONS)
_numbers = itertools.count()


class PictureChecker(Checker):
    """Each frame says which of its camera's pictures it holds.

    Every fourth line is compared, a different one each time, as all of them would set the rate.
    """

    def problem(self, fields: dict[str, Any], frame: int, cycle: Sequence[Any]) -> str | None:
        lines = slice(frame % 4, None, 4)
        expected = cycle[fields["picture"][0]]
        return super().problem({"data": fields["data"][lines]}, 0, [expected[lines]])


class SharedSubscriber(Subscriber):
    def _open(self) -> str:
        self._client = client.Subscriber(_new_address(), socket="pull", bind=True)
        return self._client.address

    def _take(self) -> int | None:
        try:
            row = self._client.receive(POLL_MS / 1000)
        except TimeoutError:
            return None
        self.arrived = time.monotonic_ns()
        return self._checker.check_row(row)

    def __exit__(self, *_: object) -> None:
        self._client.close()


def run(options: Options) -> Report:
    seconds = options.seconds or SECONDS
    report = Report(
        f"{options.cameras} x 1080p over shared memory, on {options.device}; gray, 5x5 Gaussian, "
        f"area resize; {options.rounds} x {seconds:g} s"
    )
    report.notes.append("tcp-out: frames in place, with the results over TCP")
    keep_large_blocks()

    def measure_case(name: str) -> Measurement:
        if name == "pinned-upload":
            return Measurement(ask(name, pcie.upload_rate, seconds / 6))
        return measure(_DAEMONS[name], options.cameras, seconds, options.device)

    cases = {name: unavailable(options, None if name in _DAEMONS else "cuda") for name in CASES}
    found = contest.take_turns(report, options, cases, measure_case)
    rates = contest.tabulate(report, found, "pinned-upload", frame_bytes=workload.FRAME_BYTES)
    contest.judge(report, rates, "in-place", "pinned-upload", 0.90)
    return report


def measure(case: Case, cameras: int, seconds: float, device: str) -> Measurement:
    kind, hub = SharedSubscriber if case.shared_results else Subscriber, _new_address()
    with Harness() as harness, kind(PictureChecker(cameras, 1), harness.require_running) as far_end:
        publishers.start_each(harness, cameras, send, hub, case.in_place)
        config = workload.config([], far_end.address, bind=hub)
        if case.shared_results:
            del config["outputs"][0]["format"]
        Daemon(harness, config, device)
        return far_end.measure(seconds)


def send(camera: int, hub: str, in_place: bool) -> None:
    """Flat out. In place, a buffer is filled only once, as a camera would do that, not the CPU."""
    pictures = workload.frames(camera)
    by_corner = {picture[0, :4].tobytes(): number for number, picture in enumerate(pictures)}
    with client.Publisher(hub, source=f"camera-{camera}") as publisher:
        for number in itertools.count():
            picture = [number % len(pictures)]  # a list, as a buffer's is known only in the block
            labels = {"camera": camera, "frame": number, "picture": picture}
            if not in_place:
                publisher.send(pictures[picture[0]], **labels)
                continue
            with publisher.frame(workload.SHAPE, **labels) as array:
                if (held := by_corner.get(array[0, :4].tobytes())) is None:
                    array[:] = pictures[picture[0]]
                else:
                    picture[0] = held


def _new_address() -> str:
    return f"shm://benchmark-{os.getpid()}-{next(_numbers)}"
