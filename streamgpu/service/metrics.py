"""The daemon's figures for Prometheus. No label's value comes from the wire, so they are few."""

from collections.abc import Iterable
from itertools import accumulate
from typing import Any

from prometheus_client import CollectorRegistry, Metric, ProcessCollector, generate_latest
from prometheus_client.registry import Collector

from streamgpu.engine.watching.ledger import NOTES, TOTALS

CONTENT_TYPE = "text/plain; version=0.0.4; charset=utf-8"

METRICS = {
    "up": ("gauge", "1 while a worker is serving."),
    "crashes": ("counter", "Workers that failed, hung or were killed."),
    "config_error": ("gauge", "1 if the last reload was refused."),
    "rows": ("counter", "The pipeline's ledger."),
    "rows_in_flight": ("gauge", "Rows that are queued or running."),
    "output_rows": ("counter", "An output's ledger."),
    "output_rows_in_flight": ("gauge", "Rows that are waiting for an output."),
    "latency_seconds": ("histogram", "From a row's arrival until it is handed to the outputs."),
    "batch_rows": ("histogram", "The sizes of batches."),
    "stage_seconds": ("counter", "Time spent in a stage."),
    "device_busy_seconds": ("counter", "Time during which the device had a batch."),
    "device_memory_bytes": ("gauge", "Held on the device."),
    "waiting_bytes": ("gauge", "Of rows that wait on the host."),
    "streams": ("gauge", "Streams that haven't expired."),
    "stale_sources": ("gauge", "Sources that are silent, or were never heard."),
    "reloads": ("counter", "New configs that this worker has taken."),
    "checkpoint_time_seconds": ("gauge", "When the last checkpoint was saved."),
    "checkpoint_failures": ("counter", "Checkpoints that couldn't be saved."),
}


class _Figures(Collector):
    def __init__(self) -> None:
        self._families = {
            name: Metric(f"streamgpu_{name}", about, type)
            for name, (type, about) in METRICS.items()
        }
        self.labels: dict[str, str] = {}
        """For all that is added from now on."""

    def collect(self) -> Iterable[Metric]:
        return self._families.values()

    def add(self, metric: str, value: float, suffix: str = "", /, **labels: str) -> None:
        family = self._families[metric]
        suffix = "_total" if family.type == "counter" else suffix
        family.add_sample(family.name + suffix, labels | self.labels, value)

    def add_ledger(self, metric: str, ledger: dict[str, Any], **labels: str) -> None:
        self.add(f"{metric}_in_flight", ledger["in_flight"], **labels)
        for kind in *TOTALS[:-1], *NOTES:
            reasons = ledger["reasons"].get(kind, {})
            for reason, rows in {"": ledger[kind] - sum(reasons.values()), **reasons}.items():
                self.add(metric, rows, **labels, kind=kind, reason=reason)

    def add_histogram(self, metric: str, histogram: dict[str, Any], **labels: str) -> None:
        bounds, counts = [*map(float, histogram["bounds"]), "+Inf"], histogram["counts"]
        for bound, count in zip(bounds, accumulate(counts), strict=True):
            self.add(metric, count, "_bucket", **labels, le=str(bound))
        self.add(metric, sum(counts), "_count", **labels)
        self.add(metric, histogram["sum"], "_sum", **labels)

    def add_stats(self, stats: dict[str, Any], pipeline: str) -> None:
        self.add_ledger("rows", stats, pipeline=pipeline)
        for output, ledger in stats["outputs"].items():
            self.add_ledger("output_rows", ledger, pipeline=pipeline, output=output)
        for name in {"streams", "reloads"} & stats.keys():
            self.add(name, stats[name], pipeline=pipeline)
        if checkpoint := stats.get("checkpoint"):
            self.add("checkpoint_time_seconds", checkpoint["time"] or 0, pipeline=pipeline)
            self.add("checkpoint_failures", checkpoint["failed"], pipeline=pipeline)

    def add_measures(self, measures: dict[str, Any], pipeline: str, device: str) -> None:
        self.add_histogram("latency_seconds", measures["latency"], pipeline=pipeline)
        self.add_histogram("batch_rows", measures["batch_rows"], pipeline=pipeline)
        seconds = measures["seconds"]
        stages = [(stage, "", seconds[stage]) for stage in ("queue", "batch")]
        stages += [("receive", name, own["seconds"]) for name, own in measures["inputs"].items()]
        stages += [("send", name, own["seconds"]) for name, own in measures["outputs"].items()]
        for stage, name, spent in stages:
            self.add("stage_seconds", spent, pipeline=pipeline, stage=stage, name=name)
        self.add("device_busy_seconds", seconds["busy"], pipeline=pipeline, device=device)
        for use, size in measures["device_memory"].items():
            self.add("device_memory_bytes", size, pipeline=pipeline, device=device, use=use)
        for place, size in measures["memory"].items():
            self.add("waiting_bytes", size, pipeline=pipeline, place=place)
        for name, own in measures["inputs"].items():
            self.add("stale_sources", own["stale"], pipeline=pipeline, input=name)

    def add_process(self, pid: int) -> None:
        for found in ProcessCollector(pid=lambda: pid, registry=None).collect():
            blank = Metric(found.name, found.documentation, found.type)
            family = self._families.setdefault(found.name, blank)
            family.samples += [sample._replace(labels=self.labels) for sample in found.samples]


def exposition(
    workers: Iterable[tuple[dict[str, Any], dict[str, Any], int | None, str | None]],
) -> bytes:
    """Each has its stats, its measures, its process and its shard."""
    figures, registry = _Figures(), CollectorRegistry()
    for stats, measures, pid, shard in workers:
        figures.labels = {"shard": shard} if shard else {}
        figures.add("up", stats["state"] == "running")
        figures.add("crashes", stats["crashes"])
        figures.add("config_error", bool(stats["config_error"]))
        for name, own in stats["pipelines"].items():
            figures.add_stats(own, name)
            if name in measures:
                figures.add_measures(measures[name], name, own["device"].split()[0].rstrip(","))
        if pid:
            figures.add_process(pid)
    registry.register(figures)
    return generate_latest(registry)
