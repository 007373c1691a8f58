"""The rate, time and load of each stage between two looks, and which of them holds the rest up."""

import time
from dataclasses import dataclass
from typing import Any

from streamgpu.engine.assembly import Assembly
from streamgpu.engine.config.outline import named_inputs, named_outputs
from streamgpu.engine.watching import reports

_FULL = 0.8  # the share of its time from which a stage is taken to be at its limit
_LONG_WAIT = 0.05  # seconds in the queue


@dataclass
class Sample:
    time: float
    figures: dict[tuple[str, ...], float]
    blocked: set[str]


def take_sample(assembly: Assembly) -> Sample:
    measures, ledger = reports.measures(assembly), assembly.ledger.snapshot()
    figures: dict[tuple[str, ...], float] = {(k,): v for k, v in measures["seconds"].items()}
    figures["batches",] = sum(measures["batch_rows"]["counts"])
    figures["rows",] = measures["batch_rows"]["sum"]
    figures["latency",] = measures["latency"]["sum"]
    figures["dropped",] = _shed(ledger)
    for name, own in measures["inputs"].items():
        figures |= {("input", name, key): own[key] for key in ("rows", "seconds")}
    for name, line in assembly.outputs.lines.items():
        figures["output", name, "rows"] = (totals := line.ledger.snapshot())["emitted"]
        figures["output", name, "dropped"] = _shed(totals)
        figures["output", name, "seconds"] = line.sender.seconds if line.sender else 0
    blocked = {name for name, own in measures["outputs"].items() if own["is_full"]}
    return Sample(time.monotonic(), figures, blocked)


def _shed(ledger: dict[str, Any]) -> int:
    """The rows that were dropped for overload, which late ones aren't."""
    return sum(ledger["reasons"].get("dropped", {}).get(why, 0) for why in ("max_age", "memory"))


def stages(assembly: Assembly, before: Sample, after: Sample) -> dict[str, Any]:
    """A stage's `seconds` are for each row, but those of the device and the queue for a batch."""
    span = max(after.time - before.time, 1e-3)
    gain = {key: max(now - before.figures.get(key, now), 0) for key, now in after.figures.items()}

    def end(kind: str, name: str, socket: str | None) -> dict[str, Any]:
        rows, seconds, dropped = (
            gain.get((kind, name, key), 0) for key in ("rows", "seconds", "dropped")
        )
        load = 1 if kind == "output" and name in after.blocked else min(seconds / span, 1)
        timing = {"rate": rows / span, "seconds": seconds / rows if rows else None, "load": load}
        return {"name": name, "about": socket or "python", "dropped": dropped / span, **timing}

    pipeline, backend, batches = assembly.pipeline, assembly.core.backend, gain["batches",]
    inputs = [end("input", name, own.socket) for name, own in named_inputs(pipeline).items()]
    outputs = [
        end("output", name, own.socket) | {"sheds": own.overload == "drop_oldest"}
        for name, own in named_outputs(pipeline).items()
    ]
    wait, rows = gain["queue",] / max(batches, 1), gain["rows",]
    device = {
        "rate": rows / span,
        "seconds": gain["batch",] / batches if batches else None,
        "load": min(gain["batch",] / backend.width, gain["busy",], span) / span,
        "batch": rows / batches if batches else None,
    }
    queue = {"seconds": wait if batches else None, "dropped": gain["dropped",] / span}
    is_waited_for = wait > _LONG_WAIT or queue["dropped"] or not batches
    is_behind = gain["busy",] > _FULL * span and bool(is_waited_for)
    # What is full holds up all that comes before it, so the last such stage is the cause. An
    # output that drops holds up nothing.
    behind = [stage for stage in outputs if stage["load"] > _FULL]
    full = [stage for stage in behind if not stage["sheds"]] + [device] * is_behind
    full += [stage for stage in inputs if stage["load"] > _FULL]
    full += [queue] * bool(queue["dropped"]) + behind
    busiest = max([*inputs, device, *outputs], key=lambda stage: stage["load"])
    (full[0] if full else busiest)["mark"] = "bottleneck" if full else "busiest" if rows else None
    return {
        "inputs": inputs,
        "queue": queue,
        "device": device,
        "outputs": outputs,
        "latency": gain["latency",] / rows if rows else None,
    }
