"""Nodes of a Ray cluster that die or are cut off, under an acknowledged load."""

import json
import signal
import time
from collections.abc import Sequence
from itertools import cycle, islice
from typing import Any

from benchmarks.faults import cluster
from benchmarks.faults.cluster import Cluster, Node
from benchmarks.faults.readings import WINDOW_STEP, Sensors, Tally
from benchmarks.faults.served import PATIENCE, Served, Setup, imbalance, repeating
from benchmarks.part import Report
from streamgpu.client import Publisher, Subscriber

HARMS = "killed", "power cut", "frozen, and back"
"""After the first, its kernel still refuses connections. The others leave only silence."""

_LONGEST = 90


def run(_: Setup, count: int) -> Report:
    if reason := cluster.why_not():
        (report := Report("nodes of a Ray cluster")).skip("recovery from a node's loss", reason)
        return report
    return cluster.enclosed(harm_nodes, list(islice(cycle(HARMS), count)))


def harm_nodes(ray: Cluster, harms: Sequence[str]) -> Report:
    report = Report("two CPU shards on three nodes, each harm to the node of the first")
    sources, rows_at, windows_at = list(map(ray.address, (0, 1, 0))), ray.address(), ray.address()
    config = {
        "inputs": [{"socket": "rep", "connect": sources}],
        "outputs": [
            {"socket": "req", "connect": rows_at},
            {"socket": "req", "connect": windows_at, "steps": [WINDOW_STEP]},
        ],
        "state": {"path": "state", "every": "1s"},
    }
    options = {"acknowledged": True, "bind": True}
    with (
        ray.daemon() as served,
        Subscriber(rows_at, **options) as rows,
        Subscriber(windows_at, **options) as windows,
        Publisher(sources[0], source="a", timeout=0.2, **options) as first,
        Publisher(sources[1], source="b", timeout=0.2, **options) as second,
        Publisher(sources[2], source="c", timeout=0.2, **options) as third,
    ):
        served.write(config)
        served.start()
        senders = [Sensors(each, place) for place, each in enumerate([first, second, third])]
        tally = Tally(senders)
        with repeating(
            lambda: tally.add_row(rows.receive(0.1)), lambda: tally.add_window(windows.receive(0.1))
        ):
            # The third sends one at a time, and so never fills its connection to a lost node.
            with (
                repeating(senders[0].send, senders[1].send, pause=0.02),
                repeating(lambda: (third.flush(0.2), senders[2].send()), pause=0.2),
            ):
                for number, harm in enumerate(harms):
                    if number:
                        ray.add_node().wait_until_started()
                    report.rows.append(_harm(ray, served, tally, senders, harm))
            for sender in senders:
                sender.publisher.flush(PATIENCE)
            served.until(lambda: not imbalance(served.stats()), "the ledger to balance")
            crashes = served.stats()["crashes"]
            report.check("each loss is counted", None if crashes >= len(harms) else str(crashes))
            report.check("the daemon stops cleanly", served.stop())
    report.notes.append(", ".join(f"{n:,} {what}" for what, n in tally.judge(report).items()))
    longest = max(row["back, s"] for row in report.rows)
    report.target("its streams are back within 60 s", longest < 60, f"{longest:.1f} s at most")
    return report


def _harm(
    ray: Cluster, served: Served, tally: Tally, senders: Sequence[Sensors], harm: str
) -> dict[str, Any]:
    def catch_up() -> float:
        """Until readings that are sent from now on have come out."""
        due = [(sender, sender.sent + 1) for sender in senders]
        served.until(lambda: all(tally.has(*each) for each in due), "new rows", _LONGEST)
        return time.monotonic() - began

    began = time.monotonic()
    served.wait_until_ready()
    saved = _shard(served)["pipelines"]["faults"]["checkpoint"]["saved"]
    catch_up()
    served.until(
        lambda: _shard(served)["pipelines"]["faults"]["checkpoint"]["saved"] > saved, "a checkpoint"
    )
    node = ray.nodes[_shard(served)["node"]]
    _strike(node, harm)
    began = time.monotonic()
    served.until(lambda: served.get("/healthz")[0] == 503, "/healthz to fail")
    figures = {"harm": harm, "/healthz fails, s": time.monotonic() - began}
    served.until(lambda: served.get("/readyz")[0] == 200, "the shard to move", _LONGEST)
    figures |= {"ready, s": time.monotonic() - began, "back, s": catch_up()}
    assert _shard(served)["node"] != node.address
    if harm == HARMS[2]:
        catch_up()
        node.plug(is_in=True)
        node.signal(signal.SIGCONT)
        served.until(lambda: not node.runs_a_worker(), "the stale shard to end")
        catch_up()
    return figures


def _strike(node: Node, harm: str) -> None:
    if harm != HARMS[0]:
        node.plug(is_in=False)
    if harm == HARMS[2]:
        node.signal(signal.SIGSTOP)
    else:
        node.kill()


def _shard(served: Served) -> dict[str, Any]:
    return json.loads(served.get("/stats")[1])["shards"]["0/2"]
