"""Each camera's detections, rate and latency: a live table on a terminal, and else plain lines."""

import sys
import time
from collections import defaultdict, deque
from statistics import median
from typing import Self

from rich.live import Live
from rich.table import Column, Table
from rich.text import Text

from streamgpu.cli.demo.cameras import WIDTH
from streamgpu.cli.terminal import counted, printable, say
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


class Scoreboard:
    def __init__(self) -> None:
        self._cameras: defaultdict[str, _Camera] = defaultdict(_Camera)
        self._live = Live(auto_refresh=False) if sys.stdout.isatty() else None
        self._began: float | None = None
        self._shown = 0.0

    @property
    def elapsed(self) -> float:
        """Seconds since the first result."""
        return time.monotonic() - self._began if self._began else 0

    @property
    def frames(self) -> int:
        return sum(camera.frames for camera in self._cameras.values())

    @property
    def detections(self) -> int:
        return sum(camera.detections for camera in self._cameras.values())

    def add(self, row: Row) -> None:
        self._began = self._began or time.monotonic()
        self._cameras[row["stream"]].add(row)

    def show(self) -> None:
        """Does nothing until an update is due."""
        if self.elapsed - self._shown < (0.1 if self._live else 1):
            return
        self._shown = self.elapsed
        if self._live:
            self._live.update(self._table(), refresh=True)
        else:
            say(self._line())

    def _line(self) -> str:
        cameras = sorted(self._cameras.items())
        rate = sum(camera.rate for _, camera in cameras)
        latency = median(each for _, camera in cameras for each in camera.latencies)
        moving = ", ".join(f"{name} {len(camera.objects)}" for name, camera in cameras)
        figures = f"{rate:5.1f} frames/s  latency {latency:.1f} ms"
        return f"{self.elapsed:3.0f} s  {figures}  moving: {moving}"

    def _table(self) -> Table:
        figures = (Column(name, justify="right") for name in ("detections", "frames/s", "latency"))
        caption = f"{self.elapsed:.0f} s, {counted(self.frames, 'frame')}"
        table = Table("camera", Column("moving objects", style="cyan"), *figures, caption=caption)
        for name, camera in sorted(self._cameras.items()):
            latency = f"{median(camera.latencies):.1f} ms"
            cells = name, camera.track, f"{camera.detections:,}", f"{camera.rate:.1f}", latency
            table.add_row(*(Text(printable(cell)) for cell in cells))
        return table

    def __enter__(self) -> Self:
        if self._live:
            self._live.start()
        return self

    def __exit__(self, *_: object) -> None:
        if self._live:
            self._live.stop()
