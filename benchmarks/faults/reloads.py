"""SIGHUP after SIGHUP, each with another config, under a load that nobody would send again."""

import signal
import statistics
import time
from typing import Any

from benchmarks.faults.readings import WINDOW_STEP, Sensors, Tally
from benchmarks.faults.served import Served, Setup, imbalance, repeating
from benchmarks.part import Report
from streamgpu.client import Publisher, Subscriber


def _config(addresses: list[str], number: int) -> dict[str, Any]:
    """Values, steps, inputs and outputs change, each at its own pace. The window stays."""
    source, other_source, rows_at, windows_at = addresses
    inputs = [{"socket": "pull", "bind": source}, {"socket": "sub", "connect": other_source}]
    outputs = [
        {"socket": "push", "bind": rows_at},
        {"socket": "push", "bind": windows_at, "steps": [WINDOW_STEP]},
    ]
    smooth = {"ewma": {"column": "value", "alpha": 0.1 * (1 + number // 4 % 2), "into": "smooth"}}
    return {
        "inputs": inputs[: 1 + number % 3 // 2],
        "streams": {"*": {"limit": number}},
        "steps": [{"expr": "excess = value - limit"}, *[smooth] * (number // 2 % 2)],
        "outputs": outputs[:: -1 if number // 5 % 2 else 1],
    }


def run(setup: Setup, count: int) -> Report:
    report = Report(f"reloads on {setup.device}, and a bad config before every tenth")
    seconds = []
    with Served(setup) as served:
        source, _, rows_at, windows_at = served.addresses
        served.write(_config(served.addresses, 0))
        served.start()
        served.wait_until_ready()
        with (
            Subscriber(rows_at, socket="pull") as rows,
            Subscriber(windows_at, socket="pull") as windows,
            Publisher(source, source="a", timeout=0.2) as first,
            Publisher(source, source="b", timeout=0.2) as second,
        ):
            tally = Tally(senders := [Sensors(first, 0), Sensors(second, 1)])
            takers = (
                lambda: tally.add_row(rows.receive(0.1)),
                lambda: tally.add_window(windows.receive(0.1)),
            )
            with repeating(*takers):
                with repeating(*(sender.send for sender in senders), pause=0.002):
                    for number in range(1, count + 1):
                        seconds.append(_reload(served, number))
                        before = tally.rows
                        served.until(lambda before=before: tally.rows > before + 1000, "rows")
                served.until(lambda: tally.is_whole, "the last rows")
            served.until(lambda: not imbalance(served.stats()), "the ledger to balance")
            crashes = served.stats()["crashes"]
            report.check("no worker was replaced", f"{crashes} were" if crashes else None)
            report.check("the daemon stops cleanly", served.stop())
    report.rows.append({"case": "reloads", "count": count, **(found := tally.judge(report))})
    report.check("no result is repeated", str(found) if found["repeated results"] else None)
    middle, most = 1000 * statistics.median(seconds), 1000 * max(seconds)
    report.notes.append(f"a reload takes {middle:.0f} ms (median), and {most:.0f} ms at most")
    return report


def _reload(served: Served, number: int) -> float:
    if number % 10 == 1:
        served.write(_config(served.addresses, number) | {"steps": ["gausian"]})
        served.process.send_signal(signal.SIGHUP)
        served.until(lambda: served.stats()["config_error"], "the refusal")
    served.write(_config(served.addresses, number))
    began = time.monotonic()
    served.process.send_signal(signal.SIGHUP)
    served.until(lambda: served.stats()["reloads"] == number, "the reload")
    return time.monotonic() - began
