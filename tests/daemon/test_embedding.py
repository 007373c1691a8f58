"""An `Engine` in a program that has timeouts, cancellations and other tasks of its own."""

import asyncio
import threading
import weakref

import pytest

import streamgpu as sg
from tests.daemon.rig import assert_settled, frame, running, until


def held_at(gate, **config):
    """A pipeline whose step waits for the gate."""

    def wait(data):
        gate.wait(60)
        return data

    return sg.Pipeline(steps=[sg.steps.Python(function=wait)], device="cpu", **config)


async def test_cancelling_the_drain_loses_nothing():
    engine = sg.Engine(held_at(gate := threading.Event()))

    async def serve():
        async with engine:
            await engine.submit(frame(7))

    serving = asyncio.create_task(serve())
    await until(lambda: engine.stats()["state"] == "draining")
    for _ in range(3):
        serving.cancel()
        await asyncio.sleep(0)
    assert engine.stats()["state"] == "draining"
    gate.set()
    with pytest.raises(asyncio.CancelledError):
        await serving
    assert (engine.stats()["state"], engine.stats()["emitted"]) == ("stopped", 1)
    assert [row["data"].max() async for row in engine.results()] == [7]


def test_a_program_that_ends_during_the_start_stops_the_engine():
    engine = sg.Engine(sg.Pipeline(device="cpu"))

    async def main():
        starting = asyncio.create_task(engine.__aenter__())
        await asyncio.sleep(0)
        starting.cancel()  # and `asyncio.run` does so again

    asyncio.run(main())
    assert engine.stats()["state"] == "stopped"


async def test_a_timeout_does_not_end_the_results():
    async with running() as engine:
        results = engine.results()
        with pytest.raises(TimeoutError):
            await asyncio.wait_for(anext(results), 0.01)
        await engine.submit({"value": 3})
        assert (await anext(results))["value"] == 3


async def test_a_reader_may_start_beside_the_engine():
    engine = sg.Engine(sg.Pipeline(device="cpu"))

    async def read():
        return [row["value"] async for row in engine.results()]

    reading = asyncio.create_task(read())
    async with engine:
        await engine.submit({"value": 3})
    assert await reading == [3]


async def test_a_start_that_fails_ends_those_who_wait(tmp_path):
    inputs = [{"socket": "pull", "bind": f"ipc://{tmp_path}/no/such/folder"}]
    engine = sg.Engine(sg.Pipeline(inputs=inputs, device="cpu"))
    waiting = asyncio.gather(engine.wait(), anext(engine.results()), return_exceptions=True)
    with pytest.raises(sg.ConfigError):
        await engine.__aenter__()
    assert [type(error) for error in await waiting] == [sg.Error] * 2
    assert engine.stats()["state"] == "stopped"


async def test_a_reader_with_a_backlog_lets_other_tasks_run():
    async with running() as engine:
        for n in range(3):
            await engine.submit(frame(n))
            await engine.process(frame(n))
    order = []
    asyncio.get_running_loop().call_soon(order.append, "other")
    async for _ in engine.results():
        order.append("row")
    assert order == ["other", "row", "row", "row"]


async def test_calls_that_time_out_on_a_full_pipeline_keep_no_memory():
    gate = threading.Event()
    async with sg.Engine(held_at(gate, limits={"memory": "16MiB"})) as engine:
        frames = [frame(0, (1000, 1000)) for _ in range(60)]
        calls = [asyncio.create_task(engine.process(each)) for each in frames]
        alive = [weakref.ref(each) for each in frames]
        await until(lambda: engine.stats()["received"])
        for call in calls:
            call.cancel()
        await asyncio.wait(calls)
        del frames, calls, call
        try:
            await until(lambda: sum(each() is not None for each in alive) <= 1)
        finally:
            gate.set()
    assert engine.stats()["received"] < 60
    assert_settled(engine.stats())


async def test_misuse_says_what_to_do():
    with pytest.raises(TypeError, match=r"takes a Pipeline, got 'a.yaml'.*Pipeline.load"):
        sg.Engine("a.yaml")
    async with running() as engine:
        with pytest.raises(sg.Error, match="run_coroutine_threadsafe"):
            await asyncio.to_thread(asyncio.run, engine.process({"value": 1}))
        with pytest.raises(TypeError, match="takes a Pipeline"):
            await engine.reload("a.yaml")
        assert engine.stats()["received"] == 0
