"""Python at either end of a pipeline, and the engine's own calls."""

import asyncio
import itertools
import sys
import threading
import time

import numpy as np
import pytest

import streamgpu as sg
from tests.daemon.rig import PATIENCE, Gate, Rows, assert_settled, frame, running, step, until


def as_async(generator):
    async def wrapped():
        for value in generator():
            await asyncio.sleep(0)
            yield value

    return wrapped


either_generator = pytest.mark.parametrize("kind", [lambda g: g, as_async], ids=["sync", "async"])


@either_generator
async def test_a_generator_s_values_are_served_and_its_end_ends_the_wait(kind):
    def values():
        yield {"data": 1}
        yield "not a record"
        yield [{"data": 2}, {"data": 3}]
        yield "door", frame(4)

    rows, inputs = Rows(), [{"python": kind(values), "name": "lab"}]
    async with running(inputs=inputs, steps=[{"expr": "data * 2"}], outputs=[rows.output]) as e:
        await asyncio.wait_for(e.wait(), PATIENCE)
    assert rows.of("data", "lab") == [2, 4, 6]
    np.testing.assert_array_equal(rows.of("data", "door"), [frame(8)])
    assert (e.stats()["rejected"], e.stats()["restarts"]) == (1, {"lab": 0})


async def test_a_generator_may_reuse_its_array():
    def values():
        image = frame(0)
        for number in range(50):
            image[:] = number
            yield image

    async with running(inputs=[{"python": values}]) as engine:
        await engine.wait()
    assert [row["data"].max() async for row in engine.results()] == list(range(50))


@either_generator
async def test_a_generator_that_raises_is_started_again_ever_later(kind, caplog):
    starts = []

    def flaky():
        starts.append(time.monotonic())
        if len(starts) < 6:
            raise OSError("no camera")
        yield {"value": 1}

    rows = Rows()
    async with running(inputs=[{"python": kind(flaky)}], outputs=[rows.output]) as engine:
        await asyncio.wait_for(engine.wait(), PATIENCE)
    assert (rows.of("value"), engine.stats()["restarts"]) == ([1], {"input0": 5})
    assert (np.diff(starts) >= [0, 0.01, 0.02, 0.04, 0.08]).all()
    assert "input0 raised OSError('no camera'), and is started again" in caplog.text


async def test_a_generator_that_calls_exit_is_started_again():
    starts = itertools.count()

    def leaving():
        if not next(starts):
            sys.exit("no camera")
        yield {"value": 1}

    rows = Rows()
    async with running(inputs=[{"python": leaving}], outputs=[rows.output]) as engine:
        await until(lambda: rows)
    assert engine.stats()["restarts"] == {"input0": 1}


@pytest.mark.parametrize("kind", ["sync", "async", "waiting"])
async def test_the_drain_closes_an_endless_generator_and_loses_nothing(kind):
    closed, rows = threading.Event(), Rows()

    def endless():
        try:
            yield from ({"value": value} for value in itertools.count())
        finally:
            closed.set()

    async def waiting():
        try:
            yield {"value": 0}
            await asyncio.Event().wait()
        finally:
            closed.set()

    function = {"sync": endless, "async": as_async(endless), "waiting": waiting}[kind]
    async with running(inputs=[{"python": function}], outputs=[rows.output]) as engine:
        await rows.reach(1)
    await until(closed.is_set)
    assert rows.of("value") == list(range(engine.stats()["received"]))


async def test_a_generator_that_wakes_after_the_drain_changes_no_total():
    gate, closed, rows = Gate(), threading.Event(), Rows()

    def blocked():
        try:
            yield {"value": 0}
            gate(None)
            yield {"value": 1}
        finally:
            closed.set()

    async with running(inputs=[{"python": blocked}], outputs=[rows.output]) as engine:
        await rows.reach(1)
    totals = engine.stats()
    gate.set()
    await until(closed.is_set)
    assert engine.stats() == totals


@pytest.mark.parametrize("is_async", [False, True])
@pytest.mark.parametrize("error", [OSError, asyncio.CancelledError])
async def test_a_callback_that_raises_fails_that_row_and_backs_off(is_async, error, caplog):
    calls, threads = {}, set()

    def callback(row):
        calls[row["value"]] = time.monotonic()
        threads.add(threading.current_thread())
        if row["value"] < 5:
            raise error

    async def coroutine(row):
        callback(row)

    async with running(outputs=[{"python": coroutine if is_async else callback}]) as engine:
        await engine.process([{"value": value} for value in range(8)])
        await until(lambda: len(calls) == 8)
    ledger = engine.stats()["outputs"]["output0"]
    assert (ledger["emitted"], ledger["reasons"]) == (3, {"failed": {"callback": 5}})
    assert (np.diff(list(calls.values()))[:5] >= [0, 0.01, 0.02, 0.04, 0.08]).all()
    assert (threads == {threading.current_thread()}) == is_async
    assert f"output0: failed 1 row: {error.__name__}" in caplog.text


async def test_a_coroutine_that_never_returns_is_cancelled_by_the_drain():
    cancelled = asyncio.Event()

    async def stuck(_):
        try:
            await asyncio.Event().wait()
        finally:
            cancelled.set()

    async with running(outputs=[{"python": stuck}], drain_timeout=0.5) as engine:
        await engine.process([{"value": 1}, {"value": 2}])
    await until(cancelled.is_set)
    assert engine.stats()["outputs"]["output0"]["reasons"] == {"dropped": {"shutdown": 2}}


async def test_each_callback_and_caller_owns_its_row():
    def spoil(row):
        row["data"][:] = 0
        spoiled.set()

    spoiled, rows = threading.Event(), Rows()
    async with running(steps=[{"expr": "data + 1"}], outputs=[{"python": spoil}, rows.output]) as e:
        [result] = await e.process(frame(1))
    assert spoiled.is_set()
    np.testing.assert_array_equal([result["data"], *rows.of("data")], [frame(2)] * 2)


async def test_calls_are_batched_across_callers_and_each_gets_its_own_result():
    gate, sizes = Gate(), []
    steps = [step(gate), step(lambda frames: sizes.append(len(frames))), {"expr": "data + 1"}]
    async with running(steps=steps) as engine:
        calls = asyncio.gather(*(engine.process(frame(n), stream=f"s{n % 3}") for n in range(15)))
        await until(lambda: engine.stats()["received"] == 15)
        gate.set()
        results = await calls
    assert [(row["stream"], row["seq"], row["data"].max()) for [row] in results] == [
        (f"s{n % 3}", n // 3, n + 1) for n in range(15)
    ]
    assert max(sizes) > 1


async def test_concurrent_calls_reach_a_stream_s_state_in_order():
    frames = np.random.default_rng(0).integers(0, 255, (100, 8, 8), np.uint8)
    steps = [{"background": {"rate": 0.5, "threshold": 60}}]
    async with running(steps=steps) as engine:
        results = await asyncio.gather(*map(engine.process, frames))
    with sg.Pipeline(steps=steps).open(device="cpu") as run:
        for [result], image in zip(results, frames, strict=True):
            np.testing.assert_equal({**result, "time": 0}, {**run(image)[0], "time": 0})


async def test_errors_are_raised_to_their_own_caller_alone():
    def fail_on_13(frames):
        if (frames == 13).any():
            raise ArithmeticError("unlucky")

    async with running(steps=[step(fail_on_13)]) as engine:
        inputs = [*map(frame, range(20)), np.zeros(3), "text"]
        *results, shape, text = await asyncio.gather(
            *map(engine.process, inputs), return_exceptions=True
        )
    assert isinstance(results.pop(13), ArithmeticError)
    assert [row["data"].max() for [row] in results] == [*range(13), *range(14, 20)]
    assert [(type(e), e.reason) for e in (shape, text)] == [
        (sg.Rejected, "shape"),
        (sg.Rejected, "undecodable"),
    ]


async def test_a_cancelled_call_costs_no_other():
    gate = Gate()
    async with running(steps=[step(gate)]) as engine:
        call = asyncio.ensure_future(engine.process(frame(1)))
        await until(lambda: engine.stats()["received"])
        call.cancel()
        gate.set()
        [row] = await engine.process(frame(2))
    assert (row["data"].max(), engine.stats()["emitted"]) == (2, 2)


async def test_results_give_what_was_submitted_and_end_with_the_flushed_windows():
    async def read():
        return [(row["value_count"], row["value_max"]) async for row in engine.results()]

    async with running(steps=[{"window": {"column": "value", "every": "10s"}}]) as engine:
        reading = asyncio.ensure_future(read())
        for second in range(25):
            await engine.submit({"value": second}, time=1700000000.0 + second)
    assert await reading == [(10, 9), (10, 19), (5, 24)]


async def test_submit_waits_while_results_go_unread_and_loses_nothing():
    async def submit():
        for number in range(100):
            await engine.submit(frame(number, (256, 256)))

    async with running(limits={"memory": "4MiB"}) as engine:
        submitting = asyncio.ensure_future(submit())
        await asyncio.wait([submitting], timeout=0.3)
        assert engine.stats()["received"] < 50
        results = engine.results()
        assert [(await anext(results))["data"].max() for _ in range(100)] == list(range(100))
        await submitting


async def test_calls_in_progress_at_the_drain_are_answered():
    async with running(steps=[{"expr": "value + 1"}]) as engine:
        calls = asyncio.gather(*(engine.process({"value": value}) for value in range(200)))
        await asyncio.sleep(0)
    assert [row["value"] for [row] in await calls] == list(range(1, 201))


async def test_an_engine_takes_calls_only_while_it_runs_and_runs_once():
    engine = sg.Engine(sg.Pipeline(), device="cpu")
    with pytest.raises(sg.Error, match="is new; use it inside `async with`"):
        await engine.process(frame(0))
    async with engine:
        assert await engine.process([]) == []
    assert_settled(engine.stats())
    with pytest.raises(sg.Error, match="is stopped"):
        await engine.submit(frame(0))
    with pytest.raises(sg.Error, match="runs once"):
        await engine.__aenter__()
