"""Says which stage holds a pipeline up and what to do about it, for the log and `/stats`."""

import asyncio
import logging
import math
from typing import Any, NamedTuple

from streamgpu.engine.assembly import Assembly
from streamgpu.service.stages import Sample, stages, take_sample

log = logging.getLogger("streamgpu")

_PERIOD = 1
# Seconds between lines. Drops are logged every second, and would soon bury a single one.
_WHILE_DROPPING, _OTHERWISE = 10, 60
_WHY_BEHIND = {"python": "its function is slow or can't deliver", "pub": "it has too much to send"}


class Bottleneck(NamedTuple):
    stage: str
    """`stage` and `name` are those of the metric `stage_seconds`."""
    name: str
    advice: str


class Watch:
    """It believes what two looks in a row agree on, as a load may begin or end within one."""

    def __init__(self, assembly: Assembly) -> None:
        self._assembly, self._before = assembly, take_sample(assembly)
        self._suspect: Bottleneck | None = None
        self._told: dict[tuple[Bottleneck, bool], float] = {}
        self.found: Bottleneck | None = None

    async def run(self) -> None:
        while True:
            await asyncio.sleep(_PERIOD)
            self.look(take_sample(self._assembly))

    def look(self, sample: Sample) -> None:
        before, self._before = self._before, sample
        flow = stages(self._assembly, before, sample)
        last, self._suspect = self._suspect, _blame(flow)
        if self._suspect != last:
            return
        self.found = last
        is_dropping = any(stage["dropped"] for stage in (flow["queue"], *flow["outputs"]))
        pause = _WHILE_DROPPING if is_dropping else _OTHERWISE
        if last and sample.time - self._told.get((last, is_dropping), -math.inf) >= pause:
            self._told[last, is_dropping] = sample.time
            level = logging.WARNING if is_dropping else logging.INFO
            log.log(level, "%s: bottleneck: %s", self._assembly.pipeline.name, last.advice)


def _blame(flow: dict[str, Any]) -> Bottleneck | None:
    for output in filter(_is_marked, flow["outputs"]):
        cause = _WHY_BEHIND.get(output["about"], "its peer is slow or away")
        fix = "give it less with `send`, `filter` or `throttle`"
        if not output["sheds"] and output["about"] != "pub":
            fix += ", or set its `overload: drop_oldest` so that it holds up nothing else"
        advice = f"the output {output['name']!r} is behind, as {cause}; {fix}"
        return Bottleneck("send", output["name"], advice)
    if _is_marked(flow["device"]):
        fix = "`resize`, `crop` or `filter` earlier, and see `streamgpu bench`"
        return Bottleneck("batch", "", f"the steps take too long; {fix}")
    for name in (each["name"] for each in flow["inputs"] if _is_marked(each)):
        fix = "send records as columns and frames by shm://, or split the sources"
        return Bottleneck("receive", name, f"the input {name!r} has too much to read; {fix}")
    if _is_marked(flow["queue"]):
        cause = "no stage is busy, but bursts of rows overrun the queue"
        return Bottleneck("queue", "", f"{cause}; raise limits.memory, or the input's max_age")
    return None


def _is_marked(stage: dict[str, Any]) -> bool:
    return stage.get("mark") == "bottleneck"
