"""One bad message costs that message: it is counted, its cause is logged, and the next served."""

import json
import pickle

import cv2
import msgpack
import msgpack_numpy
import numpy as np
import pytest
import zmq

from streamgpu.client import Publisher
from tests.daemon.rig import PATIENCE, Rows, frame, recipe, running, until

LIMITS = {"message_size": 100_000, "pixels": 10_000, "parts": 8, "nesting": 4, "rows": 10}
GOOD = recipe(frame(7, (8, 8)))
NOISE = np.random.default_rng(0).integers(0, 255, (64, 64), np.uint8)


def header(**keys):
    return json.dumps(keys).encode()


BAD = {
    "short payload": ([GOOD[0], b"123"], "mismatch", "3"),
    "long payload": ([GOOD[0], bytes(65)], "mismatch", "65"),
    "unknown dtype": ([header(dtype="pixel", shape=[1]), b"1"], "dtype", "pixel"),
    "object dtype": ([header(dtype="object", shape=[1]), bytes(8)], "dtype", "object"),
    "pickle": ([pickle.dumps({"value": 1})], "pickle", "send_pyobj"),
    "cut jpeg": ([cv2.imencode(".jpg", NOISE)[1][:700]], "undecodable", "JPEG"),
    "cut png": ([cv2.imencode(".png", NOISE)[1][:700]], "undecodable", "PNG"),
    "garbage": ([b"garbage"], "undecodable", "garbage"),
    "empty": ([b""], "undecodable", "0 bytes"),
    "no image": (recipe(np.zeros(5, np.uint8)), "shape", "needs an image"),
    "small image": (recipe(frame(0, (2, 2))), "shape", "at least 4 wide"),
    "size": (recipe(np.zeros(100_001, np.uint8)), "limit", "limits.message_size"),
    "pixels": ([cv2.imencode(".png", frame(0, (101, 100)))[1]], "limit", "limits.pixels"),
    "parts": ([b"x"] * 1000, "limit", "limits.parts"),
    "nesting": ([b'{"a": [[[[[[1]]]]]]}'], "limit", "limits.nesting"),
    "rows": ([msgpack.packb([{"a": 1}] * 11)], "limit", "limits.rows"),
    "streams": ([b"another", *GOOD], "limit", "limits.streams"),
}


@pytest.mark.parametrize(("parts", "reason", "cause"), BAD.values(), ids=BAD)
async def test_a_bad_message_is_answered_counted_and_logged(
    parts, reason, cause, address, peer, caplog
):
    at, rows = address(), Rows()
    async with running(
        inputs=[{"socket": "rep", "bind": at}],
        steps=[{"crop": {"width": 4, "height": 4}}],
        outputs=[rows.output],
        limits={**LIMITS, "streams": 1},
    ) as engine:
        socket, replies = peer(zmq.REQ, at), []
        for message in GOOD, parts, GOOD:
            socket.send_multipart(message)
            replies.append(socket.recv_string())
    assert replies[0] == replies[2] == "OK"
    assert replies[1].startswith("ERROR: ") and cause in replies[1]
    [line] = caplog.messages
    assert "rejected 1 row" in line and cause in line
    assert engine.stats()["reasons"] == {"rejected": {reason: 1}}
    np.testing.assert_array_equal(rows.of("data"), [frame(7, (4, 4))] * 2)
    assert rows.of("gap") == [False, reason != "limit" or "streams" not in cause]


async def test_a_flood_of_bad_messages_is_all_counted_but_not_all_logged(address, peer, caplog):
    at, rows = address(), Rows()
    async with running(inputs=[{"socket": "pull", "bind": at}], outputs=[rows.output]) as engine:
        socket = peer(zmq.PUSH, at)
        for _ in range(500):
            socket.send(b"garbage")
        socket.send_multipart(GOOD)
        await rows.reach(1)
    assert engine.stats()["rejected"] == 500
    assert 0 < len(caplog.messages) < 100


class Trap:
    """Unpickling it makes a file."""

    def __init__(self, path):
        self.path = path

    def __reduce__(self):
        return self.path.touch, ()


async def test_pickles_are_refused_unopened_with_what_to_send_instead(
    address, peer, tmp_path, caplog
):
    at, rows, trap = address(), Rows(), Trap(tmp_path / "opened")
    async with running(inputs=[{"socket": "pull", "bind": at}], outputs=[rows.output]) as engine:
        socket = peer(zmq.PUSH, at)
        socket.send_pyobj(trap)
        socket.send(msgpack.packb({"a": np.array([trap])}, default=msgpack_numpy.encode))
        socket.send_multipart(GOOD)
        await rows.reach(1)
    assert not trap.path.exists()
    assert engine.stats()["reasons"] == {"rejected": {"pickle": 2}}
    assert ["; send " in line for line in caplog.messages] == [True, True]


@pytest.mark.parametrize(
    ("kind", "type"), [("pull", zmq.PUSH), ("sub", zmq.PUB), ("pair", zmq.PAIR), ("req", zmq.REP)]
)
async def test_a_connection_that_zeromq_cuts_is_counted_and_mended(
    kind, type, address, peer, monkeypatch, caplog
):
    monkeypatch.setattr("streamgpu.engine.receiving.feeds._OVERSIZE", 1000)
    at, rows = address(), Rows()
    socket = peer(type, at, bind=True)

    def send(parts):
        if type == zmq.REP:
            socket.recv()
        socket.send_multipart(parts)

    def is_served(number):
        send(recipe(frame(number)))
        return any(data[0, 0] == number for data in rows.of("data"))

    inputs = [{"socket": kind, "connect": at}]
    async with running(inputs=inputs, outputs=[rows.output], limits=LIMITS) as engine:
        await until(lambda: is_served(1))
        send([GOOD[0], bytes(200_000)])
        # A bound PAIR takes a new connection only if it has been polled since the last one ended.
        await until(lambda: socket.poll(0) >= 0 and engine.stats()["rejected"])
        await until(lambda: is_served(2))
    assert engine.stats()["reasons"] == {"rejected": {"limit": 1}}
    assert "far over limits.message_size" in caplog.text


async def test_a_peer_of_the_wrong_type_is_named_and_a_right_one_is_served(address, peer, caplog):
    at, rows = address(), Rows()
    async with running(inputs=[{"socket": "pull", "connect": at}], outputs=[rows.output]) as engine:
        with zmq.Context() as context, peer(zmq.PUB, at, bind=True, context=context):
            await until(lambda: f"{at}: a peer is no match for pull" in caplog.text)
        peer(zmq.PUSH, at, bind=True).send_multipart(GOOD)
        await rows.reach(1)
    assert engine.stats()["rejected"] == 0


async def test_the_default_limits_take_a_detector_frame(address):
    at, rows, image = address(), Rows(), np.ones((4362, 4148), np.uint16)
    inputs, steps = [{"socket": "rep", "bind": at}], [{"stats": {"compute": "sum"}}]
    async with running(inputs=inputs, steps=steps, outputs=[rows.output]):
        with Publisher(at, socket="req", timeout=PATIENCE) as publisher:
            publisher.send(image)
    assert rows.of("data_sum") == [image.size]
