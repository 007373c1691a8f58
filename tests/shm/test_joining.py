"""Rows that go through the engine together come out as they would have alone."""

from datetime import UTC, datetime

import numpy as np
import pytest
import zmq

from streamgpu.client import Publisher, Subscriber
from streamgpu.client.outgoing import label
from streamgpu.client.rows import to_rows
from streamgpu.model.message import MessageLimits
from streamgpu.model.values import from_data
from streamgpu.wire import Decoder, encode
from streamgpu.wire.joining.frames import join_native
from tests.daemon.rig import PATIENCE, Gate, running, step, until
from tests.shm.rig import frame, number_of

SHAPE = (256, 256)


def message(number, *, shape=SHAPE, epoch=1, index=None, time=None, **metadata):
    sent = from_data(frame(number, shape))
    label(sent.batch, None, time, metadata)
    sent.source, sent.epoch, sent.index = "door", epoch, number if index is None else index
    return next(encode("native", sent, topic=True))[1]


def join(messages, **limits):
    sources, headers, payloads = zip(*messages, strict=True)
    return join_native(MessageLimits(**limits), sources[0], headers, b"".join(payloads))


def test_joined_messages_have_the_rows_of_each():
    values = [None, 2.5, "text", [1, {"deep": []}], 0]
    messages = [message(3 + i, time=i, value=value) for i, value in enumerate(values)]
    joined = join(messages)
    assert (joined.source, joined.epoch, joined.index) == ("door", 1, 3)
    np.testing.assert_equal(to_rows(joined), [to_rows(Decoder().decode(m))[0] for m in messages])


@pytest.mark.parametrize(
    ("change", "limits"),
    [
        ({"index": 2}, {}),
        ({"epoch": 2}, {}),
        ({"shape": (128, 512)}, {}),
        ({"other": 1}, {}),
        ({"time": datetime.now(UTC)}, {}),
        ({"value": np.zeros(2)}, {}),
        ({"value": [[[1]]]}, {"nesting": 2}),
        ({}, {"message_size": 100_000}),
        ({}, {"rows": 1}),
    ],
    ids=lambda keys: "".join(keys),
)
def test_messages_that_differ_or_break_a_limit_stay_apart(change, limits):
    assert join([message(0, value=1), message(1, **{"value": 1, **change})], **limits) is None


def test_a_damaged_header_is_not_joined():
    source, header, payload = message(1)
    for damaged in header[:-1], header + b"\0", b"\x01", b"\x90", b"\x93\x01\x01\x80":
        assert join([message(0), [source, damaged, payload]]) is None
        assert join([[source, damaged, payload], message(2)]) is None


@pytest.mark.parametrize("format", ["native", "json"])
async def test_bursts_keep_their_order_metadata_gaps_and_faults(name, keep, device, format):
    into, out, count = name(), name(), 300
    inputs = [{"socket": "pull", "bind": into}]
    outputs = [{"socket": "push", "bind": out, "format": format}]
    steps = [{"expr": "data * gain"}, {"stats": "max"}]

    def metadata(number):
        return {"gain": "bad" if number % 50 == 20 else 1} | (
            {"rare": 1} if number % 33 == 0 else {}
        )

    async with running(device=device, inputs=inputs, steps=steps, outputs=outputs) as engine:
        subscriber, publisher = keep(Subscriber(out)), keep(Publisher(into))
        for number in range(count):
            publisher.send(frame(number, SHAPE), stream="door", **metadata(number))
        for number in (n for n in range(count) if n % 50 != 20):
            row = subscriber.receive(PATIENCE)
            assert (row["seq"], row["data_max"]) == (number, number % 256)
            assert (row["gap"], "rare" in row) == (number % 50 == 21, number % 33 == 0)
    assert (engine.stats()["rejected"], subscriber.missed if format == "native" else 0) == (6, 0)


async def test_a_backlog_of_single_rows_leaves_as_few_messages(address, keep):
    gate, into = Gate(), address()
    far_end = keep(keep(zmq.Context()).socket(zmq.PULL))
    far_end.rcvtimeo = PATIENCE * 1000
    far_end.bind(out := address())
    inputs, outputs = [{"socket": "pull", "bind": into}], [{"socket": "push", "connect": out}]
    async with running(inputs=inputs, steps=[step(gate)], outputs=outputs) as engine:
        publisher = keep(Publisher(into))
        for number in range(15):
            publisher.send(frame(number, (4, 6)), **{"early" if number < 12 else "late": number})
        await until(lambda: engine.stats()["received"] == 15)
        gate.set()
        rows, messages = [], 0
        while len(rows) < 15:
            rows += to_rows(Decoder().decode(far_end.recv_multipart()))
            messages += 1
    assert [number_of(row["data"]) for row in rows] == list(range(15))
    assert [("early" in row, "late" in row) for row in rows] == [
        (n < 12, n >= 12) for n in range(15)
    ]
    assert messages < 15
