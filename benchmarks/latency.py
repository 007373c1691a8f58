"""From when a message was due to be sent until the subscriber has its result."""

from dataclasses import dataclass
from functools import partial

import numpy as np

from benchmarks import cameras, contest, peers, publishers, workload
from benchmarks.harness import START_TIMEOUT, Harness
from benchmarks.internals import keep_large_blocks
from benchmarks.part import Options, Report, unavailable
from benchmarks.subscriber import Checker, Subscriber, results_of

_WARM_UP = 0.5
_FIGURES = {"median": 50, "99th percentile": 99}


@dataclass(frozen=True)
class Load:
    shape: tuple[int, int, int]
    rate: int
    seconds: float


_LOADS = {"camera": Load(workload.SHAPE, 30, 5), "4KiB": Load((36, 39, 3), 1000, 2)}
CASES = {f"{load}-{who}": (load, who) for load in _LOADS for who in ("streamgpu", "loop")}


@dataclass(frozen=True)
class Measurement:
    microseconds: list[float]
    largest_error: int

    def __str__(self) -> str:
        return f"median {np.median(self.microseconds):,.0f} us"


def run(options: Options) -> Report:
    report = Report(f"gray, 5x5 Gaussian, area resize on {options.device}; in microseconds")
    library, needs = ("CuPy", ("cupy",)) if options.device == "cuda" else ("OpenCV", ())
    for name, load in _LOADS.items():
        report.notes.append(f"{name}: {'x'.join(map(str, load.shape))} at {load.rate:,} a second")
    report.notes.append(f"loop: pyzmq and {library}, in one thread")
    keep_large_blocks()

    cases = {
        name: unavailable(options, None, needs if who == "loop" else ())
        for name, (_, who) in CASES.items()
    }
    rows = {}
    for name, rounds in contest.take_turns(report, options, cases, partial(_case, options)).items():
        times = np.concatenate([measurement.microseconds for measurement in rounds])
        rows[name] = {
            "case": name,
            **{figure: round(np.percentile(times, rank)) for figure, rank in _FIGURES.items()},
            "slowest": round(times.max()),
            "messages": len(times),
            "max error": max(measurement.largest_error for measurement in rounds),
        }
    report.rows = list(rows.values())
    if rows:
        report.check("each case in the table: no result wrong, missing or out of order", None)
    for load in _LOADS:
        ours, theirs = rows.get(f"{load}-streamgpu"), rows.get(f"{load}-loop")
        for figure in _FIGURES if ours else ():
            claim = f"{load}: streamgpu's {figure} is no worse than the loop's"
            if theirs:
                ratio = ours[figure] / theirs[figure]
                report.target(claim, ratio <= 1, f"{ratio:.3f}x")
            else:
                report.skip(claim, "the loop was not measured")
    return report


def _case(options: Options, name: str) -> Measurement:
    load, who = CASES[name]
    seconds = options.seconds or _LOADS[load].seconds
    return measure(_LOADS[load], options.device, seconds, loop=who == "loop")


def measure(load: Load, device: str, seconds: float, *, loop: bool) -> Measurement:
    program, tolerance = peers.opencv_loop if loop else None, 1
    if loop and device == "cuda":
        program, tolerance = peers.cupy_loop, peers.CUPY_TOLERANCE
    checker = Checker(1, tolerance, expected=partial(results_of, shape=load.shape))
    with Harness() as harness, Subscriber(checker, harness.require_running) as subscriber:
        [camera] = publishers.start_each(harness, 1, publishers.send_paced, load.shape, load.rate)
        addresses, steps = publishers.addresses([camera]), workload.steps(load.shape)
        cameras.start_work(harness, program, addresses, subscriber.address, device, steps=steps)
        subscriber.receive(START_TIMEOUT)  # compiling is over, so the clock can start
        camera.release()

        def next_latency() -> float:
            subscriber.receive()
            return (subscriber.arrived - checker.fields["due"]) / 1000

        for _ in range(round(load.rate * min(_WARM_UP, seconds))):
            next_latency()
        times = [next_latency() for _ in range(max(round(load.rate * seconds), 1))]
    return Measurement(times, checker.largest_error)
