"""Runs each example and shipped config as its reader would."""

import json
import re
import socket
import sys
import time

import pandas as pd
import pytest
import zmq

import streamgpu as sg
from streamgpu.client import Subscriber
from tests.cli.conftest import ROOT, motion, start, video  # noqa: F401
from tests.daemon.conftest import peer  # noqa: F401
from tests.test_docs import write_models

# ruff: noqa: F811 (the fixtures above are used as parameters)

EXAMPLES = ROOT / "examples"
CONFIGS = sorted({*ROOT.glob("configs/*.yaml")} - {*ROOT.glob("configs/*.test.yaml")})
KERNELS = sorted(EXAMPLES.glob("kernels/*.yaml"))  # test_kernel_examples.py runs them


@pytest.fixture
def python(start):
    def python(example, *arguments):
        out, _ = start(EXAMPLES / example, *arguments, launcher=[sys.executable]).finish()
        return out.splitlines()

    return python


def test_every_example_and_config_is_run_here():
    files = [*EXAMPLES.glob("*.*"), *(ROOT / "configs").iterdir()]
    assert {file.name for file in files} == {
        "anomaly.yaml",
        "classify.py",
        "detector.yaml",  # with the detector's series
        "embedded.py",
        "export_detr.py",  # with the connectors
        "focus.py",
        "focus.yaml",
        "imagezmq_camera.py",
        "lights.py",
        "lights.yaml",
        "motion.yaml",
        "notebook.py",
        "ovens.py",
        "ovens.yaml",
        "people.yaml",  # with the connectors
        "radio.yaml",  # with GNU Radio
        "sensors.test.yaml",  # with the command
        "sensors.yaml",
        "spectrum.yaml",  # with the steps on signals
    }


@pytest.mark.parametrize("config", [*CONFIGS, *KERNELS], ids=lambda path: path.name)
def test_shipped_configs_bind_loopback(config, tmp_path, monkeypatch):
    write_models(tmp_path)
    monkeypatch.setenv("PEOPLE_MODEL", str(tmp_path / "detector.onnx"))
    pipeline = sg.Pipeline.load(config)
    for end in *pipeline.inputs, *pipeline.outputs:
        assert all(re.fullmatch(r"tcp://127\.0\.0\.1:\d+", address) for address in end.bind)


def test_notebook(python):
    assert python("notebook.py") == ["60x40 at (50, 40)", "20x20 at (200, 150)"]


def test_embedded(python):
    *cameras, rejection, totals = python("embedded.py")
    assert sorted(cameras) == ["door [50.0, 60.0, 70.0]", "yard [150.0, 160.0, 170.0]"]
    assert rejection.startswith("rejected: gray: needs an image")
    assert totals == "6 of 7 frames came out"


def test_classify(python, real_gpu):
    pytest.importorskip("torch")
    assert python("classify.py", "cuda" if real_gpu else "cpu") == ["blue, 87%", "red, 96%"]


def test_focus(start, command, device):
    out, _ = start("run", EXAMPLES / "focus.yaml", "--device", device, launcher=command).finish()
    assert out.splitlines() == [f"frame {seq} of bench is out of focus" for seq in (2, 3)]


def test_ovens(start, command, device):
    out, log = start("run", EXAMPLES / "ovens.yaml", "--device", device, launcher=command).finish()
    assert sorted(out.splitlines()) == [
        "12:00:00 oven-1 6 readings, mean 212.5, max 225",
        "12:00:00 oven-2 5 readings, mean 180.0, max 180",
        "12:01:00 oven-1 6 readings, mean 242.5, max 255",
        "12:01:00 oven-2 6 readings, mean 180.0, max 180",
        "12:01:50 oven-1 is too hot: 255",
    ]
    assert "ovens: received 24, created 0, emitted 23, filtered 1," in log


def test_imagezmq_camera_and_the_motion_config(python, motion, video):
    with Subscriber(motion.output) as results:
        python("imagezmq_camera.py", video, motion.input)
        rows = [results.receive(30) for _ in range(10)]
    assert {row["stream"] for row in rows} == {socket.gethostname()}
    centres = [found["cx"] for row in rows for found in row["objects"]]
    assert centres == pytest.approx([16 * n + 15.5 for n in range(1, 10)], abs=1)


def test_lights(start, command, device):
    out, _ = start("run", EXAMPLES / "lights.yaml", "--device", device, launcher=command).finish()
    assert out.splitlines() == ["7 s: hall is dark", "10 s: hall is light"]


def test_the_sensors_config_serves_a_plain_publisher(start, command, device, address, peer):
    ends = {f"SENSORS_{name}": address() for name in ("INPUT", "MINUTES", "ALERTS")}
    config = ROOT / "configs/sensors.yaml"
    start("run", config, "--device", device, launcher=command, env=ends).expect("ready")
    with (
        Subscriber(ends["SENSORS_MINUTES"]) as minutes,
        Subscriber(ends["SENSORS_ALERTS"]) as alerts,
    ):
        push = peer(zmq.PUSH, ends["SENSORS_INPUT"])
        for second in range(0, 90, 10):
            for sensor in "oven-1", "pump-1":
                value = -127 if second == 20 else 100 + second
                push.send_json({"sensor": sensor, "timestamp": 1.8e9 + second, "value": value})
            time.sleep(0.03)
        alert, rows = alerts.receive(60), [minutes.receive(60) for _ in range(2)]
    assert (alert["stream"], alert["time"], alert["alert"]) == ("pump-1", 1.8e9 + 30, True)
    found = [(r["stream"], r["value_count"], r["value_mean"], r["value_max"]) for r in rows]
    assert sorted(found) == [("oven-1", 5, 126, 150), ("pump-1", 5, 126, 150)]


def test_the_anomaly_config_finds_what_the_manual_says(start, command, data, real_gpu):
    file = data / "nab/machine_temperature_system_failure.csv"
    device = "cuda" if real_gpu else "cpu"
    config = ROOT / "configs/anomaly.yaml"
    out, _ = start("apply", config, file, "--device", device, launcher=command).finish()
    raised = [row["timestamp"] for row in map(json.loads, out.splitlines()) if row["alert"]]
    labelled = [  # by Numenta
        ("2013-12-10 06:25", "2013-12-12 05:35"),
        ("2013-12-15 17:50", "2013-12-17 17:00"),
        ("2014-01-27 14:20", "2014-01-29 13:30"),
        ("2014-02-07 14:55", "2014-02-09 14:05"),
    ]
    hits = [pd.to_datetime(pd.Series(raised)).between(*ends).sum() for ends in labelled]
    assert all(hits)
    claim = f"all 4 of Numenta's labelled windows, with {len(raised) - sum(hits)} false alarms"
    assert claim in " ".join((ROOT / "docs/records.md").read_text().split())
