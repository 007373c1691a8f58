"""Acknowledged delivery, one promise at a time. tests/test_faults.py adds kill -9."""

import asyncio
import shutil
import struct
from contextlib import closing, suppress

import pytest
import zmq

import streamgpu as sg
from streamgpu.client import AsyncPublisher, AsyncSubscriber, Publisher, Subscriber
from tests.daemon.rig import PATIENCE, Gate, Rows, frame, running, until

TOTAL = {"rolling": {"column": "value", "rows": 100, "min_count": 1, "compute": ["sum"]}}


@pytest.fixture
def source(address):
    return address()


@pytest.fixture
def inputs(source):
    return [{"socket": "rep", "bind": source}]


@pytest.fixture
def publisher(source):
    publisher = Publisher(source, acknowledged=True, timeout=PATIENCE, linger=0)
    yield publisher
    try:
        publisher.close()
    except (TimeoutError, sg.Error):
        assert publisher.unconfirmed


async def test_a_message_is_confirmed_only_once_its_results_are_dealt_with(
    inputs, publisher, address
):
    sink = address()
    async with running(inputs=inputs, outputs=[{"socket": "req", "bind": sink}]):
        publisher.send([{"value": 1}, {"value": 2}])
        with pytest.raises(KeyError), Subscriber(sink, acknowledged=True) as crashing:
            first = [crashing.receive(PATIENCE) for _ in range(2)]
            raise KeyError
        with Subscriber(sink, acknowledged=True) as subscriber:
            assert subscriber.receive(PATIENCE) == first[0]
            subscriber.acknowledge()
            assert subscriber.receive(PATIENCE) == first[1]
            with pytest.raises(TimeoutError):
                publisher.flush(0.2)
            subscriber.acknowledge()
            publisher.flush(PATIENCE)
    assert publisher.unconfirmed == 0


async def test_after_a_crash_state_sees_each_row_once_and_results_repeat_alike(
    device, inputs, publisher, tmp_path
):
    rows, state, copy = Rows(), tmp_path / "state", tmp_path / "copy"
    config = {"inputs": inputs, "steps": [TOTAL], "outputs": [rows.output], "device": device}
    config["state"] = {"path": state, "every": "1h"}
    async with running(**config) as engine:
        publisher.send({"value": 1})
        publisher.flush(PATIENCE)
        publisher.send({"value": 10})
        await rows.reach(2)
        shutil.copy(state, copy)
        engine._assembly.keeper.finish = lambda *_, **__: True  # as if it had died here
    assert (publisher.unconfirmed, state.read_bytes()) == (1, copy.read_bytes())
    publisher.send({"value": 100})
    async with running(**config):
        await rows.reach(4)
    assert rows.of("value_sum") == [1, 11, 11, 111]
    assert rows[1] == rows[2] and not any(rows.of("gap"))
    await until(lambda: publisher.unconfirmed == 0)  # by the last checkpoint


async def test_a_client_from_the_specification_is_confirmed_and_its_repeat_left_out(
    inputs, source, peer, tmp_path
):
    def ask(number, *parts):
        label = struct.pack("<16s5Qq", b"\0streamgpu-ack\0\1", 77, 0, number, 0, 1, 10**18)
        dealer.send_multipart([b"", label, *parts])

    def answer():
        return struct.unpack("<5Q", dealer.recv_multipart()[1][16:])

    rows = Rows()
    config = {"inputs": inputs, "steps": [TOTAL], "outputs": [rows.output]}
    async with running(**config, state={"path": tmp_path / "state"}):
        dealer = peer(zmq.DEALER, source)
        ask(0, b'{"value": 5}')
        assert answer() == (77, 0, 1, 1, 0)
    async with running(**config, state={"path": tmp_path / "state"}) as engine:
        dealer = peer(zmq.DEALER, source)
        ask(0, b'{"value": 5}')
        ask(2, b'{"value": 7}')
        assert answer() == (77, 0, 1, 1, 1)  # it asks for number 1
    assert (rows.of("time"), engine.stats()["repeated"], engine.stats()["received"]) == (
        [10**18],
        1,
        0,
    )


async def test_a_publisher_is_bounded_and_half_full_forces_a_checkpoint(inputs, source, tmp_path):
    options = {
        "acknowledged": True,
        "unconfirmed_bytes": 100_000,
        "timeout": 0.1,
        "linger": PATIENCE,
    }
    publisher, image, rows = Publisher(source, **options), frame(1, (100, 100)), Rows()
    with pytest.raises(TimeoutError, match="room to send"):
        while True:
            publisher.send(image)
    assert publisher.unconfirmed == 9
    state = {"path": tmp_path / "state", "every": "1h"}
    async with running(inputs=inputs, steps=["background"], outputs=[rows.output], state=state):
        await until(lambda: publisher.unconfirmed < 5)
        publisher.close()
    assert rows.of("seq") == [*range(9)]


async def test_steps_with_state_need_a_checkpoint(inputs, publisher):
    async with running(inputs=inputs, steps=[TOTAL], outputs=[Rows().output]):
        publisher.send({"value": 1})
        with pytest.raises(sg.Error, match="needs `state"):
            publisher.flush(PATIENCE)
    assert publisher.unconfirmed == 1


async def test_a_bad_message_is_reported_and_not_sent_for_ever(inputs, publisher, caplog):
    rows = Rows()
    async with running(inputs=inputs, steps=[{"filter": "value > 0"}], outputs=[rows.output]):
        publisher.send({"value": "warm"})
        publisher.send({"value": 2})
        publisher.flush(PATIENCE)
    assert (publisher.rejected, rows.of("value")) == (1, [2])
    assert "a message was rejected (1 so far)" in caplog.text


async def test_what_a_drain_leaves_undelivered_is_not_confirmed(
    inputs, publisher, address, tmp_path
):
    sink, state = address(), {"path": tmp_path / "state"}
    config = {"inputs": inputs, "steps": [TOTAL], "outputs": [{"socket": "req", "bind": sink}]}
    async with running(**config, state=state, drain_timeout=0.3) as engine:
        publisher.send({"value": 4})
        await until(lambda: engine.stats()["emitted"])
    assert publisher.unconfirmed == 1
    async with running(**config, state=state), AsyncSubscriber(sink, acknowledged=True) as results:
        assert (await results.receive(PATIENCE))["value_sum"] == 4


async def test_asyncio(inputs, source):
    rows = Rows()
    async with running(inputs=inputs, outputs=[rows.output]):
        async with AsyncPublisher(source, acknowledged=True, linger=PATIENCE) as publisher:
            await asyncio.gather(*(publisher.send({"value": value}) for value in range(50)))
            await publisher.flush(PATIENCE)
            await publisher.send({"value": 50})
        assert rows.of("value") == [*range(51)]


def test_closing_says_what_is_unconfirmed(source):
    publisher = Publisher(source, acknowledged=True, linger=0.05)
    publisher.send({"value": 1})
    with pytest.raises(TimeoutError, match="hasn't confirmed 1 message"):
        publisher.close()


def test_the_wrong_kind_of_peer(source, peer, publisher):
    hub = peer(zmq.REP, source, bind=True)
    publisher.send({"value": 1})
    hub.recv_multipart()
    hub.send(b"OK")
    with pytest.raises(sg.Error, match="doesn't answer as a streamgpu daemon"):
        publisher.flush(PATIENCE)
    with pytest.raises(sg.ConfigError, match="talks to a rep input"):
        Publisher(source, socket="push", acknowledged=True)
    with pytest.raises(sg.ConfigError, match="needs a req output"):
        Subscriber(source, socket="sub", acknowledged=True)


async def test_a_second_answer_is_not_taken_for_the_next_messages(address, peer):
    sink = address()
    router = peer(zmq.ROUTER, sink, bind=True)
    async with running(outputs=[{"socket": "req", "connect": sink}]) as engine:
        await engine.submit({"value": 1})
        first = router.recv_multipart()[:3]
        router.send_multipart([*first, b"OK"])
        await engine.submit({"value": 2})
        second = router.recv_multipart()[:3]
        router.send_multipart([*first, b"OK"])
        await asyncio.sleep(0.1)
        assert engine.stats()["outputs"]["output0"]["emitted"] == 1
        router.send_multipart([*second, b"OK"])


async def test_an_output_that_drops_holds_no_checkpoint_up_and_one_that_blocks_says_so(
    inputs, publisher, address, tmp_path, monkeypatch
):
    monkeypatch.setattr("streamgpu.engine.saving.keeper._LONG_WAIT", 0.05)
    output = {"socket": "push", "connect": address(), "overload": "drop_oldest"}
    config = {
        "inputs": inputs,
        "steps": [TOTAL],
        "state": {"path": tmp_path / "state", "every": 0.05},
    }
    async with running(**config, outputs=[output], drain_timeout=0.3) as engine:
        publisher.send({"value": 1})
        publisher.flush(PATIENCE)
        await engine.reload(
            sg.Pipeline(**config, outputs=[output | {"overload": "block"}], drain_timeout=0.3)
        )
        error = await until(lambda: engine.stats()["checkpoint"]["error"])
    assert error == "no checkpoint can be saved until pipeline: output0 has delivered"


async def test_a_reload_that_lets_a_window_go_saves_and_confirms(inputs, publisher, tmp_path):
    def config(every):
        steps = [{"window": {"column": "value", "every": every, "compute": ["sum"]}}]
        state = {"path": tmp_path / "state", "every": "1h"}
        return {"inputs": inputs, "steps": steps, "outputs": [rows.output], "state": state}

    rows = Rows()
    async with running(**config("1h")) as engine:
        publisher.send({"value": 5})
        await until(lambda: engine.stats()["aggregated"])
        await engine.reload(sg.Pipeline(**config("2h")))
        assert (rows.of("value_sum"), engine.stats()["checkpoint"]["saved"]) == ([5], 1)
        await until(lambda: not publisher.unconfirmed)


async def test_a_peers_error_is_no_delivery_and_nor_is_closing_in_an_exception(address):
    sink = address()
    async with running(outputs=[{"socket": "req", "bind": sink}]) as engine:
        await engine.submit({"value": 1})
        with Subscriber(sink, acknowledged=True, format="json") as wrong:
            while not wrong.rejected:
                with suppress(TimeoutError):
                    wrong.receive(0.05)
        await engine.submit({"value": 2})
        subscriber = Subscriber(sink, acknowledged=True)
        with suppress(KeyError), closing(subscriber):
            raise KeyError(subscriber.receive(PATIENCE))
        with Subscriber(sink, acknowledged=True) as subscriber:
            assert subscriber.receive(PATIENCE)["value"] == 2
    assert engine.stats()["outputs"]["output0"]["reasons"] == {"failed": {"peer": 1}}


async def test_a_bound_publisher_that_cuts_off_a_full_daemon_loses_nothing(source, monkeypatch):
    monkeypatch.setattr("streamgpu.client.acknowledged._LONGEST_SILENCE_MS", 100)
    gate, seen, count = Gate(), [], 120
    outputs = [{"python": lambda row: gate(row) or seen.append(row["data"][0, 0])}]
    config = {"inputs": [{"socket": "rep", "connect": source}], "limits": {"memory": "32MiB"}}
    options = {"acknowledged": True, "bind": True, "unconfirmed_bytes": 1 << 30}
    with Publisher(source, **options) as publisher:
        socket = publisher._outbox.socket
        with publisher._outbox._lock:
            cuts = socket.get_monitor_socket(zmq.EVENT_DISCONNECTED)
        async with running(**config, outputs=outputs):
            with cuts:
                for number in range(count):
                    publisher.send(frame(number, (1024, 1024)))
                was_cut = cuts.poll(PATIENCE * 1000)
                with publisher._outbox._lock:
                    socket.disable_monitor()
            gate.set()
            await asyncio.to_thread(publisher.flush, PATIENCE)
    assert seen == list(range(count))
    if not was_cut:
        pytest.skip("this kernel doesn't time out a connection whose peer has stopped reading")
