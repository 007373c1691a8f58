"""A loss restarts the signals that it may have touched, and no others."""

import asyncio
import threading
import time

import msgpack
import numpy as np
import pytest
import zmq
from hypothesis import given
from hypothesis import strategies as st
from scipy.signal import lfilter

import streamgpu as sg
from tests.daemon.rig import PATIENCE, Rows, running, step, until
from tests.steps.running import open_steps

TAPS = [1.0, 1.0, 1.0]
SUM = {"fir": {"column": "x", "taps": TAPS}}
"""Of ones, it gives 1, 2, 3, 3, ... from each restart."""


def ones(names):
    return [{"stream": name, "x": 1.0} for name in names]


def sums(rows, streams="abc"):
    return ["".join(f"{r['x']:.0f}" for r in rows if r["stream"] == name) for name in streams]


@given(st.lists(st.lists(st.tuples(st.sampled_from("abc"), st.integers(0, 9)), min_size=1)))
def test_a_rejected_row_restarts_its_own_stream_however_rows_are_batched(messages):
    signals, rows = {name: [[]] for name in "abc"}, []
    with open_steps([SUM], "cpu") as run:
        for message in messages:
            records = [{"stream": name, "x": float(x) or "broken"} for name, x in message]
            rows += run([*records, {"stream": "other", "x": 0.0}])
            for name, x in message:
                signals[name][-1].append(x) if x else signals[name].append([])
    for name, pieces in signals.items():
        expected = [y for piece in pieces if piece for y in lfilter(TAPS, 1, piece)]
        assert [row["x"] for row in rows if row["stream"] == name] == expected


def test_many_integer_keys_restart_each(device):
    columns = {"stream": np.tile(np.arange(600) * 7, 2), "x": np.ones(1200)}
    with open_steps([SUM], device) as run:
        run.columns(columns)
        with pytest.raises(sg.Rejected):
            run({"stream": 1.5, "x": 1.0})
        rows = run.columns(columns)
    assert [(row["x"], row["gap"]) for row in rows] == [(1, True)] * 600 + [(2, False)] * 600


def test_a_refused_stream_restarts_no_other(device):
    with open_steps([SUM], device, limits={"streams": 2}) as run:
        rows = run(ones("abcabc")) + run(ones("ab"))
    assert sums(rows) == ["123", "123", ""]


def test_a_loss_that_is_learnt_after_the_upload_restarts_the_same_row(device, monkeypatch):
    monkeypatch.setattr("streamgpu.engine.running.gaps.Gaps.is_due", lambda *_: False)
    with open_steps([SUM], device) as run:
        rows = run([*ones("abab"), {"stream": "b", "x": "broken"}, *ones("abab")])
    assert sums(rows) == ["1233", "1212", ""]


def test_the_restart_reaches_steps_after_chunk(device):
    steps = [{"chunk": {"column": "x", "size": 1}}, {"fir": {"taps": TAPS}}]
    with open_steps(steps, device) as run:
        rows = run([*ones("abab"), {"stream": "b", "x": "broken"}, *ones("abab")])
    assert sums([row | {"x": row["x"][0]} for row in rows]) == ["1233", "1212", ""]


async def test_a_row_that_is_rejected_after_key_restarts_its_group(device, tmp_path):
    config = {"steps": [{"key": "group"}, SUM], "state": {"path": tmp_path / "state.zip"}}
    a, b, bad = ({"group": name, "x": x} for name, x in [("a", 1), ("b", 1), ("b", "broken")])
    async with running(device=device, **config) as engine:
        rows = await engine.process([a, b, bad, a, b, b, bad])
    async with running(device=device, **config) as engine:
        rows += await engine.process([a, b])
    assert sums(rows, "ab") == ["123", "1121"]


async def test_an_undecodable_message_restarts_every_stream_of_its_source(address, peer, device):
    at, rows = address(), Rows()
    inputs = [{"socket": "pull", "bind": at}]
    async with running(device=device, inputs=inputs, steps=[SUM], outputs=[rows.output]):
        sender = peer(zmq.PUSH, at)
        for _ in range(2):
            for source, names in (b"one", "ab"), (b"two", "c"), (b"one", "ba"), (b"two", "c"):
                for record in ones(names):
                    sender.send_multipart([source, msgpack.packb(record)])
            sender.send_multipart([b"one", b"\xc1"])
        await rows.reach(12)
    assert sums(rows) == ["1212", "1212", "1233"]


async def test_dropped_rows_restart_their_streams(address, peer):
    at, rows = address(), Rows()
    inputs = [{"socket": "pull", "bind": at, "overload": "drop_oldest", "max_age": "1ms"}]
    config = {"inputs": inputs, "steps": [SUM], "outputs": [rows.output]}
    async with running(**config) as engine:
        sender = peer(zmq.PUSH, at)
        sender.send(msgpack.packb(ones("abcabc")))
        await rows.reach(6)
        with engine._assembly.scheduler.pause():
            for count, names in enumerate(["b", "c", "abcabc"], 1):
                sender.send(msgpack.packb(ones(names)))
                await until(lambda count=count: engine.stats()["received"] >= 6 + count)
                await asyncio.sleep(0.01)
        await rows.reach(12)
    assert sums(rows) == ["1233", "1212", "1212"]
    assert engine.stats()["reasons"]["dropped"] == {"max_age": 2}


@pytest.mark.parametrize("between", [[], [{"key": {"to": "a"}}]], ids=["one plan", "two plans"])
async def test_a_failed_batch_restarts_the_one_that_was_already_running(between, monkeypatch):
    monkeypatch.setattr("streamgpu.backends.cpu.cores", lambda: 2)
    began, overtaken, waits = threading.Event(), threading.Event(), []

    def fail_on_nine(frames):
        time.sleep(0.01)  # or the caller's thread would run it
        if frames.max() == 9:
            began.set()
            waits.append(overtaken.wait(PATIENCE))
            raise RuntimeError("nine")
        if began.is_set():
            overtaken.set()

    steps = [step(fail_on_nine), "stats", *between]
    steps += [{"fir": {"column": "data_mean", "taps": TAPS, "into": "x"}}]
    rows, image = Rows(), np.ones((4, 4), np.uint8)
    async with running(steps=steps, outputs=[rows.output]) as engine:
        for _ in range(2):
            await engine.process(image, stream="a")
        await engine.submit(9 * image, stream="a")
        await until(began.is_set)
        for _ in range(2):
            await engine.process(image, stream="a")
        await rows.reach(4)
    assert waits == [True]
    assert sums(rows, "a") == ["1212"]
    assert rows.of("gap") == [False, False, True, False]


@pytest.mark.parametrize(
    ("last", "expected"),
    [
        ([{"stream": "b", "x": "broken"}], ["33", "12"]),
        ([{"stream": "b", "x": "broken"}, *ones("a")], ["33", "12"]),
        ([{"stream": 1.5}], ["12", "12"]),
        ([{"stream": 1.5}, *ones("a")], ["23", "12"]),
    ],
)
async def test_a_restart_that_is_due_outlasts_the_daemon(last, expected, tmp_path):
    config = {"steps": [SUM], "state": {"path": tmp_path / "state.zip"}}
    async with running(**config) as engine:
        await engine.process(ones("abab") + last)
    async with running(**config) as engine:
        assert sums(await engine.process(ones("abab")), "ab") == expected
