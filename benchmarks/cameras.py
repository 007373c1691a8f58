"""Throughput on the camera workload: streamgpu, its peers, and the ceiling that TCP sets."""

import statistics
import time
from collections.abc import Callable
from dataclasses import dataclass
from importlib.util import find_spec
from typing import Any

from benchmarks import peers, publishers, workload
from benchmarks.daemon import Daemon
from benchmarks.harness import Harness
from benchmarks.part import Failure, Options, Report, progress
from benchmarks.subscriber import Checker, Subscriber
from streamgpu.service.allocator import keep_large_blocks

SECONDS = 3
_WARM_UP = 1.0


@dataclass(frozen=True)
class Contender:
    device: str
    tolerance: int | None  # grey levels from OpenCV's result
    program: Callable[[list[str], str], None] | None = None  # None is streamgpu
    needs: tuple[str, ...] = ()


CONTENDERS = {
    "ceiling": Contender("cpu", None, peers.ceiling),
    "streamgpu-cuda": Contender("cuda", 1),
    "streamgpu-cpu": Contender("cpu", 1),
    "opencv-threads": Contender("cpu", 1, peers.opencv_threads),
    "cupy-loop": Contender("cuda", peers.CUPY_TOLERANCE, peers.cupy_loop, ("cupy",)),
    "cupy-threads": Contender("cuda", peers.CUPY_TOLERANCE, peers.cupy_threads, ("cupy",)),
    "holoscan": Contender("cuda", peers.CUPY_TOLERANCE, peers.holoscan, ("cupy", "holoscan")),
}

# Who, against whom, and the least ratio of their rates.
_TARGETS = [
    ("streamgpu-cuda", "ceiling", 0.70),
    ("streamgpu-cuda", "opencv-threads", 1.0),
    ("streamgpu-cuda", "cupy-loop", 1.0),
    ("streamgpu-cuda", "cupy-threads", 1.0),
    ("streamgpu-cuda", "holoscan", 1.0),
    ("streamgpu-cpu", "opencv-threads", 0.85),
]


@dataclass(frozen=True)
class Measurement:
    rate: float
    verified: int
    largest_error: int
    subscriber_load: float  # in cores; near 1, the subscriber set the rate


def run(options: Options) -> Report:
    seconds = options.seconds or SECONDS
    report = Report(
        f"{options.cameras} x 1080p over TCP; gray, 5x5 Gaussian, area resize; "
        f"{options.rounds} x {seconds:g} s"
    )
    keep_large_blocks()  # this process is the subscriber, which must not be the bottleneck

    entered: dict[str, list[Measurement]] = {}
    for name in options.select(CONTENDERS):
        if reason := _unavailable(CONTENDERS[name], options.device):
            report.skip(name, reason)
        else:
            entered[name] = []

    # Contenders take turns, so that a drift in the host's speed touches all of them alike.
    for _ in range(options.rounds):
        for name in list(entered):
            try:
                entered[name].append(measure(name, options.cameras, seconds))
                progress(f"{name}: {entered[name][-1].rate:,.0f} frames/s")
            except Failure as failure:
                progress(f"{name}: failed: {str(failure).splitlines()[0]}")
                report.check(name, str(failure))
                del entered[name]

    rates = {name: statistics.median(m.rate for m in rounds) for name, rounds in entered.items()}
    report.rows = [_row(name, rounds, rates) for name, rounds in entered.items()]
    if entered:
        report.check("each contender in the table: no frame wrong, missing or out of order", None)
    _judge(report, rates)
    return report


def measure(name: str, cameras: int, seconds: float) -> Measurement:
    """Time one contender, with publishers of its own so that every frame from 0 must arrive."""
    contender = CONTENDERS[name]
    checker = Checker(cameras, contender.tolerance)
    with Harness() as harness, Subscriber(checker, harness.require_running) as subscriber:
        addresses = publishers.start_cameras(harness, cameras)
        if contender.program:
            harness.start(name, contender.program, addresses, subscriber.address)
        else:
            Daemon(harness, workload.config(addresses, subscriber.address), contender.device)
        subscriber.warm_up(min(_WARM_UP, seconds))

        started, worked = time.monotonic(), time.thread_time()
        rate = subscriber.rate(seconds)
        load = (time.thread_time() - worked) / (time.monotonic() - started)
    return Measurement(rate, checker.verified, checker.largest_error, load)


def _unavailable(contender: Contender, device: str) -> str | None:
    if contender.device == "cuda" and device != "cuda":
        return "needs --device cuda"
    missing = [module for module in contender.needs if not find_spec(module)]
    return f"not installed: {', '.join(missing)}" if missing else None


def _row(name: str, rounds: list[Measurement], rates: dict[str, float]) -> dict[str, Any]:
    row: dict[str, Any] = {"contender": name, "frames/s": round(rates[name])}
    if len(rounds) > 1:
        row["slowest"] = round(min(m.rate for m in rounds))
        row["fastest"] = round(max(m.rate for m in rounds))
    row["GB/s in"] = rates[name] * workload.FRAME_BYTES / 1e9
    if "ceiling" in rates:
        row["of ceiling"] = rates[name] / rates["ceiling"]
    row["verified"] = sum(m.verified for m in rounds)
    row["max error"] = max(m.largest_error for m in rounds) if row["verified"] else None
    row["subscriber load"] = max(m.subscriber_load for m in rounds)
    return row


def _judge(report: Report, rates: dict[str, float]) -> None:
    for ours, theirs, least in _TARGETS:
        if ours not in rates:
            continue
        relation = "faster than" if least == 1 else f"at least {least:.0%} of"
        claim = f"{ours} is {relation} {theirs}"
        if theirs in rates:
            ratio = rates[ours] / rates[theirs]
            report.target(claim, ratio >= least, f"{ratio:.3f}x")
        else:
            report.skip(claim, f"{theirs} was not measured")
