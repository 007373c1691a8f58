"""The daemon's host memory on the camera workload, flowing freely and overloaded."""

import statistics
import time
from dataclasses import dataclass
from typing import Any

import psutil

from benchmarks import publishers, workload
from benchmarks.daemon import Daemon, ledger_problem
from benchmarks.harness import Harness
from benchmarks.part import Failure, Options, Report, progress
from benchmarks.subscriber import Checker, Subscriber

SECONDS = 15
_MIB = 1 << 20
_LIMIT_MIB = 1536
_FLAT_MIB = 32  # about five frames, by which queues rise and fall in steady state
_SAMPLES = 150
_SLOW_PAUSE = 0.05  # seconds after each result


@dataclass(frozen=True)
class Case:
    overload: str
    slow_subscriber: bool


CASES = {
    "flowing": Case("block", slow_subscriber=False),
    "block": Case("block", slow_subscriber=True),
    "drop_oldest": Case("drop_oldest", slow_subscriber=True),
}


@dataclass(frozen=True)
class Sample:
    time: float  # seconds since sampling began
    resident: int
    # The fall in the host's MemAvailable since before the daemon began. RSS may leave out what a
    # driver pins, and this can't; but it also has socket buffers, and all else on the host.
    taken: int


@dataclass(frozen=True)
class Measurement:
    samples: list[Sample]
    rate: float
    stats: dict[str, Any]
    drain_problem: str | None


def run(options: Options) -> Report:
    seconds = options.seconds or SECONDS
    report = Report(f"{options.cameras} x 1080p on {options.device}, {seconds:g} s each; in MiB")
    for name in options.select(CASES):
        progress(f"memory: {name}")
        try:
            measurement = measure(CASES[name], options.device, options.cameras, seconds)
        except Failure as failure:
            report.check(name, str(failure))
        else:
            _describe(report, name, measurement)
    if report.rows:
        _judge(report)
    return report


def measure(case: Case, device: str, cameras: int, seconds: float) -> Measurement:
    checker = Checker(cameras, tolerance=1, lossless=case.overload == "block")
    with Harness() as harness, Subscriber(checker, harness.require_running) as subscriber:
        addresses = publishers.start_cameras(harness, cameras)
        available = psutil.virtual_memory().available
        config = workload.config(addresses, subscriber.address, overload=case.overload)
        daemon = Daemon(harness, config, device, http_port=harness.port())
        subscriber.warm_up(0)

        samples: list[Sample] = []
        started, elapsed, results = time.monotonic(), 0.0, 0
        while elapsed < seconds or len(samples) < 3:
            subscriber.receive()
            results += 1
            if case.slow_subscriber:
                time.sleep(_SLOW_PAUSE)
            elapsed = time.monotonic() - started
            if not samples or elapsed - samples[-1].time >= seconds / _SAMPLES:
                taken = available - psutil.virtual_memory().available
                samples.append(Sample(elapsed, daemon.resident_bytes(), taken))
        harness.require_running()  # queued results can outlive a daemon, whose RSS is then 0
        stats = daemon.stats()  # under load, since the ledger must balance at any time
        return Measurement(samples, results / elapsed, stats, daemon.drain(subscriber.discard))


def _describe(report: Report, name: str, measurement: Measurement) -> None:
    resident = [sample.resident / _MIB for sample in measurement.samples]
    third = len(resident) // 3  # the first is for queues to fill
    growth = statistics.mean(resident[-third:]) - statistics.mean(resident[-2 * third : -third])
    report.rows.append(
        {
            "case": name,
            "peak RSS": round(max(resident)),
            "growth": growth,
            "MemAvailable fell": round(max(sample.taken for sample in measurement.samples) / _MIB),
            "results/s": round(measurement.rate),
            **{key: measurement.stats[key] for key in ("received", "dropped", "in_flight")},
        }
    )
    drops = CASES[name].overload == "drop_oldest"
    report.check(
        f"{name}: the ledger balances, with {'drops' if drops else 'no loss'}",
        ledger_problem(measurement.stats, drops=drops),
    )
    report.check(f"{name}: SIGTERM under load ends it with status 0", measurement.drain_problem)


def _judge(report: Report) -> None:
    for column, limit, claim in [
        ("peak RSS", _LIMIT_MIB, "resident memory peaks"),
        ("MemAvailable fell", _LIMIT_MIB, "the whole host's MemAvailable falls by"),
        ("growth", _FLAT_MIB, "flat: from the second third to the last, mean RSS grows by"),
    ]:
        worst = max(report.rows, key=lambda row: row[column])
        figure = f"{worst[column]:,.0f} MiB ({worst['case']})"
        report.target(f"{claim} under {limit:,} MiB", worst[column] < limit, figure)
