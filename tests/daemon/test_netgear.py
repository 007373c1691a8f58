"""The vidgear package's own NetGear is the sender."""

import json
import time

import numpy as np
import pytest
import zmq

from streamgpu.wire import Decoder
from streamgpu.wire.joining.records import RecordJoiner
from tests.daemon.rig import PATIENCE, Rows, repeating, running, until

pytest.importorskip("simplejpeg", reason="without simplejpeg, NetGear silently sends raw frames")
NetGear = pytest.importorskip("vidgear.gears").NetGear

SOCKETS = ["pair", "rep", "sub", "pull"]
"""By NetGear's `pattern`."""
ORANGE = {"B": 20, "G": 120, "R": 230, "X": 0, "A": 255}
IMAGE = np.random.default_rng(0).integers(0, 256, (24, 32, 3), np.uint8)


def orange(order="BGR"):
    return np.full((16, 32, len(order)), [ORANGE[channel] for channel in order], np.uint8)


def port(address):
    return address.rpartition(":")[2]


@pytest.fixture
def netgear():
    senders = []

    def netgear(at, pattern=0, **options):
        ports = list(map(port, at)) if isinstance(at, list) else port(at)
        patience = {"request_timeout": 5 * PATIENCE, "max_retries": 1}
        senders.append(NetGear("127.0.0.1", ports, "tcp", pattern, **patience, **options))
        return senders[-1]

    yield netgear
    for sender in senders:
        sender._NetGear__msg_context.destroy(linger=0)  # `close` would wait for a receiver


def close(sender):
    """It would wait for `PATIENCE` for an answer that doesn't come."""
    began = time.monotonic()
    sender.close()
    assert time.monotonic() - began < PATIENCE


@pytest.mark.parametrize("is_jpeg", [True, False], ids=["jpeg", "raw"])
@pytest.mark.parametrize("pattern", [0, 1, 3], ids=SOCKETS.__getitem__)
async def test_frames_arrive_and_the_end_is_no_row(address, netgear, pattern, is_jpeg):
    at, rows = address(), Rows()
    inputs = [{"socket": SOCKETS[pattern], "bind": at}]
    async with running(inputs=inputs, outputs=[rows.output]) as engine:
        sender = netgear(at, pattern, jpeg_compression=is_jpeg)
        for message in None, "hello", {"exposure": 0.5, "shape": "round", "stream": "door"}:
            assert sender.send(orange() if is_jpeg else IMAGE, message) is None
        close(sender)
        await rows.reach(3)
    plain, greeted, described = sorted(rows, key=lambda row: row["seq"])
    assert plain.keys() == {"stream", "seq", "time", "gap", "data"}
    assert (greeted["stream"], greeted["message"]) == ("input0", "hello")
    assert [described[key] for key in ("stream", "exposure", "shape_")] == ["door", 0.5, "round"]
    for row in rows:
        np.testing.assert_allclose(row["data"], orange() if is_jpeg else IMAGE, atol=3 * is_jpeg)
    assert [engine.stats()[key] for key in ("received", "emitted")] == [3, 3]


async def test_a_publisher(address, netgear):
    at, rows = address(), Rows()
    async with running(inputs=[{"socket": "sub", "bind": at}], outputs=[rows.output]) as engine:
        sender = netgear(at, 2, jpeg_compression=False)
        with repeating(lambda _: sender.send(IMAGE), 0.01):
            await rows.reach(2)
        close(sender)
    assert all(np.array_equal(row["data"], IMAGE) for row in rows)
    assert engine.stats()["rejected"] == 0


async def test_every_colour_space_arrives_as_bgr(address, netgear, device):
    at, rows = address(), Rows()
    spaces = ["BGR", "RGB", "RGBX", "BGRX", "XBGR", "XRGB", "RGBA", "BGRA", "ABGR", "ARGB"]
    # The inks are inverted, as JPEG has them, and there is no black.
    frames = {space: orange(space) for space in spaces} | {"CMYK": orange("RGBA")}
    inputs = [{"socket": "rep", "bind": at, "format": "netgear"}]
    async with running(
        inputs=inputs, steps=[{"expr": "data + 0"}], outputs=[rows.output], device=device
    ):
        for space, frame in (frames | {"GRAY": orange("G")[..., 0]}).items():
            sender = netgear(at, 1, jpeg_compression=space)
            sender.send(frame, {"stream": space})
            close(sender)
        await rows.reach(len(frames) + 1)
    for row in rows:
        expected = orange("G")[..., 0] if row["stream"] == "GRAY" else orange()
        np.testing.assert_allclose(row["data"], expected, atol=3, err_msg=row["stream"])


async def test_several_servers_are_named_by_their_ports(address, netgear):
    ends, rows = [address(), address()], Rows()
    async with running(inputs=[{"socket": "rep", "bind": ends}], outputs=[rows.output]) as engine:
        for at in ends:
            sender = netgear(at, 1, multiserver_mode=True)
            sender.send(orange())
            close(sender)
        await rows.reach(2)
    assert sorted(rows.of("stream")) == sorted(map(port, ends))
    assert engine.stats()["received"] == 2


async def test_a_server_with_several_clients(address, netgear):
    ends, rows = [address(), address()], Rows()
    async with running(inputs=[{"socket": "rep", "bind": ends}], outputs=[rows.output]):
        sender = netgear(ends, 1, multiclient_mode=True)
        assert {sender.send(orange()) for _ in ends} == {(port(at), None) for at in ends}
        close(sender)
        await rows.reach(2)


@pytest.mark.parametrize("pattern", [0, 1], ids=SOCKETS.__getitem__)
async def test_a_bidirectional_sender_is_told_of_an_error(address, netgear, pattern):
    at, rows = address(), Rows()
    inputs = [{"socket": SOCKETS[pattern], "bind": at}]
    async with running(inputs=inputs, outputs=[rows.output], limits={"pixels": 16 * 32}):
        sender = netgear(at, pattern, bidirectional_mode=True)
        assert sender.send(IMAGE).startswith("ERROR: an image of 32x24 has too many pixels")
        assert sender.send(orange()) is None
        close(sender)
        await rows.reach(1)


@pytest.mark.parametrize("is_bidirectional", [True, False])
async def test_a_reply_output_gives_its_rows(address, netgear, is_bidirectional):
    at = address()
    config = {"inputs": [{"socket": "rep", "bind": at}], "outputs": [{"socket": "reply"}]}
    async with running(**config, steps=[{"expr": "peak = data.max()"}]):
        sender = netgear(at, 1, bidirectional_mode=is_bidirectional, jpeg_compression=False)
        answers = [sender.send(np.full((4, 6), level, np.uint16)) for level in (300, 400)]
        close(sender)
    peaks = [rows and [row["peak"] for row in rows] for rows in answers]
    assert peaks == ([[300], [400]] if is_bidirectional else [None, None])


async def test_pair_answers_nobody_else(address, peer):
    at, rows = address(), Rows()
    async with running(inputs=[{"socket": "pair", "bind": at}], outputs=[rows.output]):
        sender = peer(zmq.PAIR, at)
        # Records are read in bursts, at whose end the frame is met.
        for number in range(50):
            sender.send_json({"number": number})
        keys = {"terminate_flag": False, "compression": False, "dtype": "uint8", "shape": [1]}
        sender.send_multipart([json.dumps(keys).encode(), b"\7"])
        assert sender.recv_json()["data"] is None
        await until(lambda: len(rows) == 51)
        assert not sender.poll(0)


def test_ends_that_wait_together_are_not_joined_into_records():
    ends = [b'{"terminate_flag": false}', *[b'{"terminate_flag": true}'] * 2]
    assert list(RecordJoiner(Decoder()).join(ends, 1)) == [[part] for part in ends]
    assert [Decoder().decode([part]).batch.rows for part in ends] == [1, 0, 0]
