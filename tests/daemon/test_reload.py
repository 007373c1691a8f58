"""A running engine that is given another pipeline. tests/test_faults.py does so under load."""

import asyncio
import threading

import pytest
import zmq

import streamgpu as sg
from streamgpu.client import Publisher, Subscriber
from tests import standin
from tests.daemon.rig import PATIENCE, Gate, Rows, frame, running, step, until

SMOOTH = {"ewma": {"column": "value", "alpha": 0.5, "into": "smooth"}}
CHANGE = {"expr": "change = value - previous(value)"}


def window(every):
    return {"window": {"column": "value", "every": every, "compute": ["sum"]}}


async def test_unchanged_steps_keep_their_state_wherever_they_move(device):
    async with running(device=device, steps=[CHANGE, SMOOTH]) as engine:
        await engine.process({"value": 10})
        slower = {"ewma": SMOOTH["ewma"] | {"alpha": 0.25}}
        await engine.reload(sg.Pipeline(steps=[{"expr": "twice = 2 * value"}, slower, CHANGE]))
        [row] = await engine.process({"value": 30})
    assert [row[name] for name in ("seq", "twice", "change", "smooth")] == [1, 60, 20, 30]
    assert engine.stats()["reloads"] == 1


async def test_a_changed_window_comes_out_and_an_unchanged_one_stays_open(device):
    hours, days = Rows(), Rows()

    def outputs(every):
        return [hours.output | {"steps": [window(every)]}, days.output | {"steps": [window("1d")]}]

    async with running(device=device, outputs=outputs("1h")) as engine:
        await engine.process({"value": 1, "time": 1.7e9})
        await engine.reload(sg.Pipeline(outputs=outputs("2h")))
        await engine.process({"value": 2, "time": 1.7e9})
    assert (hours.of("value_sum"), days.of("value_sum")) == ([1, 2], [3])


@pytest.mark.standin
async def test_new_values_for_streams_compile_nothing(monkeypatch):
    steps = [{"expr": "excess = value - limit"}]
    async with running(device="cuda", steps=steps, streams={"*": {"limit": 1}}) as engine:
        await engine.process({"value": 10})
        monkeypatch.setattr("streamgpu.engine.admitting.plans.make_plan", None)
        modules = standin.device.live_modules
        await engine.reload(
            sg.Pipeline(steps=steps, streams={"*": {"limit": 3}, "b": {"limit": 4}})
        )
        rows = await engine.process([{"stream": name, "value": 10} for name in "ab"])
        assert ([row["excess"] for row in rows], standin.device.live_modules) == ([7, 6], modules)


async def test_rows_that_are_waiting_run_by_the_config_that_took_them():
    gate, rows = Gate(), Rows()
    async with running(steps=[step(gate), {"expr": "data + 1"}], outputs=[rows.output]) as engine:
        for _ in range(5):
            await engine.submit(frame(0))
        new = sg.Pipeline(steps=[{"expr": "data + 2"}], outputs=[rows.output])
        era = engine._assembly.scheduler.cut()
        reloading = asyncio.create_task(engine.reload(new))
        await until(lambda: engine._assembly.scheduler._batcher.era > era)
        await engine.submit(frame(0))
        gate.set()
        await reloading
    assert [image.max() for image in rows.of("data")] == [1] * 5 + [2]


async def test_results_that_wait_for_a_wrong_address_go_to_the_right_one(address, peer):
    wrong, right = address(), address()

    def outputs(at, format):
        return [{"socket": "push", "connect": at, "format": format}]

    async with running(outputs=outputs(wrong, "json")) as engine:
        for value in range(40):
            await engine.submit({"value": value})
            await asyncio.sleep(0.3 * (value == 20))  # after which the output holds up the rest
        pull = peer(zmq.PULL, right, bind=True)
        await engine.reload(sg.Pipeline(outputs=outputs(right, "msgpack")))
        await engine.submit({"value": 40})
        assert [pull.recv_json()["value"] for _ in range(40)] == [*range(40)]
        assert pull.recv().endswith(b"\xa5value(")


async def test_inputs_and_outputs_come_and_go_and_free_their_ports(address):
    first, second, sink, rows = address(), address(), address(), Rows()
    threads = None

    def config(source, *outputs):
        return {"inputs": [{"socket": "rep", "bind": source}], "outputs": [*outputs, rows.output]}

    async with running(**config(first)) as engine:
        for number in range(3):
            await engine.reload(sg.Pipeline(**config(second, {"socket": "push", "bind": sink})))
            with Publisher(second, socket="req", timeout=PATIENCE) as publisher:
                publisher.send({"value": number})
            with Subscriber(sink, socket="pull") as subscriber:
                assert subscriber.receive(PATIENCE)["value"] == number
            await engine.reload(sg.Pipeline(**config(first)))
            await asyncio.sleep(0.05)  # as ZeroMQ closes a port in the background
            senders = sum(thread.name == "sender" for thread in threading.enumerate())
            assert senders == (threads := threads or senders)
    assert rows.of("value") == [0, 1, 2]


async def test_topics_change_on_the_open_socket(address, peer):
    at, rows = address(), Rows()
    publisher = peer(zmq.XPUB, at, bind=True)

    def config(topic):
        return {
            "inputs": [{"socket": "sub", "connect": at, "topics": topic}],
            "outputs": [rows.output],
        }

    async with running(**config("a")) as engine:
        assert {publisher.recv() for _ in range(2)} >= {b"\1a"}
        await engine.reload(sg.Pipeline(**config("b")))
        assert [publisher.recv() for _ in range(2)] == [b"\1b", b"\0a"]
        for name in b"a", b"b":
            publisher.send_multipart([name, b'{"value": 1}'])
        await rows.reach(1)
    assert rows.of("stream") == ["b"]


@pytest.mark.parametrize(
    ("change", "said"),
    [
        (
            {"device": "cuda", "limits": {"memory": "1GiB"}},
            "`device` and `limits.memory` can change only",
        ),
        ({"socket": "sub"}, "type, keys and queue need a restart"),
        ({"bind": "tcp://no-such-interface:5555"}, "can't bind"),
    ],
)
async def test_after_a_refusal_all_is_as_before(change, said, address, peer):
    source, spare, rows = address(), address(), Rows()
    old = {
        "inputs": [{"socket": "pull", "bind": source}],
        "steps": [SMOOTH],
        "outputs": [rows.output],
    }
    new = old | (change if "device" in change else {"inputs": [old["inputs"][0] | change]})
    async with running(**old) as engine:
        await engine.process({"stream": "a", "value": 2})
        with pytest.raises(sg.ConfigError, match=said):
            await engine.reload(
                sg.Pipeline(**new | {"outputs": [{"socket": "pub", "bind": spare}]})
            )
        peer(zmq.PUSH, source).send_json({"stream": "a", "value": 4})
        await rows.reach(2)
    assert (rows.of("smooth"), engine.stats()["reloads"]) == ([2, pytest.approx(5 / 1.5)], 0)


async def test_a_stalled_output_holds_up_neither_a_reload_nor_the_one_that_mends_it(address, peer):
    outputs, right = [{"socket": "push", "connect": address(), "format": "json"}], address()
    async with running(outputs=outputs) as engine:
        for value in range(40):
            await engine.submit({"value": value})
            await asyncio.sleep(0.3 * (value == 20))
        await engine.reload(sg.Pipeline(steps=[SMOOTH], outputs=outputs))
        await engine.reload(sg.Pipeline(outputs=[outputs[0] | {"connect": right}]))
        pull = peer(zmq.PULL, right, bind=True)
        assert [pull.recv_json()["value"] for _ in range(40)] == [*range(40)]


async def test_a_drain_ends_in_time_while_a_reload_waits_for_a_step():
    gate = Gate()
    async with sg.Engine(
        sg.Pipeline(steps=[step(gate)], drain_timeout=0.3), device="cpu"
    ) as engine:
        await engine.submit(frame(0))
        reloading = asyncio.create_task(engine.reload(sg.Pipeline()))
        await asyncio.sleep(0.05)
    assert engine.stats()["in_flight"] == 1
    gate.set()
    await reloading
    assert engine.stats()["reloads"] == 0


async def test_an_input_does_not_take_over_anothers_streams(address):
    old, new = ({"socket": "pull", "bind": address()} for _ in range(2))
    async with running(inputs=[old]) as engine:
        with pytest.raises(
            sg.ConfigError, match="input0 would become input1; give it `name: input0`"
        ):
            await engine.reload(sg.Pipeline(inputs=[new, old]))
        await asyncio.sleep(0.05)  # as ZeroMQ closes a port in the background
        await engine.reload(sg.Pipeline(inputs=[new | {"name": "new"}, old | {"name": "input0"}]))


async def test_a_sender_that_breaks_fails_the_engine(address, monkeypatch):
    monkeypatch.setattr("streamgpu.engine.sending.senders.SocketSender._idle", lambda _: 1 / 0)
    pipeline = sg.Pipeline(outputs=[{"socket": "pub", "bind": address()}])
    async with sg.Engine(pipeline, device="cpu") as engine:
        with pytest.raises(ZeroDivisionError):
            await engine.wait()
