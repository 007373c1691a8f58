"""What a running engine tells of itself, as plain values."""

import time
from collections import Counter
from typing import Any

from streamgpu.engine.assembly import Assembly
from streamgpu.engine.config.outline import named_inputs

_RECENT = 20


def stats(assembly: Assembly) -> dict[str, Any]:
    """What follows the ledger in `Engine.stats`."""
    core, lines, box = assembly.core, assembly.outputs.lines, assembly.dead_letters
    ledgers = (assembly.ledger, *(line.ledger for line in lines.values()))
    losses = sorted((loss for ledger in ledgers for loss in ledger.recent), reverse=True)
    return {
        "device": core.backend.description,
        "streams": len(core.streams),
        "sources": sum(map(len, list(core.sources.values()))),
        "stale": assembly.lookout.stale,
        "restarts": assembly.inputs.restarts(),
        "reloads": assembly.reloads,
        "checkpoint": assembly.keeper.stats(),
        "dead_letters": box and dict(box.stats),
        "recent": [loss._asdict() for loss in losses[:_RECENT]],
        "outputs": {name: line.ledger.snapshot() for name, line in lines.items()},
    }


def measures(assembly: Assembly) -> dict[str, Any]:
    """For the metrics and the live page. Rows and seconds count up from the engine's start."""
    inputs, lines, measured = assembly.inputs, assembly.outputs.lines, assembly.scheduler.measures()
    rows = Counter({name: each.intake.rows for name, each in inputs.generators.items()})
    seconds = dict.fromkeys(named_inputs(assembly.pipeline), 0.0)
    for feed in inputs.feeds:
        rows[feed.input] += feed.handler.intake.rows
        seconds[feed.input] = seconds.get(feed.input, 0) + (feed.lane.seconds if feed.lane else 0)
    senders = {name: line.sender for name, line in lines.items() if line.sender}
    waiting = sum(sender.outbox.nbytes for sender in senders.values())
    stale = assembly.lookout.counts
    return {
        **measured,
        "memory": {"queues": measured.pop("queued"), "outputs": waiting},
        "device_memory": assembly.core.backend.usage(),
        "inputs": {
            name: {"rows": rows[name], "seconds": seconds[name], "stale": stale.get(name, 0)}
            for name in seconds
        },
        "outputs": {
            name: {"seconds": sender.seconds, "is_full": sender.outbox.is_full}
            for name, sender in senders.items()
        },
    }


def stuck_for(assembly: Assembly) -> float:
    """The seconds that the oldest batch, chore or round of reading has taken so far."""
    began = assembly.scheduler.busy_since, assembly.inputs.receiver.busy_since
    now = time.monotonic()
    return now - min(filter(None, began), default=now)
