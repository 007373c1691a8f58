"""`--ray`, on a real cluster of three nodes that can reach only each other."""

import json
import os
import re
import signal
import subprocess
from contextlib import ExitStack
from importlib.util import find_spec
from pathlib import Path

import cv2
import numpy as np
import psutil
import pytest
import yaml
from prometheus_client.parser import text_string_to_metric_families

from benchmarks.faults import cluster, nodes
from benchmarks.faults.served import PATIENCE, Served, Setup, imbalance
from benchmarks.harness import ROOT
from streamgpu.client import Publisher, Subscriber
from streamgpu.engine.config.loading import load_config
from streamgpu.engine.config.sharding import Movable

pytestmark = pytest.mark.timeout(400)

FRAMES = 6
STEPS = ["gray", {"background": {"rate": 0.2, "threshold": 25, "into": "mask"}}]
STAND_IN = """
import sys

if sys.orig_argv[1:4] == ["-m", "streamgpu", "run"]:
    from tests.standin.__main__ import install_in_cache

    install_in_cache()
"""


@pytest.fixture
def enclosed():
    if reason := cluster.why_not():
        pytest.skip(reason)
    return cluster.enclosed


def picture(camera, number):
    return np.random.default_rng([camera, number]).integers(0, 256, (48, 64, 3), np.uint8)


def film(served, sources, sink):
    """The last camera joins by a reload, half-way. Gives the results, and what else was seen."""

    def configure(connect):
        inputs = [{"socket": "pull", "connect": connect}]
        output = {"socket": "push", "connect": "${SINK}", "send": ["data", "mask"]}
        served.write({"inputs": inputs, "steps": STEPS, "outputs": [output]})

    def exchange(count, numbers):
        for number in numbers:
            for i, camera in enumerate(cameras[:count]):
                camera.send(picture(i, number), time=number)
        return [results.receive(3 * PATIENCE) for _ in range(count * len(numbers))]

    os.environ["SINK"] = sink  # which the nodes don't have
    with served, Subscriber(sink, socket="pull", bind=True) as results, ExitStack() as stack:
        cameras = [
            stack.enter_context(Publisher(at, bind=True, source=f"cam{i}"))
            for i, at in enumerate(sources)
        ]
        configure(sources[:-1])
        served.start()
        served.wait_until_ready()
        rows = exchange(len(sources) - 1, range(FRAMES // 2))
        configure(sources)
        served.process.send_signal(signal.SIGHUP)
        served.until(lambda: served.stats()["reloads"], "the reload")
        rows += exchange(len(sources), range(FRAMES // 2, FRAMES))
        served.until(
            lambda: served.stats()["received"] == len(rows) and not imbalance(served.stats()),
            "the ledger to balance",
        )
        links = [each for each in psutil.Process().net_connections() if each.raddr]
        peers = {f"tcp://{each.laddr.ip}:{each.laddr.port}": each.raddr.ip for each in links}
        seen = {"stats": served.stats(), "metrics": served.get("/metrics")[1].decode()}
        seen |= {"readers": [peers[at] for at in sources], "trouble": served.stop()}
        return {(row["stream"], row["seq"]): dict(row) for row in rows}, seen | {"log": served.log}


def film_twice(ray, device):
    def addresses():
        return [ray.address(shard) for shard in (0, 1, 1, 0)], ray.address()

    alone, _ = film(Served(Setup(device, launcher="streamgpu")), *addresses())
    return alone, *film(ray.daemon(device, "--log", "json"), *addresses())


def test_a_shard_on_each_nodes_gpu_gives_what_one_process_does(enclosed, real_gpu, tmp_path):
    if not real_gpu:
        (tmp_path / "sitecustomize.py").write_text(STAND_IN)
    alone, shared, seen = enclosed(film_twice, "cuda", PYTHONPATH=f"{tmp_path}:{ROOT}")

    assert len(shared) == 3 * FRAMES + FRAMES // 2
    np.testing.assert_equal(shared, alone)
    for (stream, _), row in shared.items():
        sent = picture(int(stream[-1]), row["time"])
        assert np.array_equal(row["data"], cv2.cvtColor(sent, cv2.COLOR_BGR2GRAY))
        assert row["mask"].any() == (row["seq"] > 0)

    first, second = (seen["stats"]["shards"][name] for name in ("0/2", "1/2"))
    assert {first["node"], second["node"]} == {"10.77.0.2", "10.77.0.3"}
    assert seen["readers"] == [each["node"] for each in (first, second, second, first)]
    assert seen["stats"]["device"].startswith("cuda:0") and not seen["trouble"]
    received = {
        sample.labels["shard"]: sample.value
        for family in text_string_to_metric_families(seen["metrics"])
        for sample in family.samples
        if sample.name == "streamgpu_batch_rows_sum"
    }
    assert received == {"0/2": FRAMES + FRAMES // 2, "1/2": 2 * FRAMES}
    messages = [json.loads(line)["message"] for line in seen["log"].splitlines()]
    assert "shard 1/2: faults: reloaded" in messages
    assert any(each.startswith(f"faults: received {len(shared)},") for each in messages)


def test_a_node_that_loses_power_under_acknowledged_load_loses_no_row(enclosed):
    report = enclosed(nodes.harm_nodes, ["power cut"])
    assert report.sound and sum(each.outcome == "ok" for each in report.verdicts) == 4, (
        report.render()
    )


@pytest.mark.skipif(not find_spec("ray"), reason="needs streamgpu's `ray` extra")
@pytest.mark.parametrize(
    ("changes", "flags", "said"),
    [
        ({"inputs": [{"socket": "pull", "bind": "ipc://a"}]}, [], "can't be sharded: .*this binds"),
        ({"steps": [{"key": "site"}]}, [], r"a\.yaml:\d+: .*key joins streams"),
        ({"outputs": [{"socket": "pub", "bind": "ipc://a"}]}, [], "no lasting address to bind"),
        ({}, ["--device", "cuda:1"], "Ray chooses the GPUs"),
        ({}, ["--ray", "ray://head:10001"], "must be the head's HOST:PORT"),
        ({}, [], "can't join Ray at .*: Connection refused"),
    ],
)
def test_what_cant_run_is_refused_with_the_reason(changes, flags, said, command, address, tmp_path):
    config = {
        "inputs": [{"socket": "sub", "connect": address()}],
        "outputs": [{"socket": "push", "connect": address()}],
    }
    (path := tmp_path / "a.yaml").write_text(yaml.safe_dump(config | changes))
    nobody = address().removeprefix("tcp://")  # so Ray itself never starts
    arguments = "run", path, "--ray", nobody, "--workers", "2", *flags
    done = subprocess.run([*command, *arguments], capture_output=True, text=True)
    [line] = done.stderr.splitlines()
    assert done.returncode == 1 and re.search(said, line)


def test_ray_needs_workers(command):
    done = subprocess.run([*command, "run", "a.yaml", "--workers", "2"], capture_output=True)
    assert done.returncode == 1 and b"--ray and --workers go together" in done.stderr


def test_the_manifest_has_a_config_for_a_cluster_and_the_health_checks_that_were_measured():
    manifest = ROOT / "examples/deploy/kuberay.yaml"
    kinds = {each["kind"]: each for each in yaml.safe_load_all(manifest.read_text())}
    [(name, text)] = kinds["ConfigMap"]["data"].items()
    assert load_config(Movable, Path(name), text.encode()).state
    head = kinds["RayCluster"]["spec"]["headGroupSpec"]["template"]["spec"]
    variables = {each["name"]: each.get("value") for each in head["containers"][0]["env"]}
    for name, value in cluster.HEALTH_CHECKS.items():
        assert variables[name] == value
        assert f"{name}={value}" in (ROOT / "docs/scaling.md").read_text()
