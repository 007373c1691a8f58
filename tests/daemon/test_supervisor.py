"""The supervisor: crashes, hangs, reloads and systemd. tests/test_faults.py does more harm."""

import json
import signal
import socket
import sys

import psutil
import pytest
import zmq

from tests.daemon.rig import PATIENCE, assert_balanced, until
from tests.daemon.test_service import relay

TRIPPING = [sys.executable, "-m", "benchmarks.faults.launcher"]


@pytest.mark.parametrize("hang", ["step", "process"])
async def test_a_worker_that_hangs_is_replaced_and_the_ledger_carries_on(
    hang, daemon, address, peer
):
    source, sink = address(), address()
    config = relay(source, sink, steps=[{"trip": {"column": "value"}}])
    served = await daemon(config, command=TRIPPING, flags=["--watchdog", 1]).ready()
    sender, results = peer(zmq.PUSH, source), peer(zmq.PULL, sink)
    sender.send_json({"value": 1})
    assert results.recv_json()["value"] == 1
    served.rewrite({"steps": ["no longer a config"]})
    sender.send_json({"value": -1})
    await until(lambda: served.stats()["received"] == 2)
    if hang == "process":
        served.worker.suspend()
    await until(lambda: served.get("/healthz") == (503, "failed\n"))
    assert served.get("/readyz")[0] == 503
    await served.ready(2)
    sender.send_json({"value": 2})
    assert results.recv_json()["value"] == 2
    own = (stats := served.stats())["pipelines"]["test"]
    assert (stats["crashes"], own["emitted"], own["reasons"]["failed"]) == (1, 2, {"crash": 1})
    assert_balanced(own)
    served.stop()
    assert "as it hung for over 1 s; rows in flight that failed: 1;" in served.log
    assert served.totals()["received"] == 3


async def test_repeated_crashes_back_off_and_a_mended_config_ends_them(daemon, address, tmp_path):
    (flag := tmp_path / "ends.py").write_text("def ignore(row): pass")
    config = relay(address(), address()) | {"outputs": [{"python": "ends.py:ignore"}]}
    served = await daemon(config).ready()
    flag.unlink()
    served.worker.terminate()
    await until(lambda: "the next starts in 0.5 s" in served.log)
    assert "as it was told to; starting another" in served.log and "in 0.25 s" in served.log
    assert (
        served.get("/healthz")[0] == 503
        and served.stats()["pipelines"]["test"]["state"] == "failed"
    )
    assert "streamgpu_up 0.0" in served.get("/metrics")[1]
    served.rewrite(relay(address(), address()))
    served.process.send_signal(signal.SIGHUP)
    await served.ready(2)
    served.stop()


async def test_watch_reloads_a_config_and_its_csv_and_survives_a_bad_one(
    daemon, address, peer, tmp_path
):
    def ask():
        client.send_json({"stream": "oven", "value": 10})
        return client.recv_json()[0]["result"]

    def config(expression):
        ends = {
            "inputs": [{"socket": "rep", "bind": source}],
            "outputs": [{"socket": "reply", "format": "json"}],
        }
        return {**ends, "streams": "limits.csv", "steps": [{"expr": f"result = {expression}"}]}

    source, limits = address(), tmp_path / "limits.csv"
    limits.write_text("stream,limit\noven,3\n")
    served = await daemon(config("value - limit"), flags=["--watch"]).ready()
    client = peer(zmq.REQ, source)
    served.rewrite(config("value +"))
    error = await until(lambda: served.stats()["config_error"])
    assert error.startswith(f"{served.paths[0]}:") and error in served.log and ask() == 7
    served.rewrite(config("value + limit"))
    await until(lambda: ask() == 13)
    limits.write_text("stream,limit\noven,5\n")
    await until(lambda: ask() == 15)
    assert (served.stats()["config_error"], served.stats()["crashes"]) == (None, 0)


async def test_systemd_hears_of_each_turn_and_the_log_may_be_json(
    daemon, address, peer, keep, tmp_path
):
    def hear(start):
        while not (said := systemd.recv(4096).decode()).startswith(start):
            pass
        return said

    systemd, source = keep(socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM)), address()
    systemd.bind(f"\0{tmp_path.name}{source}")
    systemd.settimeout(PATIENCE)
    env = {"NOTIFY_SOCKET": f"@{tmp_path.name}{source}", "WATCHDOG_USEC": "1500000"}
    served = daemon(relay(source, address(), "rep"), flags=["--log", "json"], env=env)
    hear("READY=1")
    hear("WATCHDOG=1")
    served.process.send_signal(signal.SIGHUP)
    assert "MONOTONIC_USEC=" in hear("RELOADING=1")
    hear("READY=1")
    client = peer(zmq.REQ, source)
    client.send_multipart([b"line\nbreak\x1b[2J", b'{"time": "soon"}'])
    client.recv()
    worker = served.worker
    served.process.terminate()
    hear("STOPPING=1")
    assert served.process.wait(PATIENCE) == 0 and not psutil.pid_exists(worker.pid)
    [warning] = [e for e in map(json.loads, served.log.splitlines()) if e["level"] == "warning"]
    assert (warning["source"], warning["rows"], warning["end"]) == (
        "line\nbreak\x1b[2J",
        1,
        "rejected",
    )
    assert "\x1b" not in served.log
