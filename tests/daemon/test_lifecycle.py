"""An engine that exits, or fails to start, leaves nothing behind."""

import asyncio
import socket
import threading

import psutil
import pytest
import zmq

import streamgpu as sg
from tests.daemon.rig import Rows, assert_settled, frame, recipe, running, until


@pytest.fixture
async def held():
    """Counts the process's threads, ZeroMQ's included, and its descriptors."""
    # The loop's own pool would else grow as it pleases.
    count = 4
    barrier = threading.Barrier(count)
    await asyncio.gather(*(asyncio.to_thread(barrier.wait) for _ in range(count)))
    process = psutil.Process()
    return lambda: ({thread.id for thread in process.threads()}, process.num_fds())


async def left_nothing(held, before):
    await until(lambda: held()[0] <= before[0] and held()[1] <= before[1])


def every_end(address):
    async def waiting():
        yield {"value": 1}
        await asyncio.Event().wait()

    def ends(*kinds):
        return [{"socket": kind, "bind": address(), "connect": address()} for kind in kinds]

    return {
        "inputs": [{"python": waiting}, *ends("sub", "pull", "rep", "req", "pair")],
        "outputs": [Rows().output, *ends("pub", "push", "req", "pair")],
        "drain_timeout": 0.5,
    }


async def test_nothing_is_left_after_an_exit_and_the_ports_are_free(address, held):
    config = every_end(address)
    before = held()
    for _ in range(2):
        async with running(**config) as engine:
            await engine.process(frame(0))
            assert len(held()[0]) > len(before[0])
    await left_nothing(held, before)


@pytest.mark.parametrize("end", ["inputs", "outputs"])
async def test_a_port_in_use_is_named_and_nothing_is_left(end, address, held, keep):
    config = every_end(address)
    taken = f"tcp://127.0.0.1:{keep(socket.create_server(('127.0.0.1', 0))).getsockname()[1]}"
    config[end].append({"socket": "req", "bind": [address(), taken]})
    before, engine = held(), sg.Engine(sg.Pipeline(**config), device="cpu")
    with pytest.raises(sg.ConfigError, match=f"can't bind {taken}: Address already in use"):
        await engine.__aenter__()
    await left_nothing(held, before)


async def test_nothing_is_left_after_a_start_that_is_cancelled(address, held):
    engine = sg.Engine(sg.Pipeline(**every_end(address)), device="cpu")
    before, starting = held(), asyncio.ensure_future(engine.__aenter__())
    await asyncio.sleep(0)
    starting.cancel()
    with pytest.raises(asyncio.CancelledError):
        await starting
    assert engine.stats()["state"] == "stopped"
    await left_nothing(held, before)


async def test_an_output_that_is_still_sending_at_the_deadline_is_stopped_and_counted(address):
    outputs = [{"socket": "pub", "bind": address(), "format": "json"}]
    before = set(threading.enumerate())
    async with running(outputs=outputs, drain_timeout=0) as engine:
        await engine.submit(frame(0, (2000, 2000)))
        await until(lambda: engine.stats()["outputs"]["output0"]["received"])
    assert "sender" not in {thread.name for thread in set(threading.enumerate()) - before}
    assert_settled(engine.stats())


async def test_an_ipc_path_is_taken_only_from_a_process_that_has_died(peer, tmp_path_factory):
    path, rows = tmp_path_factory.mktemp("ipc") / "in", Rows()
    config = {"inputs": [{"socket": "rep", "bind": f"ipc://{path}"}], "outputs": [rows.output]}

    async def refused(why):
        with pytest.raises(sg.ConfigError, match=f"can't bind ipc://{path}: {why}"):
            await sg.Engine(sg.Pipeline(**config), device="cpu").__aenter__()

    path.write_text("precious")
    await refused("a file is in the way")
    assert path.read_text() == "precious"
    path.unlink()
    with socket.socket(socket.AF_UNIX) as stale:
        stale.bind(str(path))
    async with running(**config):
        await refused("another process is serving it")
        client = peer(zmq.REQ, f"ipc://{path}")
        client.send_multipart(recipe(frame(0)))
        assert client.recv() == b"OK"
    assert len(rows) == 1
