"""Runs each example and shipped config as its reader would."""

import re
import socket
import sys

import pytest

import streamgpu as sg
from streamgpu.client import Subscriber
from tests.cli.conftest import ROOT, free_address, motion, start, video  # noqa: F401

# ruff: noqa: F811 (the fixtures above are used as parameters)

EXAMPLES = ROOT / "examples"


@pytest.fixture
def python(start):
    def python(example, *arguments):
        out, _ = start(EXAMPLES / example, *arguments, launcher=[sys.executable]).finish()
        return out.splitlines()

    return python


def test_every_example_and_config_is_run_here():
    files = [*EXAMPLES.glob("*.*"), *(ROOT / "configs").iterdir()]
    assert {file.name for file in files} == {
        "embedded.py",
        "imagezmq_camera.py",
        "motion.yaml",
        "notebook.py",
        "ovens.py",
        "ovens.yaml",
    }


@pytest.mark.parametrize("config", sorted(ROOT.glob("configs/*.yaml")), ids=lambda path: path.name)
def test_shipped_configs_bind_loopback(config):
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
