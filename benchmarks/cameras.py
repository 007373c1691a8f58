"""Throughput on the camera workload: streamgpu, its peers, and the ceiling that TCP sets."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from benchmarks import contest, peers, publishers, workload
from benchmarks.contest import Measurement
from benchmarks.daemon import Daemon
from benchmarks.harness import Harness
from benchmarks.internals import keep_large_blocks
from benchmarks.part import Options, Report, unavailable
from benchmarks.subscriber import Checker, Subscriber

SECONDS = 3


@dataclass(frozen=True)
class Contender:
    device: str | None  # None is whichever is being measured
    tolerance: int | None  # grey levels from OpenCV's result
    program: Callable[[list[str], str], None] | None = None  # None is streamgpu
    needs: tuple[str, ...] = ()
    binds: bool = False  # one socket, to which every camera connects


CONTENDERS = {
    "ceiling": Contender("cpu", None, peers.ceiling),
    "streamgpu-cuda": Contender("cuda", 1),
    "one-socket": Contender(None, 1, binds=True),
    "streamgpu-cpu": Contender("cpu", 1),
    "opencv-threads": Contender("cpu", 1, peers.opencv_threads),
    "cupy-loop": Contender("cuda", peers.CUPY_TOLERANCE, peers.cupy_loop, ("cupy",)),
    "cupy-threads": Contender("cuda", peers.CUPY_TOLERANCE, peers.cupy_threads, ("cupy",)),
    "holoscan": Contender("cuda", peers.CUPY_TOLERANCE, peers.holoscan, ("cupy", "holoscan")),
}
CASES = tuple(CONTENDERS)

# Who, against whom, and the least ratio of their rates.
_TARGETS = [
    ("streamgpu-cuda", "ceiling", 0.80),
    ("streamgpu-cuda", "opencv-threads", 1.0),
    ("streamgpu-cuda", "cupy-loop", 1.0),
    ("streamgpu-cuda", "cupy-threads", 1.0),
    ("streamgpu-cuda", "holoscan", 1.0),
    ("streamgpu-cpu", "opencv-threads", 0.85),
]


def run(options: Options) -> Report:
    seconds = options.seconds or SECONDS
    report = Report(
        f"{options.cameras} x 1080p over TCP; gray, 5x5 Gaussian, area resize; "
        f"{options.rounds} x {seconds:g} s"
    )
    keep_large_blocks()  # this process is the subscriber, which must not be the bottleneck

    cases = {name: unavailable(options, c.device, c.needs) for name, c in CONTENDERS.items()}
    found = contest.take_turns(
        report, options, cases, lambda name: measure(name, options.cameras, seconds, options.device)
    )
    rates = contest.tabulate(report, found, "ceiling", frame_bytes=workload.FRAME_BYTES)
    for target in *_TARGETS, ("one-socket", f"streamgpu-{options.device}", 0.70):
        contest.judge(report, rates, *target)
    return report


def measure(name: str, cameras: int, seconds: float, device: str = "cuda") -> Measurement:
    """Time one contender, with publishers of its own so that every frame from 0 must arrive."""
    contender = CONTENDERS[name]
    device = contender.device or device
    checker = Checker(cameras, contender.tolerance)
    with Harness() as harness, Subscriber(checker, harness.require_running) as subscriber:
        if contender.binds:
            hub = f"tcp://127.0.0.1:{harness.port()}"
            waiting = publishers.start_each(harness, cameras, publishers.send_arrays, hub)
            Daemon(harness, workload.config([], subscriber.address, bind=hub), device)
            for camera in waiting:
                camera.release()
        else:
            addresses = publishers.start_cameras(harness, cameras)
            start_work(harness, contender.program, addresses, subscriber.address, device)
        return subscriber.measure(seconds)


def start_work(
    harness: Harness,
    program: Callable[[list[str], str], None] | None,
    cameras: list[str],
    subscriber: str,
    device: str,
    **changes: Any,
) -> None:
    """Start a peer's program, or else the daemon, with these changes to the workload's config."""
    if program:
        harness.start(program.__name__, program, cameras, subscriber)
    else:
        Daemon(harness, workload.config(cameras, subscriber) | changes, device)
