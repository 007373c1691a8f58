"""Each camera's detections, rate and latency."""

import time
from collections import defaultdict, deque
from statistics import median

from rich.table import Column, Table
from rich.text import Text

from streamgpu.cli.demo.cameras import WIDTH
from streamgpu.cli.demo.scoreboard import Scoreboard
from streamgpu.cli.terminal import counted, printable
from streamgpu.client import Row

_RECENT = 60  # results, that rates and latencies are taken from
_TRACK = 30  # characters, that stand for a frame's width


class _Camera:
    def __init__(self) -> None:
        self.frames = self.detections = 0
        self.objects: list[Row] = []
        self.arrivals: deque[float] = deque(maxlen=_RECENT)
        self.latencies: deque[float] = deque(maxlen=_RECENT)

    def add(self, row: Row) -> None:
        self.objects = row["objects"]
        self.frames += 1
        self.detections += len(self.objects)
        self.arrivals.append(time.monotonic())
        self.latencies.append(1000 * (time.time() - row["time"]))

    @property
    def rate(self) -> float:
        span = self.arrivals[-1] - self.arrivals[0]
        return (len(self.arrivals) - 1) / span if span else 0

    @property
    def track(self) -> str:
        places = {int(found["cx"] * _TRACK / WIDTH) for found in self.objects}
        return "".join("o" if place in places else "." for place in range(_TRACK))


class CameraBoard(Scoreboard):
    def __init__(self) -> None:
        super().__init__()
        self._cameras: defaultdict[str, _Camera] = defaultdict(_Camera)

    def count(self, row: Row) -> None:
        self._cameras[row["stream"]].add(row)
        self.findings += len(row["objects"])

    def totals(self) -> str:
        frames = sum(camera.frames for camera in self._cameras.values())
        return f"{counted(self.findings, 'detection')} in {counted(frames, 'frame')}"

    def line(self) -> str:
        cameras = sorted(self._cameras.items())
        rate = sum(camera.rate for _, camera in cameras)
        latency = median(each for _, camera in cameras for each in camera.latencies)
        moving = ", ".join(f"{name} {len(camera.objects)}" for name, camera in cameras)
        return f"{rate:5.1f} frames/s  latency {latency:.1f} ms  moving: {moving}"

    def table(self) -> Table:
        figures = (Column(name, justify="right") for name in ("detections", "frames/s", "latency"))
        table = Table("camera", Column("moving objects", style="cyan"), *figures)
        for name, camera in sorted(self._cameras.items()):
            latency = f"{median(camera.latencies):.1f} ms"
            cells = name, camera.track, f"{camera.detections:,}", f"{camera.rate:.1f}", latency
            table.add_row(*(Text(printable(cell)) for cell in cells))
        return table
