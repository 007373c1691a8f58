"""What the scheduler measures of every batch. It is cheap enough to be always on."""

from bisect import bisect_left
from collections.abc import Sequence
from typing import Any

from streamgpu.engine.job import Job

_SECONDS = (1e-4, 2.5e-4, 5e-4, 1e-3, 2.5e-3, 5e-3, 0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 1, 2.5, 10)
_ROWS = (1, 2, 4, 8, 16, 32, 64, 256, 1024, 1 << 14, 1 << 18, 1 << 22)


class Histogram:
    def __init__(self, bounds: Sequence[float]) -> None:
        self._bounds, self._counts, self._sum = bounds, [0] * (len(bounds) + 1), 0.0

    def add(self, value: float, times: int = 1) -> None:
        self._counts[bisect_left(self._bounds, value)] += times
        self._sum += value * times

    def snapshot(self) -> dict[str, Any]:
        """The last count is of the values above all bounds."""
        return {"bounds": list(self._bounds), "counts": list(self._counts), "sum": self._sum}


class Meters:
    """Use it with the scheduler's lock."""

    def __init__(self) -> None:
        self._latency, self._sizes = Histogram(_SECONDS), Histogram(_ROWS)
        self._waited = self._worked = self._busy = 0.0
        self._busy_since: float | None = None

    def begin(self, now: float) -> None:
        self._busy_since = self._busy_since or now

    def end(self, jobs: Sequence[Job], began: float, now: float, *, is_last: bool) -> None:
        rows = 0
        for job in jobs:
            rows += job.batch.rows
            self._latency.add(now - job.arrived, job.batch.rows)
        self._sizes.add(rows)
        self._waited += began - jobs[0].arrived
        self._worked += now - began
        if is_last and self._busy_since:
            self._busy, self._busy_since = self._busy + max(now - self._busy_since, 0), None

    def snapshot(self, now: float) -> dict[str, Any]:
        busy = self._busy + now - (self._busy_since or now)
        return {
            "latency": self._latency.snapshot(),
            "batch_rows": self._sizes.snapshot(),
            "seconds": {"queue": self._waited, "batch": self._worked, "busy": busy},
        }
