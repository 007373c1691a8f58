"""Every input socket and format, with plain pyzmq, imagezmq and the client as peers."""

import json
import time
from contextlib import closing

import cv2
import imagezmq
import msgpack
import numpy as np
import pytest
import zmq

from streamgpu.client import Publisher
from tests.daemon.rig import PATIENCE, Rows, downtime, frame, recipe, repeating, running, until

PEERS = {"sub": zmq.XPUB, "pull": zmq.PUSH, "rep": zmq.REQ, "req": zmq.REP, "pair": zmq.PAIR}
IMAGE = np.random.default_rng(0).integers(0, 255, (12, 16, 3), np.uint8)
JPEG, PNG = (cv2.imencode(suffix, IMAGE)[1] for suffix in (".jpg", ".png"))
FROM_JPEG = cv2.imdecode(JPEG, cv2.IMREAD_COLOR)


def send_records(socket, stream, values):
    """With the exchange that this type of socket needs."""
    if socket.type == zmq.XPUB:
        assert socket.recv() == b"\x01"
    for value in values:
        if socket.type == zmq.REP:
            assert socket.recv() == b"next"
        socket.send_json({"stream": stream, "value": value})
        if socket.type == zmq.REQ:
            assert socket.recv() == b"OK"


@pytest.mark.parametrize("how", ["bind", "connect"])
@pytest.mark.parametrize("kind", PEERS)
async def test_peers_at_a_list_of_addresses_start_late_and_restart(kind, how, address, peer):
    addresses, rows = [address(), address()], Rows()
    async with running(inputs=[{"socket": kind, how: addresses}], outputs=[rows.output]):
        for start in 0, 1:
            with zmq.Context() as context:
                sockets = [
                    peer(PEERS[kind], at, bind=how == "connect", context=context)
                    for at in addresses
                ]
                for stream, socket in zip("ab", sockets, strict=True):
                    send_records(socket, stream, range(10 * start, 10 * start + 10))
                await rows.reach(20 * start + 20)
                for socket in sockets:
                    socket.close()
            time.sleep(downtime(kind, how))
    assert rows.of("value", "a") == rows.of("value", "b") == list(range(20))


async def test_req_keeps_asking_a_peer_that_often_dies_with_a_request(address, peer):
    at, rows = address(), Rows()
    async with running(inputs=[{"socket": "req", "connect": at}], outputs=[rows.output]):
        for value in range(6):
            with zmq.Context() as context, peer(zmq.REP, at, bind=True, context=context) as server:
                send_records(server, "a", [value])
                assert server.recv() == b"next"
    assert rows.of("value") == list(range(6))


async def test_one_input_binds_and_connects_over_ipc_and_tcp(address, peer, tmp_path_factory):
    ipc, tcp, rows = f"ipc://{tmp_path_factory.mktemp('ipc')}/in", address(), Rows()
    inputs = [{"socket": "pull", "bind": ipc, "connect": tcp}]
    async with running(inputs=inputs, outputs=[rows.output]):
        send_records(peer(zmq.PUSH, ipc), "ipc", [1])
        send_records(peer(zmq.PUSH, tcp, bind=True), "tcp", [2])
        await rows.reach(2)
    assert (rows.of("value", "ipc"), rows.of("value", "tcp")) == ([1], [2])


async def test_large_frames_of_many_peers_on_one_socket_keep_their_order(address, peer):
    at, rows = address(), Rows()
    config = {"steps": [{"stats": {"compute": "max"}}], "outputs": [rows.output]}
    async with running(inputs=[{"socket": "pull", "bind": at}], **config):
        cameras = {name: peer(zmq.PUSH, at) for name in "abc"}
        for number in range(60):
            for name, camera in cameras.items():
                camera.send_multipart([name.encode(), *recipe(frame(number, (300, 300)))])
        await rows.reach(180)
    for name in cameras:
        assert rows.of("data_max", name) == rows.of("seq", name) == list(range(60))


async def test_a_source_is_named_by_itself_or_its_address_or_its_input(address, peer):
    named, unnamed, connected, rows = address(), address(), address(), Rows()
    inputs = [
        {"socket": "pull", "bind": named, "name": "hall"},
        {"socket": "pull", "bind": unnamed, "connect": connected},
    ]
    async with running(inputs=inputs, outputs=[rows.output]):
        hall = peer(zmq.PUSH, named)
        hall.send_multipart([b"topic", *recipe(frame(0))])
        hall.send_multipart(recipe(frame(1), msg="imagezmq"))
        hall.send_multipart(recipe(frame(2)))
        peer(zmq.PUSH, unnamed).send_multipart(recipe(frame(3)))
        peer(zmq.PUSH, connected, bind=True).send_multipart(recipe(frame(4)))
        await rows.reach(5)
    names = {row["data"][0, 0]: row["stream"] for row in rows}
    assert names == dict(enumerate(["topic", "imagezmq", "hall", "input1", connected]))


async def test_topics_are_whole_names_or_patterns(address, peer):
    at, rows = address(), Rows()
    publisher = peer(zmq.XPUB, at, bind=True)
    inputs = [{"socket": "sub", "connect": at, "topics": ["cam1", "oven-*-top"]}]
    async with running(inputs=inputs, outputs=[rows.output]) as engine:
        assert {publisher.recv() for _ in range(3)} > {b"\x01cam1", b"\x01oven-"}
        for topic in b"cam10", b"cam", b"oven-2-side", b"oven-2-top", b"cam1":
            publisher.send_multipart([topic, b'{"value": 1}'])
        await rows.reach(2)
    assert sorted(rows.of("stream")) == ["cam1", "oven-2-top"]
    assert engine.stats()["received"] == 2


@pytest.mark.parametrize(
    ("format", "parts", "expected"),
    [
        ("numpy", recipe(IMAGE), IMAGE),
        ("imagezmq", recipe(IMAGE, msg="cam"), IMAGE),
        ("imagezmq", [b'{"msg": "cam"}', JPEG], FROM_JPEG),
        ("jpeg", [JPEG], FROM_JPEG),
        ("png", [b"cam", PNG], IMAGE),
        ("json", [json.dumps({"data": [1, 2.5]}).encode()], np.array([1, 2.5])),
        ("msgpack", [b"oven", msgpack.packb([{"data": [1, 2.5]}])], np.array([1, 2.5])),
    ],
    ids=["numpy", "imagezmq", "imagezmq-jpeg", "jpeg", "png", "json", "msgpack"],
)
async def test_a_format_is_read_by_name_and_by_auto(format, parts, expected, address, peer):
    inputs = [{"socket": "pull", "bind": address(), "format": name} for name in (format, "auto")]
    rows = Rows()
    async with running(inputs=inputs, steps=[{"expr": "255 - data"}], outputs=[rows.output]):
        for input in inputs:
            peer(zmq.PUSH, input["bind"]).send_multipart(parts)
        await rows.reach(2)
    for data in rows.of("data"):
        np.testing.assert_array_equal(data, 255 - expected, strict=True)


@pytest.mark.parametrize(
    ("theirs", "ours"), [("push", "pull"), ("pub", "sub"), ("req", "rep"), ("pair", "pair")]
)
async def test_the_client_sends_frames_records_and_columns(theirs, ours, address):
    at, rows = address(), Rows()
    inputs = [{"socket": ours, "bind": at, "format": "native"}]
    async with running(inputs=inputs, steps=[{"expr": "data + 1"}], outputs=[rows.output]):
        with Publisher(at, socket=theirs, source="lab", timeout=PATIENCE) as publisher:
            if theirs == "pub":
                publisher.wait_for_subscriber(PATIENCE)
            publisher.send(IMAGE, time=1700000000.25, exposure=0.02)
            publisher.send({"data": 21.5}, stream="oven")
            publisher.send_columns({"stream": ["a", "b"], "data": np.array([1.0, 2.0])})
            await rows.reach(4)
    by_stream = {row["stream"]: row for row in rows}
    image = by_stream.pop("lab")
    np.testing.assert_array_equal(image["data"], IMAGE + 1)
    assert (image["time"], image["exposure"]) == (1700000000_250_000_000, 0.02)
    assert {name: row["data"] for name, row in by_stream.items()} == {"oven": 22.5, "a": 2, "b": 3}


async def test_imagezmq_requests_raw_and_jpeg(address):
    at, rows = address(), Rows()
    async with running(inputs=[{"socket": "rep", "bind": at}], outputs=[rows.output]):
        with closing(imagezmq.ImageSender(at)) as sender:
            sender.zmq_socket.rcvtimeo, sender.zmq_socket.linger = PATIENCE * 1000, 0
            assert sender.send_image("door", IMAGE) == b"OK"
            assert sender.send_jpg("door", JPEG) == b"OK"
    np.testing.assert_array_equal(rows.of("data", "door"), [IMAGE, FROM_JPEG])


async def test_imagezmq_publishes_raw_and_jpeg_and_topics_choose_by_its_name(address):
    at, rows = address(), Rows()
    inputs = [{"socket": "sub", "connect": at, "topics": ["raw", "cam1"]}]
    with closing(imagezmq.ImageSender(at, REQ_REP=False)) as sender:
        sender.zmq_socket.linger = 0

        def send(_):
            sender.send_image("cam10", IMAGE)
            sender.send_image("raw", IMAGE)
            sender.send_jpg("cam1", JPEG)

        async with running(inputs=inputs, outputs=[rows.output]):
            with repeating(send, 0.01):
                await until(lambda: min(len(rows.of("seq", name)) for name in ("raw", "cam1")) > 1)
    assert set(rows.of("stream")) == {"raw", "cam1"}
    np.testing.assert_array_equal(rows.of("data", "raw")[0], IMAGE)
    np.testing.assert_array_equal(rows.of("data", "cam1")[0], FROM_JPEG)


async def test_peers_that_connect_together_are_all_served_and_the_port_is_freed(
    address, peer, monkeypatch
):
    monkeypatch.setattr("streamgpu.engine.receiving.inputs.cores", lambda: 16)
    at, rows = address(), Rows()
    senders = [peer(zmq.REQ, at) for _ in range(24)]
    for start in 0, 1:
        async with running(inputs=[{"socket": "rep", "bind": at}], outputs=[rows.output]):
            with pytest.raises(zmq.ZMQError, match="in use"):
                peer(zmq.PULL, at, bind=True)
            for number, sender in enumerate(senders):
                sender.send_json({"value": 24 * start + number})
            assert [sender.recv() for sender in senders] == [b"OK"] * 24
        time.sleep(0.1)  # for them to see that it has gone
    assert sorted(rows.of("value")) == list(range(48))
