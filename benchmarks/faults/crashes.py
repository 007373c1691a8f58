"""kill -9 and fatal CUDA errors, under an acknowledged load."""

import random
import statistics
import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager

import psutil

from benchmarks.faults.readings import WINDOW_STEP, Sensors, Tally
from benchmarks.faults.served import PATIENCE, Served, Setup, imbalance, repeating
from benchmarks.part import Report
from streamgpu.client import Publisher, Subscriber

_STEADY = 5.2  # seconds, after which the supervisor takes a crash for a new one


@contextmanager
def _loaded(served: Served, report: Report, steps: list[object]) -> Iterator[Tally]:
    """A daemon whose rows all go to one output, and whose windows to another."""
    source, other_source, rows_at, windows_at = served.addresses
    served.write(
        {
            "inputs": [{"socket": "rep", "bind": source}, {"socket": "pull", "bind": other_source}],
            "steps": steps,
            "outputs": [
                {"socket": "req", "bind": rows_at},
                {"socket": "req", "bind": windows_at, "steps": [WINDOW_STEP]},
            ],
            "state": {"path": "state", "every": "100ms"},
        }
    )
    served.start()
    with ExitStack() as stack:
        rows, windows = (
            stack.enter_context(Subscriber(at, acknowledged=True)) for at in (rows_at, windows_at)
        )
        options = {"acknowledged": True, "unconfirmed_bytes": 1 << 18, "timeout": 0.2, "linger": 1}
        publishers = [Publisher(source, source=name, **options) for name in ("a", "b")]
        senders = [Sensors(stack.enter_context(each), i) for i, each in enumerate(publishers)]
        tally = Tally(senders)
        with repeating(
            lambda: tally.add_row(rows.receive(0.1)), lambda: tally.add_window(windows.receive(0.1))
        ):
            with repeating(*(sender.send for sender in senders), pause=0.002):
                served.wait_until_ready()
                yield tally
                _wait_for_rows(served, tally)
            for publisher in publishers:
                publisher.flush(PATIENCE)
            report.check("the ledger balances", imbalance(served.stats()))
            report.check("the daemon stops cleanly", served.stop())
    report.rows[0] |= tally.judge(report)


def _wait_for_rows(served: Served, tally: Tally) -> None:
    before = tally.rows
    served.until(lambda: tally.rows > before, "new rows")


def kills(setup: Setup, count: int) -> Report:
    """Of the worker and of the supervisor in turn, and one in five while the daemon starts."""
    report, chance = (
        Report(f"kill -9 at random moments, on {setup.device}"),
        random.Random(setup.seed),
    )
    report.rows.append({"case": "kills", "count": count})
    orphans = []
    with Served(setup) as served, _loaded(served, report, []) as tally:
        for number in range(count):
            if number % 2 == 0 or number % 10 in (1, 3, 5):
                served.wait_until_ready()  # as rows may still be coming from the last daemon
                _wait_for_rows(served, tally)
            time.sleep(chance.uniform(0, 0.6))
            worker = served.worker
            if number % 2 == 0:
                worker.kill()
                served.until(lambda worker=worker: not worker.is_running(), "the worker's end")
                continue
            served.process.kill()
            served.process.wait()
            orphans += [worker.pid] * _outlives(worker)
            served.start()
        served.wait_until_ready()
    report.check("no worker outlives its supervisor", str(orphans) if orphans else None)
    return report


def _outlives(worker: psutil.Process) -> bool:
    deadline = time.monotonic() + 5
    try:
        while worker.status() != psutil.STATUS_ZOMBIE and time.monotonic() < deadline:
            time.sleep(0.01)
    except psutil.NoSuchProcess:
        return False
    return time.monotonic() >= deadline


def gpu_faults(setup: Setup, count: int) -> Report:
    report = Report("device-side asserts, each from one row that isn't acknowledged")
    if setup.device != "cuda":
        report.skip("recovery from GPU faults", "needs --device cuda")
        return report
    report.rows.append({"case": "gpu", "count": count})
    noticed, recovered, devices = [], [], set()
    with Served(setup) as served, _loaded(served, report, [{"trip": {"column": "value"}}]) as tally:
        _wait_for_rows(served, tally)
        for number in range(count):
            time.sleep(_STEADY * bool(number))
            with Publisher(served.addresses[1], source="poison") as poison:
                poison.send({"value": -1.0})
                began = time.monotonic()
                served.until(lambda: served.get("/healthz")[0] == 503, "/healthz to fail")
            noticed.append(time.monotonic() - began)
            served.wait_until_ready()
            _wait_for_rows(served, tally)
            recovered.append(time.monotonic() - began)
            devices.add(served.stats()["device"].split()[0])
        stats = served.stats()
    report.check("every new worker is on the GPU", None if devices == {"cuda:0"} else str(devices))
    is_counted = stats["crashes"] == count and stats["failed"] >= count
    report.check("each fault and its rows are counted", None if is_counted else str(stats))
    report.rows[0] |= {"failed rows": stats["failed"]}
    for what, seconds in ("/healthz fails", noticed), ("new results come", recovered):
        middle, most = statistics.median(seconds), max(seconds)
        report.notes.append(f"{what} after {middle:.3f} s (median), and {most:.3f} s at most")
    report.target("new results within 5 s", max(recovered) < 5, f"{max(recovered):.2f} s")
    return report
