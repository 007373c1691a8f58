"""Time on the device, by CUDA events, with nothing else running and batches larger than its L2."""

import statistics
import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import cv2
import numpy as np

from benchmarks import contest, motion, pcie, peers, scenes, workload
from benchmarks.harness import ask
from benchmarks.internals import Slots, Timing
from benchmarks.part import Failure, Options, Report, unavailable

SECONDS = 0.3
CASES = ("pinned-upload", "motion-kernels", "fused", "cupy-chain")
_BATCH = 16  # 100 MB, twice an H100's L2 cache
_STREAMS = 8
_MOTION_BATCHES = 20
_WARM_UP = 4  # batches; by then launches are replayed as a graph
_TIME = "us/frame"

Figures = dict[str, Any]


def run(options: Options) -> Report:
    report = Report(f"1080p frames on the device, in batches of {_BATCH}; medians")
    seconds = options.seconds or SECONDS
    children = {"pinned-upload": upload, "motion-kernels": motion_steps, "fused": fused}

    def measure(name: str) -> Figures:
        return ask(name, children.get(name, cupy_chain), seconds)

    needs = {"cupy-chain": ("cupy",)}
    cases = {name: unavailable(options, "cuda", needs.get(name, ())) for name in CASES}
    found = contest.take_turns(report, options, cases, measure)
    times = {name: statistics.median(r[_TIME] for r in rounds) for name, rounds in found.items()}
    report.rows = [{"case": name, **found[name][0], _TIME: times[name]} for name in found]

    speeds = {name: 1 / microseconds for name, microseconds in times.items()}
    if "motion-kernels" in found:
        source = f"{scenes.VIDEO}, scaled up" if scenes.video() else "a drawn scene"
        report.notes.append(f"motion-kernels: configs/motion.yaml on {_STREAMS} x {source}")
        report.check("motion-kernels: every frame's boxes equal OpenCV's", None)
        contest.judge(report, speeds, "motion-kernels", "pinned-upload", 1)
    if "fused" in found:
        report.notes.append("fused: gray, 5x5 Gaussian, area resize")
        report.check("fused: every result equals the unfused one, and agrees with OpenCV", None)
        launches = found["fused"][0]["launches"]
        report.target("fused is one kernel", launches == 1, f"{launches} a batch")
        contest.judge(report, speeds, "fused", "cupy-chain", 8)
    return report


def upload(seconds: float) -> Figures:
    return {_TIME: 1e6 / pcie.upload_rate(seconds)}


def motion_steps(_: float, shape: tuple[int, ...] = workload.SHAPE) -> Figures:
    """A set number of batches, since state makes each result new, and each needs a reference."""
    import streamgpu as sg

    each = _BATCH // _STREAMS
    length = each * _MOTION_BATCHES
    clip = scenes.clip(length + _STREAMS, shape)  # each stream starts one frame further in
    found: dict[str, motion.Boxes] = {str(stream): [] for stream in range(_STREAMS)}
    with Slots(clip) as slots:
        launches = slots.load(sg.Pipeline.load(motion.CONFIG).steps)
        streams = [*range(_STREAMS)] * each
        for first in range(0, length, each):
            frames = [first + row // _STREAMS + stream for row, stream in enumerate(streams)]
            for stream, table in zip(streams, slots.run(frames, streams, "objects"), strict=True):
                boxes = [dict(zip(table.dtype.names, box, strict=True)) for box in table.tolist()]
                found[str(stream)].append(boxes)

    with ThreadPoolExecutor(_STREAMS) as threads:
        references = threads.map(motion.reference, (clip[s : s + length] for s in range(_STREAMS)))
        if problem := motion.difference(found, dict(zip(found, references, strict=True))):
            raise Failure(problem)
    counts = [len(boxes) for frames in found.values() for boxes in frames]
    return {**_figures(slots.timings, launches), "boxes a frame": sum(counts) / len(counts)}


def fused(seconds: float, shape: tuple[int, ...] = workload.SHAPE) -> Figures:
    frames, steps = _batch(shape), workload.steps(shape)
    unfused = list(frames)
    for step in steps:
        unfused = _alone(step, unfused)
    error = _largest_error(frames, unfused, tolerance=1)

    with Slots(frames) as slots:
        launches = slots.load(steps)
        until = time.monotonic() + seconds
        while len(slots.timings) <= _WARM_UP or time.monotonic() < until:
            results = slots.run(range(_BATCH), range(_BATCH))
            if not all(map(np.array_equal, results, unfused)):
                raise Failure("the fused result differs from that of each step by itself")
    return {**_figures(slots.timings, launches), "max error": error}


def cupy_chain(seconds: float, shape: tuple[int, ...] = workload.SHAPE) -> Figures:
    """The quicker of two ways: a whole batch has fewer launches, and a frame stays in the L2."""
    import cupy as cp

    frames, chain = _batch(shape), peers.cupy_chain()
    on_device = cp.asarray(frames)
    began, ended = cp.cuda.Event(), cp.cuda.Event()

    def measure(work: Callable[[], Any]) -> Figures:
        work()  # compiles, and fills the memory pool
        times: list[float] = []
        until = time.monotonic() + seconds
        while len(times) < _WARM_UP or time.monotonic() < until:
            began.record()
            results = work()
            ended.record()
            ended.synchronize()
            times.append(1000 * cp.cuda.get_elapsed_time(began, ended) / _BATCH)
        images = [results[row].get() for row in range(_BATCH)]
        error = _largest_error(frames, images, peers.CUPY_TOLERANCE)
        return {_TIME: statistics.median(times), "batches": len(times), "max error": error}

    whole = measure(lambda: chain(on_device))
    apart = measure(lambda: [chain(on_device[row]) for row in range(_BATCH)])
    return min(whole, apart, key=lambda figures: figures[_TIME])


def _batch(shape: tuple[int, ...]) -> np.ndarray:
    return np.random.default_rng(0).integers(0, 256, (_BATCH, *shape), np.uint8)


def _alone(step: Any, frames: list[np.ndarray]) -> list[np.ndarray]:
    import streamgpu as sg

    with sg.Pipeline(steps=[step]).open(device="cuda") as run_step:
        return [run_step(frame)[0]["data"] for frame in frames]


def _largest_error(frames: np.ndarray, results: list[np.ndarray], tolerance: int) -> int:
    pairs = zip(results, map(workload.with_opencv, frames), strict=True)
    error = int(max(cv2.norm(result, expected, cv2.NORM_INF) for result, expected in pairs))
    if error > tolerance:
        raise Failure(f"{error} grey levels from OpenCV's result, where {tolerance} is allowed")
    return error


def _figures(timings: list[Timing], launches: int) -> Figures:
    times = [timing.microseconds("kernels") for timing in timings[_WARM_UP:]]
    return {
        _TIME: statistics.median(times),
        "slowest": max(times),
        "batches": len(times),
        "launches": launches,
    }
