"""What it costs to spread the same messages over many streams, each with state of its own."""

import functools
import itertools
from collections.abc import Sequence
from typing import Any

from benchmarks import contest, host, motion, publishers, workload
from benchmarks.contest import Measurement
from benchmarks.daemon import Daemon
from benchmarks.harness import Harness
from benchmarks.part import Options, Report
from benchmarks.subscriber import Checker, Subscriber

SECONDS = 2
CASES = {"8-streams": 8, "1000-streams": 1000}
_SHAPE = (240, 320, 3)
_PUBLISHERS = 4
_PICTURES = 5  # streams take turns to have these, so that a neighbour's state gives a wrong result
_RATE, _THRESHOLD = 0.2, 10  # near the noise's own spread, where any change in state moves the sum
_SETTLED = 20  # cycles of frames, after which the first is lost in float32's rounding
_STEPS = [
    "gray",
    {"gaussian": {"size": 5}},
    {"background": {"rate": _RATE, "threshold": _THRESHOLD, "into": "mask"}},
    {"stats": "sum"},
]


class SumChecker(Checker):
    """Holds the sum of each mask to the reference's, exactly."""

    def __init__(self, streams: int) -> None:
        super().__init__(streams, 0, expected=lambda stream: sums(stream % _PICTURES))

    def problem(self, fields: dict[str, Any], frame: int, cycle: Sequence[Any]) -> str | None:
        if fields["stream"] != f"stream-{fields['camera']}":
            return f"it came as stream {fields['stream']!r}"
        lap, place = divmod(frame, workload.VARIANTS)
        expected = cycle[min(lap, _SETTLED) * workload.VARIANTS + place]
        if fields["mask_sum"] != expected:
            return f"the mask's sum is {fields['mask_sum']}, and the reference's {expected}"
        return None


def run(options: Options) -> Report:
    seconds = options.seconds or SECONDS
    report = Report(
        f"320x240 over TCP, on {options.device}; gray, 5x5 Gaussian, background, stats; "
        f"{options.rounds} x {seconds:g} s"
    )
    found = contest.take_turns(
        report,
        options,
        dict.fromkeys(CASES),
        lambda name: measure(CASES[name], options.device, seconds),
    )
    rates = contest.tabulate(report, found, unit="messages/s")
    contest.judge(report, rates, "1000-streams", "8-streams", 0.70)
    return report


def measure(streams: int, device: str, seconds: float) -> Measurement:
    with Harness() as harness:
        parts = min(_PUBLISHERS, host.cores())
        senders = publishers.start_each(
            harness, parts, publishers.send_streams, parts, streams, _SHAPE, _PICTURES
        )
        with Subscriber(SumChecker(streams), harness.require_running) as subscriber:
            config = workload.config(publishers.addresses(senders), subscriber.address)
            config["steps"], config["outputs"][0]["format"] = _STEPS, "json"
            Daemon(harness, config, device)
            return subscriber.measure(seconds)


@functools.cache
def sums(picture: int) -> list[int]:
    """For each frame from the first, until they repeat."""
    frames = itertools.chain(*[workload.frames(picture, _SHAPE)] * (_SETTLED + 1))
    return [255 * int(mask.sum()) for mask in motion.masks(frames, _RATE, _THRESHOLD)]
