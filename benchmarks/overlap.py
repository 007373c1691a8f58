"""CUDA event timings: do uploads, kernels and downloads of different batches overlap?"""

import asyncio
import json
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import nullcontext
from dataclasses import astuple
from itertools import pairwise
from typing import Any

import cv2
import numpy as np

from benchmarks import publishers, workload
from benchmarks.harness import Harness
from benchmarks.part import Options, Report

SECONDS = 2.0
STAGES = ("upload", "kernels", "download")
_BLUR = [{"gaussian": {"size": 5}}]  # as much comes down as goes up, so all three stages show


def run(options: Options) -> Report:
    report = Report("CUDA events around each batch's stages; shares of the time")
    if options.device != "cuda":
        report.skip("overlap", "needs --device cuda")
        return report
    seconds = options.seconds or SECONDS
    for name, function in {"cameras over TCP": over_tcp, "frames queued": from_memory}.items():
        with Harness() as harness:
            cameras = publishers.start_cameras(harness, options.cameras * (function is over_tcp))
            child = harness.start(name, function, cameras, seconds)
            timings = json.loads(child.wait_for(r"timings (.*)\n")[1])
        report.rows.append({"case": name, **shares(timings)})
    report.notes.append("over TCP: the camera workload; queued: a 1080p colour blur, sent whole")
    together = report.rows[-1]["all three"]
    report.target("all three stages run at once", together > 0, f"{together:.0%} of the time")
    return report


def shares(timings: list[Any]) -> dict[str, Any]:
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
        "two or more": float(at_once[2:].sum() / total),
        "all three": float(at_once[3] / total),
    }


def over_tcp(cameras: list[str], seconds: float) -> None:
    import streamgpu as sg
    from streamgpu.service.allocator import keep_large_blocks

    keep_large_blocks()
    config = {**workload.config(cameras, ""), "outputs": [{"python": lambda row: None}]}

    async def trace() -> list[Any]:
        timings: list[Any] = []
        async with sg.Engine(sg.Pipeline(**config), device="cuda") as engine:
            while engine.stats()["emitted"] < 50 * len(cameras):
                await asyncio.sleep(0.1)
            engine._core.backend.trace(timings.append)
            await asyncio.sleep(seconds)
            return list(timings)

    _report(asyncio.run(trace()))


def from_memory(_: list[str], seconds: float) -> None:
    """The slots alone, with frames always waiting in pinned memory, as the socket can't do."""
    import streamgpu as sg
    from streamgpu.backends.base import Work
    from streamgpu.backends.cuda.backend import CudaBackend
    from streamgpu.compiler.plan import make_plan
    from streamgpu.compiler.route import Target
    from streamgpu.model.schema import Tensor

    pipeline, frames = sg.Pipeline(steps=_BLUR), workload.frames(0)[:4]
    schema = (("data", Tensor.of(np.uint8, *workload.SHAPE), False),)
    plan = make_plan(pipeline.route(Target("out")), schema)
    backend = CudaBackend(pipeline.limits.budget)
    program = backend.prepare(plan)
    program.compile()
    backend.pin(pinned := np.stack(frames))
    pieces = list(pinned[:, None])
    work = Work(len(frames), dict.fromkeys(plan.inputs, pieces), [], nullcontext())
    expected = np.stack([cv2.GaussianBlur(frame, (5, 5), 0) for frame in frames])

    def repeat(slot: Any, until: float) -> None:
        [result] = slot.run(program, work).values()
        while time.monotonic() < until:
            [result] = slot.run(program, work).values()
        assert np.array_equal(result, expected), "the blurred frames are wrong"

    timings: list[Any] = []
    with ThreadPoolExecutor(len(backend.slots)) as threads:
        list(threads.map(lambda slot: repeat(slot, 0), backend.slots))
        backend.trace(timings.append)
        until = time.monotonic() + seconds
        list(threads.map(lambda slot: repeat(slot, until), backend.slots))
    _report(timings)


def _report(timings: list[Any]) -> None:
    print("timings", json.dumps([astuple(timing) for timing in timings]))
    input()  # to the harness, any exit is a failure
