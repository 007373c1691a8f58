"""Every output socket and format, and replies."""

import asyncio
import json
import time
from contextlib import closing, contextmanager

import imagezmq
import msgpack
import numpy as np
import pytest
import zmq

import streamgpu as sg
from streamgpu.client import Publisher, Subscriber
from tests.daemon.rig import (
    PATIENCE,
    downtime,
    frame,
    from_recipe,
    recipe,
    repeating,
    running,
    step,
    until,
)

PEERS = {"push": zmq.PULL, "req": zmq.REP, "pair": zmq.PAIR}
IMAGE = np.arange(24, dtype=np.uint16).reshape(4, 6)


def output_of(engine):
    return engine.stats()["outputs"]["output0"]


def take(sockets):
    """A record from whichever has one, answered if it is a request."""
    [socket, *_], _, _ = zmq.select(sockets, [], [], PATIENCE)
    record = json.loads(socket.recv_multipart()[-1])
    if socket.type == zmq.REP:
        socket.send(b"OK")
    return socket, record


async def subscribe(engine, *subscribers):
    """Publishes until each has heard something, and then reads all of that."""
    while not all([subscriber.poll(10) for subscriber in subscribers]):  # noqa: C419
        await engine.process({"value": -1})
    await engine.process({"value": -2})
    for subscriber in subscribers:
        while take([subscriber])[1]["value"] != -2:
            pass


@pytest.mark.parametrize("how", ["bind", "connect"])
@pytest.mark.parametrize("kind", PEERS)
async def test_results_wait_for_late_peers_and_each_goes_to_one(kind, how, address, peer):
    addresses, values, served = [address(), address()], [], set()
    async with running(outputs=[{"socket": kind, how: addresses, "format": "json"}]) as engine:
        await engine.process({"value": 0})
        assert output_of(engine)["in_flight"] == 1
        sockets = [peer(PEERS[kind], at, bind=how == "connect") for at in addresses]
        while True:
            socket, record = take(sockets)
            served.add(socket)
            values.append(record["value"])
            if len(served) == 2:
                break
            await engine.process({"value": len(values)})
    assert values == list(range(len(values)))
    assert output_of(engine)["emitted"] == len(values)


@pytest.mark.parametrize("how", ["bind", "connect"])
@pytest.mark.parametrize("kind", [*PEERS, "pub"])
async def test_a_peer_that_restarts_is_served_again(kind, how, address, peer):
    at = address()
    outputs = [{"socket": kind, how: at, "format": "json"}]
    async with running(outputs=outputs, drain_timeout=0.2) as engine:
        for start in 0, 1:
            type = PEERS.get(kind, zmq.SUB)
            with (
                zmq.Context() as context,
                peer(type, at, bind=how == "connect", context=context) as socket,
            ):
                while not (socket.poll(20) and take([socket])[1]["value"] == start):
                    if not output_of(engine)["in_flight"]:
                        await engine.process({"value": start})
                await until(lambda start=start: output_of(engine)["emitted"] > start)
                if kind == "pair":
                    socket.send(b"a peer may say something")
            time.sleep(downtime(kind, how))
    assert output_of(engine)["emitted"] >= 2


@pytest.mark.parametrize("how", ["bind", "connect"])
async def test_req_sends_again_what_a_peer_died_with(how, address, peer):
    at = address()
    async with running(outputs=[{"socket": "req", how: at, "format": "json"}]) as engine:
        await engine.process([{"value": 1}, {"value": 2}])
        for _ in range(4):
            with (
                zmq.Context() as context,
                peer(zmq.REP, at, bind=how == "connect", context=context) as dying,
            ):
                assert dying.recv_json()["value"] == 1
        assert output_of(engine)["emitted"] == 0
        server = peer(zmq.REP, at, bind=how == "connect")
        assert [take([server])[1]["value"] for _ in range(2)] == [1, 2]


@contextmanager
def image_hub(at, **options):
    with closing(imagezmq.ImageHub(at, **options)) as hub:
        hub.zmq_socket.rcvtimeo, hub.zmq_socket.linger = PATIENCE * 1000, 1000
        yield hub


async def test_an_image_hub_that_starts_late_and_restarts_gets_every_frame(address):
    at, got = address(), []
    async with running(outputs=[{"socket": "req", "connect": at, "format": "imagezmq"}]) as engine:
        for number in range(6):
            await engine.process(frame(number), stream="door")
        for answered in 3, 3:
            with image_hub(at) as hub:
                for _ in range(answered):
                    name, image = hub.recv_image()
                    got.append((name, image.tolist()))
                    hub.send_reply()
                await until(lambda: output_of(engine)["emitted"] == len(got))
    assert got == [("door", frame(number).tolist()) for number in range(6)]


async def test_an_image_hub_subscribes(address):
    at = address()
    async with running(outputs=[{"socket": "pub", "bind": at, "format": "imagezmq"}]) as engine:
        with image_hub(at, REQ_REP=False) as hub:
            while not hub.zmq_socket.poll(10):
                await engine.process(IMAGE, stream="door")
            name, image = hub.recv_image()
    assert (name, image.tolist()) == ("door", IMAGE.tolist())


@pytest.mark.parametrize("how", ["bind", "connect"])
@pytest.mark.parametrize("topic", [True, False])
async def test_pub_gives_every_subscriber_every_row(how, topic, address, peer):
    addresses = [address(), address()]
    outputs = [{"socket": "pub", how: addresses, "format": "json", "topic": topic}]
    subscribers = [peer(zmq.SUB, at, bind=how == "connect") for at in addresses]
    async with running(outputs=outputs) as engine:
        await subscribe(engine, *subscribers)
        await engine.process([{"value": value} for value in range(3)], stream="oven")
    for subscriber in subscribers:
        for value in range(3):
            *name, body = subscriber.recv_multipart()
            assert (name, json.loads(body)["value"]) == ([b"oven"] * topic, value)


@pytest.mark.parametrize("format", ["native", "numpy", "imagezmq", "json", "msgpack"])
async def test_a_format_carries_the_roles_and_the_values(format, address, peer, keep):
    plain, client = address(), address()
    outputs = [{"socket": "push", "bind": at, "format": format} for at in (plain, client)]
    subscriber, socket = keep(Subscriber(client, socket="pull")), peer(zmq.PULL, plain)
    async with running(steps=[{"expr": "data + 1"}], outputs=outputs) as engine:
        await engine.process(IMAGE, stream="door", seq=7, time=1700000000.25, exposure=0.5)
    seen = [subscriber.receive(PATIENCE)]
    parts = socket.recv_multipart()
    if format in ("numpy", "imagezmq"):
        header, array = from_recipe(parts)
        assert array.dtype == IMAGE.dtype
        seen.append({"stream": header.get("msg"), **header, "data": array})
    elif format != "native":
        [body] = parts
        seen.append((json.loads if format == "json" else msgpack.unpackb)(body))
    stamp = 1700000000_250_000_000 if format in ("native", "msgpack") else 1700000000.25
    for row in seen:
        assert (row["stream"], row["seq"], row["exposure"]) == ("door", 7, 0.5)
        np.testing.assert_array_equal(row["data"], IMAGE + 1)
    assert seen[-1]["time"] == stamp


async def test_a_row_that_the_format_cannot_carry_fails_alone(address, peer, caplog):
    at = address()
    socket = peer(zmq.PULL, at)
    async with running(outputs=[{"socket": "push", "bind": at, "format": "numpy"}]) as engine:
        await engine.process({"value": 1})
        await engine.process(IMAGE)
    np.testing.assert_array_equal(from_recipe(socket.recv_multipart())[1], IMAGE)
    assert output_of(engine)["reasons"] == {"rejected": {"format": 1}}
    assert "output0: rejected 1 row" in caplog.text


@pytest.mark.parametrize("beside", ["nobody", "stalled"])
async def test_a_burst_of_small_results_reaches_a_healthy_subscriber_whole(beside, address, peer):
    at = address()
    async with running(outputs=[{"socket": "pub", "bind": at, "format": "json"}]) as engine:
        healthy = peer(zmq.SUB, at, rcvhwm=0)
        stalled = [peer(zmq.SUB, at, rcvhwm=1, rcvbuf=4096)] * (beside == "stalled")
        await subscribe(engine, healthy, *stalled)
        await engine.process([{"value": value, "text": "x" * 600} for value in range(10_000)])
        await until(lambda: not output_of(engine)["in_flight"])
        for socket in stalled:
            socket.close()
    values = [take([healthy])[1]["value"]]
    while values[-1] < 9_999 and healthy.poll(5000):
        values.append(json.loads(healthy.recv_multipart()[-1])["value"])
    assert len(values) == 10_000
    assert values == list(range(10_000))


async def test_a_slow_subscriber_does_not_hold_the_others_back(address, peer, caplog):
    at, read, count = address(), [], 3000
    async with running(outputs=[{"socket": "pub", "bind": at, "format": "json"}]) as engine:
        healthy, slow = peer(zmq.SUB, at, rcvhwm=0), peer(zmq.SUB, at, rcvhwm=1, rcvbuf=1 << 16)
        await subscribe(engine, healthy, slow)
        with repeating(lambda _: slow.poll(100) and read.append(take([slow])), 0.02):
            await engine.process([{"value": v, "text": "x" * 20_000} for v in range(count)])
            while take([healthy])[1]["value"] < count - 1:
                pass
            await until(lambda: read)
        slow.close()
    # Held to the slow one's pace, the healthy one would be ahead only by what the buffers take.
    assert len(read) < count / 2
    assert "output0: a subscriber is too slow, and misses rows" in caplog.text


def replying(at, format, **config):
    inputs, outputs = [{"socket": "rep", "bind": at}], [{"socket": "reply", "format": format}]
    return running(inputs=inputs, outputs=outputs, **config)


@pytest.mark.parametrize(
    ("type", "envelope"),
    [(zmq.REQ, []), (zmq.DEALER, []), (zmq.DEALER, [b""]), (zmq.DEALER, [b"id-7", b""])],
    ids=["req", "dealer", "dealer-delimiter", "dealer-id"],
)
async def test_a_reply_has_the_surviving_rows_or_none_or_the_error(type, envelope, address, peer):
    at = address()
    async with replying(at, "json", steps=[{"filter": "value > 0"}]) as engine:
        socket = peer(type, at)

        def ask(body):
            socket.send_multipart([*envelope, body])
            *echoed, answer = socket.recv_multipart()
            assert echoed == envelope
            return json.loads(answer)

        rows = ask(b'[{"value": 1}, {"value": -1}, {"value": 3}]')
        assert [row["value"] for row in rows] == [1, 3]
        assert ask(b'{"value": -1}') == ask(b"[]") == []
        assert "starting b'garbage'" in ask(b"garbage")["error"]
        assert "value" in ask(b'{"value": "text"}')["error"]
        assert ask(b'{"value": 4}')[0]["value"] == 4
    assert not socket.poll(20)
    assert [engine.stats()[end] for end in ("emitted", "filtered", "rejected")] == [3, 2, 2]


@pytest.mark.parametrize("format", ["native", "numpy", "imagezmq", "json", "msgpack"])
async def test_the_client_reads_replies_in_every_format(format, address):
    def fail_on_13(frames):
        assert frames.max() != 13, "unlucky"

    at, steps = address(), [{"filter": "wanted"}, step(fail_on_13), {"expr": "data + 1"}]
    async with replying(at, format, steps=steps) as engine:
        with Publisher(at, socket="req", timeout=PATIENCE) as client:
            assert not client.send(frame(1), wanted=False)
            with pytest.raises(sg.Rejected, match="unlucky"):
                client.send(frame(13), wanted=True)
            [row] = client.send(frame(2), stream="door", wanted=True)
    assert row["stream"] == "door"
    np.testing.assert_array_equal(row["data"], frame(3))
    assert engine.stats()["reasons"]["failed"] == {"step": 1}


async def test_each_of_many_requesters_gets_its_own_replies(address, peer):
    at = address()
    async with replying(at, "numpy", steps=[{"expr": "data + 1"}], batch={"size": 4}):
        dealers = [peer(zmq.DEALER, at) for _ in range(4)]
        for number in range(100):
            dealers[number % 4].send_multipart([b"", *recipe(frame(number, (200, 200)))])
        for number in range(100):
            assert (from_recipe(dealers[number % 4].recv_multipart())[1] == number + 1).all()


async def test_a_request_that_runs_in_several_batches_gets_one_reply(address, peer):
    at = address()
    async with replying(at, "json", steps=[{"expr": "value * 2"}], batch={"size": 3}):
        socket = peer(zmq.REQ, at)
        socket.send_json([{"value": value} for value in range(20)])
        assert [row["value"] for row in socket.recv_json()] == list(range(0, 40, 2))


async def test_requests_that_the_drain_has_no_time_for_are_answered(address, peer):
    at, steps = address(), [step(lambda frames: time.sleep(0.05 * len(frames)))]
    dealer = peer(zmq.DEALER, at)
    inputs, outputs = [{"socket": "rep", "bind": at}], [{"socket": "reply", "format": "json"}]
    pipeline = sg.Pipeline(inputs=inputs, steps=steps, outputs=outputs, drain_timeout=2)
    async with sg.Engine(pipeline, device="cpu") as engine:
        for number in range(150):
            dealer.send_multipart(recipe(frame(number)))
        await until(lambda: engine.stats()["received"] >= 16)
    stats = engine.stats()
    replies = await asyncio.to_thread(
        lambda: [dealer.recv_json() for _ in range(stats["received"])]
    )
    errors = [reply for reply in replies if "error" in reply]
    assert len(errors) == stats["dropped"] + stats["rejected"] > 0
    assert len(replies) - len(errors) == stats["emitted"] > 0
