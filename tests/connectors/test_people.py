"""configs/people.yaml, with the detector that its manual has the reader export."""

import base64
import subprocess
import sys

import cv2
import numpy as np
import pytest
from skimage import data as photographs

import streamgpu as sg
from tests.cli.conftest import ROOT, start  # noqa: F401
from tests.connectors.servers import PASSWORD, Camera
from tests.steps.test_infer import onnx_device  # noqa: F401

# ruff: noqa: F811 (the fixtures above are used as parameters)

CONFIG = ROOT / "configs/people.yaml"
LEFT, RIGHT = 10, 270  # where a photograph of 200 pixels starts, in a frame of 480

pytestmark = pytest.mark.timeout(400)


@pytest.fixture(scope="module")
def model(tmp_path_factory):
    pytest.importorskip("torch")
    pytest.importorskip("transformers", "5")
    from examples import export_detr

    try:
        export_detr.download()
    except OSError as error:
        pytest.skip(f"the model hub can't be reached: {error}")
    path = tmp_path_factory.mktemp("detr") / "detr.onnx"
    subprocess.run([sys.executable, export_detr.__file__, path], check=True)
    return path


def scene(photograph=None, x=0):
    frame = np.full((320, 480, 3), 90, np.uint8)
    if photograph:
        small = cv2.resize(photograph(), (200, 200), interpolation=cv2.INTER_AREA)
        frame[100:300, x : x + 200] = small[..., ::-1]
    return frame


def test_only_a_moving_person_in_the_zone_gives_an_alert(model, onnx_device, monkeypatch):
    monkeypatch.setenv("PEOPLE_MODEL", str(model))
    person, cat = photographs.astronaut, photographs.chelsea
    shown = [
        ("door", scene(person, LEFT), 0, 0),  # the first frame is the background
        ("door", scene(person, LEFT), 1, 0),
        ("yard", scene(), 0, 0),
        ("yard", scene(cat, RIGHT), 1, 0),
        ("yard", scene(person, LEFT), 2, 0),
        ("yard", scene(person, RIGHT), 3, 1),
        ("yard", scene(person, RIGHT), 4, 0),
        ("yard", scene(person, RIGHT), 34, 1),
    ]
    with sg.Pipeline.load(CONFIG).open(device=onnx_device) as run:
        for stream, frame, second, alerts in shown:
            assert len(run(frame, stream=stream, time=1.8e9 + second)) == alerts, (stream, second)
        assert run.stats()["reasons"] == {"filtered": {"still": 3, "nobody": 2, "throttle": 1}}


def test_from_rtsp_to_mqtt(model, rtsp, mosquitto, keep, start):
    def coming_and_going(x):
        empty, visited = scene(), scene(photographs.astronaut, x)
        return lambda number: visited if number % 20 >= 10 else empty

    broker = mosquitto()
    broker.subscribe()
    places = {"door": LEFT, "yard": RIGHT}
    for name, x in places.items():
        keep(Camera(rtsp, name, coming_and_going(x), rate=10))
    env = {f"PEOPLE_{name.upper()}": rtsp.url(name) for name in places}
    env |= {"PEOPLE_BROKER": broker.url, "PEOPLE_MODEL": str(model)}
    daemon = start("run", CONFIG, "--device", "cpu", env=env)
    daemon.expect("ready")
    alerts = {}
    while len(alerts) < len(places):
        [(topic, alert)] = broker.read(1, seconds=100)
        alerts[topic] = alert
    for name, x in places.items():
        alert = alerts[f"people/{name}"]
        assert alert["stream"] == name and x < alert["people"][0]["cx"] < x + 200
        snapshot = cv2.imdecode(np.frombuffer(base64.b64decode(alert["snapshot"]), np.uint8), 1)
        assert (
            np.median(cv2.absdiff(snapshot, scene(photographs.astronaut, x))[100:300, x:][:, :200])
            < 10
        )
    daemon.terminate()
    assert PASSWORD not in daemon.finish()[1]
