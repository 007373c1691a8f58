"""A pipeline for each kind of state, and the checkpoint that a release saved halfway through it.

`python -m tests.compatibility.checkpoints` saves those that the format's version still lacks. It
replaces none, and neither may a case change: they stand for what users have on their disks.
"""

import asyncio
import gzip
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np

from streamgpu.engine.saving.checkpoint import VERSION
from tests.daemon.rig import running

FOLDER = Path(__file__).with_name("checkpoints")
BEFORE, AFTER = range(50), range(50, 120)


def record(number):
    stream = ["oven", 7, "tür", 2**63 + 1][number % 4]
    return {"stream": stream, "time": 1.7e9 + number // 4, "value": float(number * 37 % 101)}


def records(number):
    return record(number), {}


def frames(number):
    """A square that moves over a speckled floor, in two cameras of different sizes."""
    frame = (np.arange(12 * (16 + number % 2)) * (number + 7) % 23).astype(np.uint8).reshape(-1, 12)
    frame[number // 12 : number // 12 + 4, 3:7] = 200
    return frame, {"stream": f"cam{number % 2}", "time": number}


def samples(number):
    signal = np.sin(np.arange(50 * number, 50 * number + 50) / 3)
    return signal, {"rate": 100, "time": 1.7e9 + number / 2}


def on_value(name, **parameters):
    return {name: {"column": "value", **parameters}}


SMOOTH = on_value("ewma", alpha=0.25, into="smooth")
MOMENTS = ["count", "mean", "std", "min", "max", "first", "last"]
BRIGHTEST = {
    "file": FOLDER / "brightest.cu",
    "state": {"most": "like data"},
    "cpu": "tests.compatibility.checkpoints:brightest",
}
CASES = {
    "expressions": (
        [{"expr": "change = value - previous(value)"}, {"expr": "held = latest(change)"}],
        records,
    ),
    "ewma": ([SMOOTH, on_value("ewma", halflife="3s", into="slow")], records),
    "rolling": (
        [
            on_value("rolling", rows=4, compute=["mean", "max"]),
            on_value("rolling", over="5s", compute=["std", "median"]),
            on_value("anomaly", rows=8),
        ],
        records,
    ),
    "tumbling": ([on_value("window", every="5s", compute=MOMENTS)], records),
    "late": ([on_value("window", every="7s", lateness="2s", compute=["sum", "median"])], records),
    "sliding": ([on_value("window", every="2s", over="6s", compute=MOMENTS)], records),
    "counted": ([on_value("window", rows=5, compute="sum")], records),
    "labelled": (
        [{"expr": "is_high = value > 20"}, on_value("window", by="is_high", compute="sum")],
        records,
    ),
    "alerts": ([{"alert": {"condition": "value > 30", "for": "1s"}}, {"throttle": "3s"}], records),
    "keys": ([{"expr": "group = int64(value) % 3"}, {"key": "group"}, SMOOTH], records),
    "average": (["background"], frames),
    "mixture": ([{"background": {"method": "mog2"}}], frames),
    "tracks": ([{"threshold": 100}, "blobs", "track"], frames),
    "kernel": ([{"kernel": BRIGHTEST}], frames),
    "filters": (
        [
            {"iir": {"kind": "lowpass", "cutoff": 20}},
            {"fir": {"kind": "lowpass", "cutoff": 20, "order": 8}},
            {"decimate": 2},
            {"chunk": 64},
        ],
        samples,
    ),
    "peaks": ([{"peaks": {"height": 0.5, "distance": 5}}], samples),
}


def brightest(data, most):
    return np.maximum(most, data, out=most)


async def serve(steps, numbers, make=records, **config):
    rows = []
    async with running(steps=steps, **config) as engine:
        for data, labels in map(make, numbers):
            rows += await engine.process(data, **labels)
    return rows


async def save_missing():
    for name, (steps, make) in CASES.items():
        if not (kept := FOLDER / f"{name}-{VERSION}.zip.gz").exists():
            with TemporaryDirectory() as folder:
                await serve(steps, BEFORE, make, state={"path": (path := Path(folder, "state"))})
                kept.write_bytes(gzip.compress(path.read_bytes(), mtime=0))


if __name__ == "__main__":
    asyncio.run(save_missing())
