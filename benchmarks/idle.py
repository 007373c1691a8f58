"""What the daemon costs before there is work: its time to start, and its CPU time while idle."""

import statistics
import time

from benchmarks import contest, publishers, workload
from benchmarks.daemon import Daemon
from benchmarks.harness import START_TIMEOUT, Harness
from benchmarks.part import Options, Report
from benchmarks.subscriber import Checker, Subscriber

SECONDS = 3  # CPU time is counted in hundredths of a second
# Each case's column, and the figure that it must stay under.
CASES = {"idle-cpu": ("% of a core", 2), "warm-start": ("seconds to the first result", 2)}
_SETTLE = 0.3


def run(options: Options) -> Report:
    seconds = options.seconds or SECONDS
    report = Report(f"one 1080p frame on {options.device}, and then none for {seconds:g} s")
    is_warm = False

    def measure_case(name: str) -> float:
        nonlocal is_warm
        if name == "warm-start" and not is_warm:
            measure(options.device, 0)  # fills the kernel cache
        start, load = measure(options.device, seconds if name == "idle-cpu" else 0)
        is_warm = True
        return 100 * load if name == "idle-cpu" else start

    found = contest.take_turns(report, options, dict.fromkeys(CASES), measure_case)
    if found:
        report.check("the frame's result agrees with OpenCV's", None)
    for name, rounds in found.items():
        (column, limit), figure = CASES[name], statistics.median(rounds)
        report.rows.append({"case": name, column: figure})
        report.target(f"{name}: {column} under {limit}", figure < limit, f"{figure:.2f}")
    return report


def measure(device: str, seconds: float) -> tuple[float, float]:
    """Seconds from launch to the first result, and the cores used in the idle seconds after it."""
    with Harness() as harness, Subscriber(Checker(1, 1), harness.require_running) as subscriber:
        # Never released, it sends only its first frame.
        cameras = publishers.start_each(harness, 1, publishers.send_paced, workload.SHAPE, 1)
        config = workload.config(publishers.addresses(cameras), subscriber.address)
        daemon = Daemon(harness, config, device)
        subscriber.receive(START_TIMEOUT)
        start = (subscriber.arrived - daemon.launched) / 1e9
        if not seconds:
            return start, 0.0

        time.sleep(_SETTLE)
        began, worked = time.monotonic(), daemon.cpu_seconds()
        time.sleep(seconds)
        load = (daemon.cpu_seconds() - worked) / (time.monotonic() - began)
        harness.require_running()  # a dead daemon is idle too
    return start, load
