"""Sockets that wait for their turn read ahead, so that more files are joined than ZeroMQ queues."""

import json

import numpy as np
import pytest
import zmq

from streamgpu import wire
from streamgpu.engine.config import marks
from streamgpu.transport import channel as channels
from streamgpu.transport.curve import Door, Guard
from streamgpu.transport.sockets import is_readable
from streamgpu.wire.formats import netgear
from streamgpu.wire.joining.images import ImageJoiner
from streamgpu.wire.joining.records import RecordJoiner
from tests.daemon.rig import Rows, recipe, running, until
from tests.daemon.test_joined import picture


@pytest.fixture
def backlog(address, peer, keep):
    """Gives a channel that has just had a file, with these messages waiting at its camera."""

    async def make(messages):
        at, context, decoder = address(), keep(zmq.Context()), wire.Decoder(lazy=True)
        camera = peer(zmq.PUSH, at, bind=True, sndhwm=0)
        options = channels.ChannelOptions("pull", at, False, 1 << 20, 8, marks.FOR_FRAMES)
        channel = channels.Channel(context, options, Door(Guard(context), None), pytest.fail)
        opened.append(channel)
        channel.adapt([], b"", netgear.awaits_reply, RecordJoiner(decoder), ImageJoiner(decoder))
        camera.send_multipart(picture(255))
        await until(channel.receive)
        for parts in messages:
            camera.send_multipart(parts)
        return channel

    opened = []
    yield make
    for channel in opened:
        channel.close(0)


async def read_ahead(channel, count):
    """Until it holds this many, and once more with others waiting."""
    await until(lambda: channel.read_ahead() or len(channel._waiting) >= count)
    await until(lambda: is_readable(channel._socket))
    channel.read_ahead()


def levels(message):
    return message.batch.columns["level"].cells()


async def test_more_files_are_joined_than_zeromq_queues_and_no_more_than_the_bound(backlog):
    channel = await backlog(map(picture, range(40)))
    await read_ahead(channel, 16)
    assert levels(channel.receive()[0]) == list(range(16))


async def test_large_files_are_bounded_by_their_bytes(backlog, monkeypatch):
    channel = await backlog(map(picture, range(10, 30)))
    size = sum(map(len, picture(10)))
    monkeypatch.setattr(channels, "_BYTES_PER_MARK", 2.5 * size / marks.FOR_FRAMES)
    await read_ahead(channel, 3)
    assert levels(channel.receive()[0]) == [10, 11, 12]


async def test_it_stops_at_a_raw_frame_and_a_drain_gets_all_that_was_read(backlog):
    raw = recipe(np.zeros(9, np.uint8), level=6)
    channel = await backlog([*map(picture, range(6)), raw, picture(7)])
    await read_ahead(channel, 7)
    held = [json.loads(bytes(header))["level"] for header, _ in channel.last_messages()]
    assert held == list(range(7))


@pytest.mark.parametrize("memory", ["16MiB", "1GiB"])
async def test_many_cameras_keep_their_order_among_other_messages(address, peer, memory):
    def message(level):
        if level % 37 == 5:
            return recipe(np.full((16, 24), level, np.uint8), level=level)
        _, file = picture(level, (256, 256))
        return [json.dumps({"level": level}).encode(), file + bytes(60_000)]

    addresses, rows, sent = [address() for _ in range(12)], Rows(), list(map(message, range(80)))
    cameras = [peer(zmq.PUSH, at, bind=True, sndhwm=0) for at in addresses]
    inputs = [{"socket": "pull", "connect": addresses}]
    steps = [{"stats": "mean"}, {"expr": "error = data_mean - level"}]
    async with running(
        inputs=inputs, steps=steps, outputs=[rows.output], limits={"memory": memory}
    ):
        for parts in sent:
            for camera in cameras:
                camera.send_multipart(parts)
        await rows.reach(len(cameras) * len(sent))
    assert [rows.of("level", at) for at in addresses] == [list(range(80))] * len(addresses)
    assert set(rows.of("error")) == {0}
    assert not any(rows.of("gap"))
