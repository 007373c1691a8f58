import logging
import sys
import threading
import types

import cv2
import numpy as np
import pytest
import zmq

import streamgpu as sg
from streamgpu.client import AsyncSubscriber
from streamgpu.engine.watching.timeline import Timeline

FRAME = np.full((16, 24, 3), 90, np.uint8)


class Profiler(types.ModuleType):
    """In place of the package `nvtx`. It notes each range with those around it."""

    def __init__(self):
        super().__init__("nvtx")
        self.open, self.ranges = {}, []

    def push_range(self, message, domain):
        stack = self.open.setdefault((threading.get_ident(), domain), [])
        stack.append(message)
        self.ranges.append("/".join(stack))

    def pop_range(self, domain):
        self.open[threading.get_ident(), domain].pop()


@pytest.fixture
def profiler(monkeypatch):
    monkeypatch.setenv("NVTX_INJECTION64_PATH", "profiler.so")
    monkeypatch.setitem(sys.modules, "nvtx", profiler := Profiler())
    yield profiler
    assert not any(profiler.open.values())


def test_without_a_profiler_nothing_is_wrapped(profiler, monkeypatch):
    monkeypatch.delenv("NVTX_INJECTION64_PATH")
    assert Timeline().timed("stage", len) is len
    with sg.Pipeline(steps=["gray"]).open(device="cpu") as run:
        run(FRAME)
        assert "run" not in vars(run._core.runner)
    assert not profiler.ranges


async def test_a_message_passes_every_stage(profiler, device, tmp_path):
    into, out = f"ipc://{tmp_path}/in", f"ipc://{tmp_path}/out"
    pipeline = sg.Pipeline(
        inputs=[{"socket": "pull", "bind": into}],
        steps=["gray"],
        outputs=[{"name": "hub", "socket": "req", "connect": out, "format": "jpeg"}],
    )
    with zmq.Context() as context, context.socket(zmq.PUSH) as camera:
        hub = AsyncSubscriber(out, socket="rep", bind=True)
        async with hub, sg.Engine(pipeline, device=device):
            camera.connect(into)
            camera.send(cv2.imencode(".jpg", FRAME)[1])
            assert (await hub.receive(60))["data"].shape == FRAME.shape[:2]
    expected = {"receive", "batch", "batch/slot", "batch/turn", "batch/send hub", "send hub"}
    on_cuda = {"batch/slot/gather", "batch/slot/encode"}
    expected |= {"baton", "batch/baton"}
    assert set(profiler.ranges) == expected | (on_cuda if device == "cuda" else set())


def test_regrouped_rows_are_part_of_the_batch_that_made_them(profiler):
    steps = [{"window": {"column": "value", "every": "1s"}}, {"expr": "twice = 2 * value_max"}]
    with sg.Pipeline(steps=steps).open(device="cpu") as run:
        [row] = run([{"value": 3, "time": 10.0}, {"value": 5, "time": 11.0}])
    assert row["twice"] == 6
    assert [profiler.ranges.count(name) for name in ("batch", "batch/slot")] == [1, 2]
    assert "batch/slot/turn" in profiler.ranges


def test_a_stage_that_raises_ends_its_range(profiler):
    with pytest.raises(ValueError, match="invalid literal"):
        Timeline().timed("parse", int)("x")
    assert profiler.ranges == ["parse"] and not any(profiler.open.values())


def test_a_profiler_without_the_package_is_a_warning(monkeypatch, caplog):
    monkeypatch.setenv("NVTX_INJECTION64_PATH", "profiler.so")
    monkeypatch.setitem(sys.modules, "nvtx", None)
    with caplog.at_level(logging.WARNING):
        assert Timeline().timed("stage", len) is len
    assert "pip install nvtx" in caplog.text


def test_the_real_package_takes_the_calls(monkeypatch, tmp_path):
    pytest.importorskip("nvtx")
    monkeypatch.setenv("NVTX_INJECTION64_PATH", str(tmp_path / "absent.so"))
    timed = Timeline().timed("stage", len)
    assert timed is not len and timed("abc") == 3
