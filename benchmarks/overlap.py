"""CUDA event timings: do uploads, kernels and downloads of different batches overlap?"""

import asyncio
import statistics
import time
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from itertools import pairwise
from typing import Any

import cv2
import numpy as np

from benchmarks import contest, publishers, workload
from benchmarks.harness import Harness, ask, reply
from benchmarks.internals import Slots, Timing, keep_large_blocks, trace
from benchmarks.part import Failure, Options, Report, unavailable
from benchmarks.subscriber import Checker, Subscriber

SECONDS = 1.0
CASES = ("balanced", "over-tcp")
STAGES = ("upload", "kernels", "download")
_BATCH = 4
_WARM_UP = 4  # batches; by then launches are replayed as a graph
_BLURS = (5, 7, 9, 13, 17, 23, 31, 41, 55, 73, 97)  # each about a third more work than the last
_NEAR = 0.8  # of the upload's time, from which the kernels' counts as similar

Row = dict[str, Any]


def run(options: Options) -> Report:
    report = Report("CUDA events around each batch's stages; shares of the elapsed time")
    seconds = options.seconds or SECONDS

    def measure(name: str) -> dict[str, Row]:
        if name == "balanced":
            return ask(name, from_memory, seconds)
        return {name: over_tcp(options.cameras, seconds)}

    cases = dict.fromkeys(CASES, unavailable(options, "cuda"))
    found = contest.take_turns(report, options, cases, measure)
    for rounds in found.values():
        report.rows += [{"case": name, **row} for rows in rounds for name, row in rows.items()]
    if "over-tcp" in found:
        report.notes.append("over-tcp: the camera workload, whose pace the sockets set")
    if "balanced" in found:
        report.notes.append(
            "balanced: a colour blur of 1080p frames, sent back whole, of the size whose kernels "
            "take about as long as the upload; serial: the same with one batch in flight"
        )
        report.check("balanced: each slot's last results equal OpenCV's", None)
        rows = [rows["balanced"] for rows in found["balanced"]]
        for claim, column, least in [
            ("at least two stages are busy on average", "stages at once", 2),
            ("all three run at once for at least half of the time", "all three", 0.5),
        ]:
            figure = statistics.median(row[column] for row in rows)
            report.target(f"balanced: {claim}", figure >= least, f"{figure:.2f}")
    return report


def shares(timings: Sequence[Timing]) -> Row:
    """A batch is in one stage at a time, so stages that overlap are those of different batches."""
    edges = sorted(
        (at, stage, step)
        for _, *stages in timings
        for stage, span in enumerate(stages)
        for at, step in zip(span, (1, -1), strict=True)
    )
    running, busy, at_once = np.zeros(3, int), np.zeros(3), np.zeros(4)
    for (at, stage, step), (then, _, _) in pairwise(edges):
        running[stage] += step
        busy += (running > 0) * (then - at)
        at_once[np.count_nonzero(running > 0)] += then - at
    total, frames = at_once.sum(), sum(rows for rows, *_ in timings)
    return {
        "frames/s": round(1000 * frames / total),
        "frames a batch": frames / len(timings),
        **dict(zip(STAGES, (busy / total).tolist(), strict=True)),
        "stages at once": float(busy.sum() / total),
        "two or more": float(at_once[2:].sum() / total),
        "all three": float(at_once[3] / total),
    }


def over_tcp(cameras: int, seconds: float) -> Row:
    keep_large_blocks()
    with Harness() as harness, Subscriber(Checker(cameras, 1), harness.require_running) as far_end:
        config = workload.config(publishers.start_cameras(harness, cameras), far_end.address)
        engine = harness.start("engine", traced_engine, config)
        far_end.warm_up(min(seconds, 0.5))
        engine.release()
        far_end.rate(seconds)
        engine.release()
        return engine.answer()


def traced_engine(config: dict[str, Any]) -> None:
    """Times its batches from its first release until its second."""
    import streamgpu as sg

    async def serve() -> None:
        async with sg.Engine(sg.Pipeline(**config), device="cuda") as engine:
            await asyncio.to_thread(input)
            timings = trace(engine)
            await asyncio.to_thread(input)
            reply(shares(list(timings)))

    keep_large_blocks()
    asyncio.run(serve())


def from_memory(seconds: float, shape: Sequence[int] = workload.SHAPE) -> dict[str, Row]:
    """The slots alone, with frames always waiting in pinned memory, as a socket can't do."""
    frames = np.stack(workload.frames(0, shape))
    with Slots(frames) as slots, ThreadPoolExecutor(slots.count) as threads:
        size = _balance(slots)
        expected = [cv2.GaussianBlur(frame, (size, size), 0) for frame in frames]

        def repeat(slot: int, until: float, least: int) -> list[tuple[np.ndarray, np.ndarray]]:
            """Each batch differs from the last. Comparing them all would leave the GPU waiting."""
            batches = 0
            while batches < least or time.monotonic() < until:
                batches += 1
                places = [(slot + batches + row) % len(frames) for row in range(_BATCH)]
                results = slots.run(places, range(_BATCH), slot=slot)
            return list(zip(results, (expected[place] for place in places), strict=True))

        def measure(in_flight: int, seconds: float, least: int = 1) -> Row:
            slots.timings.clear()
            until = time.monotonic() + seconds
            last = list(threads.map(lambda slot: repeat(slot, until, least), range(in_flight)))
            if not all(np.array_equal(*pair) for pairs in last for pair in pairs):
                raise Failure("the blurred frames differ from OpenCV's")
            return {**shares(slots.timings), "blur": size}

        measure(slots.count, 0, _WARM_UP)
        return {"serial": measure(1, seconds / 4), "balanced": measure(slots.count, seconds)}


def _balance(slots: Slots) -> int:
    """Load the smallest blur that takes about as long as its upload on this GPU."""
    for size in _BLURS:
        slots.load([{"gaussian": {"size": size}}])
        for _ in range(_WARM_UP):
            slots.run(range(_BATCH), range(_BATCH))
        timing = slots.timings[-1]
        if timing.microseconds("kernels") >= _NEAR * timing.microseconds("upload"):
            break
    return size
