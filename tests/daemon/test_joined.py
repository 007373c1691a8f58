"""Bursts of messages with a record or a JPEG file each, which the daemon reads together."""

import json
import logging

import cv2
import msgpack
import numpy as np
import pytest
import zmq
from mcap.reader import make_reader

import streamgpu as sg
from streamgpu.engine.config import marks
from streamgpu.transport import bursts
from streamgpu.wire.joining import images as image_joining
from tests.daemon.rig import Rows, recipe, running, until

DUMPS = {"json": lambda value: json.dumps(value).encode(), "msgpack": msgpack.packb}
DOUBLE = [{"expr": "double = value * 2"}]


@pytest.fixture
def burst(address, peer):
    """Runs messages that are all waiting before the engine starts. Gives its rows and ledger."""

    async def run(messages, steps=DOUBLE, device="cpu", config=None, **settings):
        at, rows = address(), Rows()
        push = peer(zmq.PUSH, at, sndhwm=0, reconnect_ivl=5)
        for parts in messages:
            push.send_multipart(parts)
        inputs = [{"socket": "pull", "bind": at, "queue": 1000, **settings}]
        config = {"inputs": inputs, "steps": steps, "outputs": [rows.output], **(config or {})}
        async with running(device=device, **config) as engine:
            await until(lambda: engine.stats()["received"] >= len(messages))
        return rows, engine.stats()

    return run


@pytest.mark.parametrize("dump", DUMPS.values(), ids=DUMPS)
async def test_a_bad_message_costs_only_itself(burst, dump, caplog):
    messages = [[dump({"value": i})] for i in range(3000)]
    messages[100], messages[101] = [dump({"value": 1})[:-1]], [b""]
    messages[1500] = [dump({"value": "warm"})]
    messages[2000] = [dump({"value": 1}), b"a", b"b"]
    rows, stats = await burst(messages)
    assert rows.of("double") == [2 * i for i in range(3000) if i not in (100, 101, 1500, 2000)]
    assert [row["value"] for row in rows if row["gap"]] == [102, 1501, 2001]
    assert rows.of("seq") == [seq for seq in range(2997) if seq != 1498]
    assert stats["reasons"]["rejected"] == {"undecodable": 3, "field": 1}
    assert "the field 'value' must be a number or a list of them, got 'warm'" in caplog.text


@pytest.mark.parametrize("dump", DUMPS.values(), ids=DUMPS)
async def test_a_record_gains_no_field_from_its_neighbours(burst, dump):
    sent = [{"value": i, **({"note": "hot"} if i % 50 == 7 else {})} for i in range(500)]
    rows, _ = await burst([[dump(record)] for record in sent])
    assert [{name: row[name] for name in row.keys() & {"value", "note"}} for row in rows] == sent


@pytest.mark.parametrize("parts", [1, 2])
async def test_each_source_keeps_its_order_and_its_gaps(burst, parts):
    sent = [(topic, seq) for seq in range(400) for topic in "ab" if (topic, seq) != ("b", 250)]
    messages = [[topic.encode(), msgpack.packb({"seq": seq, "value": 1})] for topic, seq in sent]
    rows, stats = await burst([[b" ".join(each)] if parts == 1 else each for each in messages])
    for name in "ab":
        assert rows.of("seq", name) == [seq for topic, seq in sent if topic == name]
    assert [(row["stream"], row["seq"]) for row in rows if row["gap"]] == [("b", 251)]
    assert stats["missed"] == 1


@pytest.mark.parametrize("has_libzmq", [True, False])
async def test_frames_and_topics_among_records(burst, has_libzmq, monkeypatch):
    if not has_libzmq:
        monkeypatch.setattr(bursts.ctypes, "PyDLL", lambda _: None)
    layouts = {
        17: lambda i: recipe(np.zeros(9000, np.uint8), value=i),
        31: lambda i: [b"input0", *recipe(np.zeros(2, np.uint8), value=i)],
        32: lambda i: [b"input0", msgpack.packb({"value": i})],
        40: lambda i: [msgpack.packb({"value": i, "note": "x" * 9000})],
    }
    messages = [layouts.get(i % 50, lambda i: [msgpack.packb({"value": i})])(i) for i in range(300)]
    rows, _ = await burst(messages)
    assert rows.of("double") == list(range(0, 600, 2))


@pytest.mark.parametrize(
    ("settings", "steps", "format", "mark"),
    [
        ({}, [], "native", 4),
        ({}, ["gray"], "json", 4),
        ({"records": {"key": "camera"}}, ["gray"], "native", 4),
        ({"format": "native", "records": {}}, DOUBLE, "json", 4),
        ({"dtype": "int16"}, [], "json", 32),
        ({"records": {"key": "sensor"}}, DOUBLE, "native", 1000),
        ({"format": "msgpack"}, [], "native", 1000),
        ({}, DOUBLE, "json", 1000),
        ({"queue": 7}, DOUBLE, "json", 7),
    ],
)
def test_the_mark_follows_the_config(settings, steps, format, mark):
    pipeline = sg.Pipeline(
        inputs=[{"socket": "pull", "bind": "ipc://a", **settings}],
        steps=steps,
        outputs=[{"socket": "push", "bind": "ipc://b", "format": format}],
    )
    assert marks.input_mark(pipeline, pipeline.inputs[0]) == mark


async def test_messages_too_large_for_the_mark_are_warned_of_once(address, peer, caplog):
    at, rows = address(), Rows()
    inputs = [{"socket": "pull", "bind": at, "format": "json"}]
    async with running(inputs=inputs, outputs=[rows.output], limits={"memory": "16MiB"}):
        push = peer(zmq.PUSH, at)
        for size in 10, 20_000, 20_000:
            push.send_json({"note": "x" * size})
        await rows.reach(3)
    [warning] = [each for each in caplog.records if each.levelno == logging.WARNING]
    assert "set `queue: 4`" in warning.getMessage()


def picture(level, shape=(16, 24), **header):
    file = cv2.imencode(".jpg", np.full(shape, level, np.uint8))[1].tobytes()
    return [json.dumps({"msg": "door", "level": level, **header}).encode(), file]


@pytest.fixture
def joins(monkeypatch):
    """How many files each joined message had."""
    join, sizes = image_joining._joined, []
    monkeypatch.setattr(image_joining, "_joined", lambda run: sizes.append(len(run)) or join(run))
    return sizes


async def test_joined_files_keep_their_order_fields_and_fates(burst, device, joins):
    messages = [picture(level) for level in range(120)]
    messages[20] = picture(20, msg="yard")
    messages[41] = picture(41, (8, 8))
    messages[50] = picture(50, note="new")
    messages[62][1] = messages[62][1][:-40]
    messages[75][1] = messages[75][1].replace(
        b"\xc4\x00\x1f\x00\x00\x01", b"\xc4\x00\x1f\x00\xff\xff"
    )
    messages[90] = recipe(np.full((16, 24), 90, np.uint8), msg="door", level=90)
    messages[101] = [b'{"msg": "door", "level": "x"}', messages[101][1]]
    steps = [{"stats": "mean"}, {"expr": "error = data_mean - level"}]
    rows, stats = await burst(messages, steps, device)
    served = [level for level in range(120) if level not in (20, 62, 75, 101)]
    assert rows.of("level", "door") == served
    assert rows.of("level", "yard") == [20]
    assert set(rows.of("error")) == {0}
    assert [row["level"] for row in rows if "note" in row] == [50]
    assert {63, 76, 102} <= {row["level"] for row in rows if row["gap"]}
    assert stats["reasons"] == {"rejected": {"undecodable": 2, "field": 1}}
    assert max(joins) > 2


async def test_each_joined_file_is_a_dead_letter_of_its_own(burst, joins, tmp_path):
    config = {"dead_letters": {"path": tmp_path / "dead.mcap"}}
    messages = [picture(10 * level) for level in range(20)]
    await burst(messages, [{"crop": {"x": 99}}], config=config)
    with (tmp_path / "dead.mcap").open("rb") as file:
        kept = [message.data for *_, message in make_reader(file).iter_messages()]
    assert joins
    assert all(sent[1] in letter for sent, letter in zip(messages, kept, strict=True))
