"""Runs the three phases, and gives their findings as data and as text."""

from collections.abc import Iterator, Sequence
from dataclasses import asdict
from pathlib import Path
from typing import Any

import numpy as np

from streamgpu.cli.bench.load import describe
from streamgpu.cli.bench.publishers import Timed
from streamgpu.cli.bench.recorder import Finishes, Recorder
from streamgpu.cli.bench.rig import Phase, Rig
from streamgpu.cli.bench.stages import in_use, list_stages, list_steps
from streamgpu.cli.bench.trace import write_trace
from streamgpu.cli.bench.verdict import find_bottleneck
from streamgpu.cli.terminal import aligned, counted
from streamgpu.engine.config.outline import named_outputs

_ENOUGH = 100  # results to take percentiles from, where they are not most of the messages
_KEEPS_UP = 0.9
_SLOWEST = 5  # steps that the text lists
_UNTIL = {"result": "its result's arrival", "batch": "its batch's end, as few results can be timed"}


def measure(rig: Rig, rate: float | None, trace: Path | None) -> dict[str, Any]:
    """Timing the stages slows them, so the rate and the latency have phases of their own."""
    flat_out = rig.run(None)
    recorder = Recorder(keeps_spans=trace is not None)
    traced = rig.run(None, recorder)
    if trace:
        write_trace(trace, recorder)
    rate, finishes = rate or flat_out.rate / 2, Finishes()
    paced = rig.run(rate, finishes, fastest=flat_out.rate)

    stages, order = list_stages(recorder, traced.rows, rig.load), flat_out.wiring.order
    transport = order.address.partition(":")[0]
    bottleneck, advice = find_bottleneck(stages, in_use(recorder), rig.load, transport == "shm")
    skipped = [
        f"{name}'s Python function isn't called, so its time is left out"
        for name, output in named_outputs(rig.pipeline).items()
        if output.python
    ]
    batches = sum(track.batches for track in recorder.tracks)
    return {
        "device": flat_out.device,
        "input": describe(rig.load),
        "transport": transport,
        "socket": flat_out.wiring.pipeline.inputs[0].socket,
        "rows_per_second": flat_out.rate,
        "outputs": {name: rows / flat_out.seconds for name, rows in flat_out.emitted.items()},
        "latency": _latency(paced, rate, finishes.timed),
        "traced": {
            "rows_per_second": traced.rate,
            "rows_per_batch": sum(track.rows for track in recorder.tracks) / max(batches, 1),
            "slots": recorder.slots,
        },
        "stages": [asdict(stage) for stage in stages],
        "steps": list_steps(recorder, traced.rows),
        "bottleneck": bottleneck,
        "advice": advice,
        "warnings": [*rig.warnings.lines.values(), *skipped],
    }


def _latency(paced: Phase, rate: float, finishes: Sequence[Timed]) -> dict[str, Any]:
    # By when they ended: of those that were due in the phase, the slowest may never have.
    results = [timed for timed in paced.results if timed[1] in paced.wall]
    batches = [timed for timed in finishes if timed[1] in paced.wall] or finishes
    are_enough = len(results) >= min(_ENOUGH, len(batches) / 2)
    due, done = np.array(results if are_enough else batches).T
    median, p99 = np.percentile(done - due, [50, 99]) / 1e9
    return {
        "asked_rows_per_second": rate,
        "rows_per_second": paced.rate,
        "median_seconds": float(median),
        "p99_seconds": float(p99),
        "samples": len(due),
        "until": "result" if are_enough else "batch",
    }


def to_lines(report: dict[str, Any]) -> Iterator[str]:
    latency, traced = report["latency"], report["traced"]
    asked, reached = latency["asked_rows_per_second"], latency["rows_per_second"]
    outputs = ", ".join(f"{name} {_rate(rate)}" for name, rate in report["outputs"].items())
    median, p99 = _duration(latency["median_seconds"]), _duration(latency["p99_seconds"])
    samples = counted(latency["samples"], "sample")
    rows = [
        ("input", f"{report['input']}, by {report['transport']} to a {report['socket']} socket"),
        ("device", report["device"]),
        ("flat out", f"{_rate(report['rows_per_second'])} in; out: {outputs}"),
        ("latency", f"median {median}, 99th percentile {p99}, at {_rate(asked)}"),
        ("", f"{samples}, from when each was due to {_UNTIL[latency['until']]}"),
    ]
    if reached < _KEEPS_UP * asked:
        rows.append(("", f"it reached only {_rate(reached)}, so latency grows; lower --rate"))
    yield from aligned([*rows, *(("warning", line) for line in report["warnings"])])
    yield ""
    table = [("stage", "per row".rjust(8), "busy", "")]
    for stage in report["stages"]:
        busy = "" if stage["busy"] is None else f"{stage['busy']:4.0%}"
        table.append(
            (stage["name"], f"{_duration(stage['seconds_per_row']):>8}", busy, stage["what"])
        )
        if stage["name"] == "compute":
            for step, seconds in list(report["steps"].items())[:_SLOWEST]:
                share = f"{seconds / stage['seconds_per_row']:.0%} of that"
                table.append((f"  {step}", f"{_duration(seconds):>8}", "", share))
    yield from aligned(table)
    batches = f"{traced['rows_per_batch']:,.1f} rows a batch, {counted(traced['slots'], 'slot')}"
    yield from (f"(timed at {_rate(traced['rows_per_second'])}; {batches})", "", report["advice"])


def _rate(rate: float) -> str:
    return f"{rate:,.{int(0 < rate < 100)}f} rows/s"


def _duration(seconds: float) -> str:
    for unit, size in ("s", 1), ("ms", 1e-3), ("us", 1e-6):
        if seconds >= size:
            return f"{seconds / size:.{int(seconds < 100 * size)}f} {unit}"
    return f"{seconds * 1e9:.0f} ns"
