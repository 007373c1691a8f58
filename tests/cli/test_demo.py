import re
import signal
from itertools import islice

import psutil
import pytest

import streamgpu as sg
from streamgpu.cli.demo.cameras import scene
from tests.cli.conftest import MOTION


def test_the_motion_config_finds_the_scenes_objects_and_no_noise():
    with sg.Pipeline.load(MOTION).open(device="cpu") as run:
        found = [run(frame)[0]["objects"] for frame in islice(scene(0, objects=3), 20)]
    assert [len(objects) for objects in found[:2]] == [0, 0]
    assert found[-1]["cy"] == pytest.approx([90, 180, 270], abs=1)


def test_on_a_terminal_it_shows_a_table_and_ends_with_the_totals(on_terminal, real_gpu):
    device = "cuda" if real_gpu else "cpu"
    demo, read = on_terminal("demo", "--seconds", 1.5, "--device", device)
    shown = read()
    demo.finish()
    assert re.search(f"device +{device}.*, as --device asks", shown)
    assert re.search(r"live +http://127.0.0.1:[1-9]\d+/", shown)
    assert all(word in shown for word in ("door", "garage", "street", "yard", "latency"))
    assert int(re.findall(r"(\d+) detections? in \d+ frames", shown)[-1]) > 0
    assert re.search(r"motion: received (\d+), created 0, emitted \1, .* in_flight 0", shown)


def test_sensors(on_terminal, real_gpu):
    demo, read = on_terminal(
        "demo", "sensors", "--seconds", 2, "--device", "cuda" if real_gpu else "cpu"
    )
    shown = read()
    demo.finish()
    assert re.search(r"oven-1 .* 12 .* 2[01]\d\.\d", shown)
    assert re.search(r"oven-2 .*over 250", shown)
    assert re.search(r"minutes: received (\d+), .* aggregated \1, dropped 0", shown)


@pytest.mark.parametrize(("victim", "status"), [("demo", 130), ("daemon", 1)])
def test_no_process_is_left_behind(start, victim, status):
    demo = start("demo", "--seconds", 90, "--device", "cpu")
    assert demo.stdout.readline().startswith("cameras")
    [daemon] = psutil.Process(demo.pid).children()
    if victim == "demo":
        demo.send_signal(signal.SIGINT)
    else:
        daemon.kill()
    out, err = demo.finish(status)
    assert "in_flight 0" in out if victim == "demo" else err.startswith("the daemon stopped")
    assert not daemon.is_running()


def test_a_daemon_that_cannot_start(start):
    assert "must be auto, cpu, cuda or cuda:N" in start("demo", "--device", "gpu").failure()
