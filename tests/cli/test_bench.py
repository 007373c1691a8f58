import asyncio
import json
import math
import select
import signal
import socket
import time
from contextlib import ExitStack
from itertools import islice, pairwise

import cv2
import numpy as np
import psutil
import pytest

import streamgpu as sg
from streamgpu.cli.bench import recorder
from streamgpu.cli.bench.child import Child, Cues
from streamgpu.cli.bench.load import draw_frames, make_load, read_frames
from streamgpu.cli.bench.publishers import Load, _schedule
from streamgpu.cli.bench.stages import Stage, Use
from streamgpu.cli.bench.subscriber import Tap, subscribe
from streamgpu.cli.bench.verdict import find_bottleneck
from streamgpu.cli.bench.wiring import model_input, wire, with_outputs
from streamgpu.cli.frames import open_clips
from streamgpu.engine.config.ends import drops_oldest
from streamgpu.engine.config.outline import route_of
from streamgpu.engine.watching.timeline import Timeline
from streamgpu.model.schema import Tensor
from tests.cli.conftest import MOTION, ROOT

BRIEFLY = "--seconds", 0.2, "--streams", 2
FRAMES = Load([np.zeros((480, 640), np.uint8)], {}, 1, ["door"], "stream", "time")
RECORDS = Load([], {"value": 1.0}, 1, ["oven"], "stream", "time")


def tracks(path):
    """Each one's spans by its name, having checked that they nest as Perfetto needs."""
    events = json.loads(path.read_text())["traceEvents"]
    found = {}
    for track in (event for event in events if event["name"] == "thread_name"):
        spans = [e for e in events if e["ph"] == "X" and e["tid"] == track["tid"]]
        ends = [math.inf]
        for span in spans:
            began = round(1000 * span["ts"])
            ends = [end for end in ends if end > began] + [began + round(1000 * span["dur"])]
            assert 0 <= began <= ends[-1] <= ends[-2]
        found[track["args"]["name"]] = {span["name"] for span in spans}
    return found


def test_frames_leave_the_configs_addresses_alone(start, tmp_path):
    with socket.create_server(("127.0.0.1", 0)) as taken:
        address = "tcp://{}:{}".format(*taken.getsockname())
        options = "--shape", "90x160x3", "--device", "cpu", "--trace", tmp_path / "trace.json"
        env = {"MOTION_INPUT": address, "MOTION_OUTPUT": address}
        out, _ = start("bench", MOTION, *options, *BRIEFLY, env=env).finish()
        assert not select.select([taken], [], [], 0)[0]
    lines = [" ".join(line.split()) for line in out.splitlines()]
    assert lines[0] == "input frames of uint8[90, 160, 3], in 2 streams, by tcp to a rep socket"
    assert lines[3].startswith("latency median ") and lines[4].endswith("its result's arrival")
    names = [line.split()[0] for line in lines[lines.index("stage per row busy") + 1 : -3]]
    assert [*names[:3], *names[-3:]] == ["receive", "queue", "compute", "turn", "results", "send"]
    assert sorted(names[3:-3]) == ["background", "blobs", "gaussian", "gray", "open"]
    assert lines[-1].startswith(("The bottleneck is ", "No stage is busy"))
    found = tracks(tmp_path / "trace.json")
    assert "receive" in found["receiver 1"]
    assert {"batch", "slot", "step gray", "send output0"} <= set().union(*found.values())


def test_records_of_which_none_come_out(start):
    options = "--rows", 3, "--rate", 300, "--device", "cpu", "--json"
    out, _ = start("bench", ROOT / "examples/ovens.yaml", *options, *BRIEFLY).finish()
    report = json.loads(out)  # which the config's own outputs would have printed into
    assert report["input"] == "records of celsius, 3 in a message, in 2 streams"
    assert report["rows_per_second"] > 0 == report["outputs"]["output0"]
    assert "output0's Python function isn't called, so its time is left out" in report["warnings"]
    latency = report["latency"]
    assert (latency["until"], latency["asked_rows_per_second"]) == ("batch", 300)
    assert 0 < latency["median_seconds"] <= latency["p99_seconds"] < 100
    assert all(0 <= (stage["busy"] or 0) <= 1 for stage in report["stages"])


def test_a_signal_whose_rows_all_go_into_chunks(start):
    options = "--device", "cpu", "--json"
    out, _ = start("bench", ROOT / "configs/spectrum.yaml", *options, *BRIEFLY).finish()
    report = json.loads(out)
    assert report["input"].startswith("frames of complex64[65536]")
    assert report["outputs"]["output0"] > 0 < report["latency"]["median_seconds"]


def test_jpeg_requests_on_cuda(start, command, tmp_path):
    cv2.imwrite(str(image := tmp_path / "door.jpg"), np.full((16, 24, 3), 90, np.uint8))
    (config := tmp_path / "thumbnails.yaml").write_text(
        "inputs: [{socket: rep, bind: 'ipc://unused', records: {time: at, time_unit: ms}}]\n"
        "steps: [gray]\noutputs: [{socket: reply, format: jpeg}]\n"
    )
    options = "--input", image, "--device", "cuda", "--json", "--trace", tmp_path / "trace.json"
    report = json.loads(start("bench", config, *options, *BRIEFLY, launcher=command).finish()[0])
    assert report["input"].startswith("JPEG files") and report["latency"]["until"] == "result"
    spent = {stage["name"]: stage["seconds_per_row"] for stage in report["stages"]}
    assert {"upload", "download"} <= spent.keys()
    assert min(spent["decode"], spent["kernels"], spent["encode"]) > 0
    found = tracks(tmp_path / "trace.json")
    assert found["kernels"] == {"kernels"} and {"upload", "download"} <= found.keys()


def children_of(process):
    """Once the subscriber and a publisher have sockets."""
    deadline = time.monotonic() + 60
    while time.monotonic() < deadline:
        children = psutil.Process(process.pid).children()
        if sum(bool(child.net_connections()) for child in children) > 1:
            return children
        time.sleep(0.05)
    pytest.fail("it started no children")


def is_gone(child):
    try:
        return child.status() == psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return True


@pytest.mark.parametrize(("number", "status"), [(signal.SIGINT, 130), (signal.SIGKILL, -9)])
def test_children_end_with_it(start, number, status):
    bench = start("bench", MOTION, "--shape", "32x32x3", "--device", "cpu", "--seconds", 100)
    children = children_of(bench)
    bench.send_signal(number)
    bench.finish(status)  # which waits for them too, as they share its standard error
    psutil.wait_procs(children, 0.1)
    assert all(map(is_gone, children))


def test_an_input_that_the_steps_cant_take(start):
    _, err = start("bench", MOTION, "--shape", 7, "--device", "cpu").finish(1)
    assert "gray: needs an image" in err.splitlines()[-1] and "with --shape" in err


def test_the_slowest_step_comes_first_and_all_are_within_compute(start, tmp_path):
    (config := tmp_path / "clean.yaml").write_text("steps: [gray, nl_means, {stats: mean}]")
    options = "--shape", "90x160x3", "--device", "cpu", "--json"
    report = json.loads(start("bench", config, *options, *BRIEFLY).finish()[0])
    [compute] = [each["seconds_per_row"] for each in report["stages"] if each["name"] == "compute"]
    slowest, *others = report["steps"]
    assert (slowest, sorted(others)) == ("nl_means", ["gray", "stats"])
    assert 0 < sum(report["steps"].values()) <= compute


def test_too_little_memory_isnt_blamed_on_the_inputs_type(start, tmp_path):
    (config := tmp_path / "small.yaml").write_text("steps: [gray]\nlimits: {memory: 2MiB}")
    _, err = start("bench", config, "--shape", "480x640x3", "--device", "cpu").finish(1)
    assert "raise limits.memory (or make the load smaller" in err.splitlines()[-1]


def test_unusable_frames_name_the_cause(tmp_path):
    with pytest.raises(sg.Error, match=r"over limits\.message_size"):
        draw_frames(Tensor.of("uint8", 10**6, 10**6), 1 << 20)
    (tmp_path / "note.jpg").write_text("no image")
    with pytest.raises(sg.Error, match=r"note\.jpg is damaged"):
        read_frames(open_clips(str(tmp_path), stack=False))


def test_a_childs_failure_names_its_cause():
    with Child("subscriber") as child:
        child.assign(subscribe)
        child.start([Tap("nowhere", "pub", 0)])
        with pytest.raises(sg.Error, match=r"the subscriber failed: .*nowhere"):
            asyncio.run(child.stop())


def test_the_ends_are_replaced_and_the_rest_is_kept():
    pipeline = sg.Pipeline(
        inputs=[{"socket": "sub", "connect": "tcp://camera:1", "color": "rgb"}],
        outputs=[
            {"socket": "req", "connect": "tcp://hub:1", "format": "imagezmq", "steps": ["gray"]},
            {"python": print, "overload": "drop_oldest"},
        ],
        batch={"size": 3},
    )
    with ExitStack() as ports:
        wired = wire(pipeline, FRAMES, ports, None).pipeline
    [feed], (hub, callback) = wired.inputs, wired.outputs
    for end in feed, hub, callback:
        assert end.bind[0].startswith("tcp://127.0.0.1:") and not (end.connect or end.python)
    assert (feed.socket, feed.color, drops_oldest(feed), wired.batch.size) == (
        "pull",
        "rgb",
        False,
        3,
    )
    assert (hub.socket, hub.format, hub.steps) == ("req", "imagezmq", pipeline.outputs[0].steps)
    assert (callback.socket, callback.overload) == ("push", "block")


def test_an_input_by_shm_gets_a_name_of_its_own(start, tmp_path, video):
    (config := tmp_path / "local.yaml").write_text(
        "inputs: [{socket: pull, bind: 'ipc://a'}, {socket: pull, bind: 'shm://b'}]\nsteps: [gray]"
    )
    with ExitStack() as ports:
        wiring = wire(with_outputs(sg.Pipeline.load(config)), FRAMES, ports, None)
        assert wiring.order.address != "shm://b"
    out, _ = start("bench", config, "--input", video, "--device", "cpu", *BRIEFLY).finish()
    assert "frames of uint8[96, 208, 3], in 2 streams, by shm to a pull socket" in out


def test_a_record_has_what_the_steps_read():
    pipeline = sg.Pipeline(
        inputs=[{"python": list, "records": {"key": "sensor", "time": "at"}}],
        steps=[{"filter": "kind == 'oven' and value < limit and sensor == 'a' and at > 0"}],
    )
    load = make_load(route_of(pipeline), model_input(pipeline).records, [], {"limit": 9}, 2, 1)
    assert load.fields == {"kind": "oven", "value": 1.0, "limit": 9}
    assert (load.streams, load.key, load.time) == (["a", "stream1"], "sensor", "at")


def test_a_late_message_keeps_the_time_that_it_was_due():
    cues, period = Cues(), 1_000_000
    cues.measuring.set()
    schedule = _schedule(period, 0, cues)
    first = next(schedule)
    time.sleep(0.02)
    assert {b - a for a, b in pairwise([first, *islice(schedule, 5)])} == {period}


def test_a_recording_is_bounded_and_counts_each_moment_once(monkeypatch):
    clock = iter(range(1000))
    monkeypatch.setattr(recorder, "MOST_SPANS", 5)
    monkeypatch.setattr(recorder, "time", type("Clock", (), {"monotonic": clock.__next__}))
    timeline = Timeline(recording := recorder.Recorder(keeps_spans=True))
    outer = timeline.timed("outer", timeline.timed("inner", list))
    outer()
    recording.start()
    for _ in range(10):
        outer()
    recording.stop()
    outer()
    [track] = recording.tracks
    assert (track.seconds, len(track.spans)) == ({"inner": 10, "outer": 20}, 5)


@pytest.mark.parametrize(
    ("busy", "use", "load", "by_shm", "name", "words"),
    [
        ({"upload": 0.95, "kernels": 0.8}, Use(1, 0, 4), FRAMES, True, "upload", "fewer bytes"),
        ({"copy": 0.9}, Use(1, 0, 0), FRAMES, False, "copy", "shm://"),
        ({"send a": 1}, Use(0, 0, 0), FRAMES, False, "send a", "send less"),
        ({"compute": 0.3}, Use(1, 0.7, 1), FRAMES, False, "turn", "more streams"),
        ({"receive": 0.6, "compute": 0.5}, Use(1, 0, 1), FRAMES, False, "compute", "every slot"),
        ({"receive": 0.4, "results": 0.2}, Use(0.3, 0, 0.3), RECORDS, False, "receive", "--rows"),
        ({"receive": 0.1, "upload": 0.3}, Use(0.3, 0, 0.9), FRAMES, False, "sockets", "shm://"),
        ({"upload": 0.3}, Use(0.3, 0, 0.5), FRAMES, True, "publishers", "add more"),
    ],
)
def test_the_verdict(busy, use, load, by_shm, name, words):
    stages = [Stage(stage, "working", 1, share) for stage, share in busy.items()]
    found, sentence = find_bottleneck([Stage("queue", "", 9, None), *stages], use, load, by_shm)
    assert found == name and words in sentence
