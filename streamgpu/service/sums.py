"""Several workers' stats as one."""

from collections.abc import Callable, Sequence
from typing import Any

from streamgpu.engine.watching.ledger import NOTES, TOTALS

Stats = dict[str, Any]

_WORST_FIRST = "failed", "draining", "starting", "stopped", "running"


def worst(states: Sequence[str]) -> str:
    return min(states, key=_WORST_FIRST.index)


def with_totals(pipelines: dict[str, Stats], **others: Any) -> Stats:
    totals = {key: sum(own[key] for own in pipelines.values()) for key in TOTALS}
    return {**totals, **others, "pipelines": pipelines}


def add_up(each: Sequence[Stats]) -> Stats:
    """Those of one pipeline. Counts add, at any depth; of texts, the first stands for all."""
    keys = dict.fromkeys(key for own in each for key in own)
    return {key: _JOIN.get(key, _add)([own[key] for own in each if key in own]) for key in keys}


def add_up_pipelines(each: Sequence[dict[str, Stats]]) -> dict[str, Stats]:
    names = dict.fromkeys(name for own in each for name in own)
    return {name: add_up([own[name] for own in each if name in own]) for name in names}


def written_off(stats: Stats) -> Stats:
    """What outlasts a pipeline's machine: its ledgers, with the rows in flight as failed."""

    def close(ledger: Stats) -> Stats:
        kept, rows = {key: ledger[key] for key in (*TOTALS, *NOTES, "reasons")}, ledger["in_flight"]
        loss = {"failed": rows, "in_flight": -rows, "reasons": {"failed": {"crash": rows}}}
        return add_up([kept, loss]) if rows else kept

    outputs = {name: close(ledger) for name, ledger in stats["outputs"].items()}
    return close(stats) | {"device": stats["device"], "outputs": outputs}


def _add(values: Sequence[Any]) -> Any:
    if not (values := [value for value in values if value is not None]):
        return None
    if isinstance(values[0], dict):
        keys = dict.fromkeys(key for own in values for key in own)
        return {key: _add([own.get(key) for own in values]) for key in keys}
    return sum(values) if isinstance(values[0], int | float) else values[0]


def _checkpoint(each: Sequence[Stats | None]) -> Stats | None:
    """Its time is the oldest one's."""
    if not (known := [own for own in each if own]):
        return None
    times, seconds = ([own[key] for own in known if own[key]] for key in ("time", "seconds"))
    return {**_add(known), "time": min(times, default=None), "seconds": max(seconds, default=None)}


def _recent(each: Sequence[list[Stats]]) -> list[Stats]:
    return sorted((loss for own in each for loss in own), key=lambda loss: -loss["time"])[:20]


_JOIN: dict[str, Callable[[Sequence[Any]], Any]] = {
    "state": worst,
    "device": lambda each: "; ".join(dict.fromkeys(each)),
    "stale": lambda each: [source for own in each for source in own][:100],
    "recent": _recent,
    "reloads": min,
    "checkpoint": _checkpoint,
}
