import re
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from datetime import UTC, datetime
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
import pytest
import zmq

from streamgpu.client import Publisher, Rejected, Subscriber
from streamgpu.model.batch import Batch
from streamgpu.model.errors import ConfigError
from streamgpu.model.message import Message
from streamgpu.model.schema import TIME
from streamgpu.wire import Decoder, encode_reply

from .conftest import ANY_PORT

ROOT = Path(__file__).parents[2]
MEBIBYTE = np.zeros(1 << 20, np.uint8)


def test_the_documented_example_needs_only_numpy_pyzmq_and_msgpack():
    example = re.search("```python\n(.*?)```", (ROOT / "docs/formats.md").read_text(), re.DOTALL)[1]
    script = f"""
import sys
before = set(sys.modules)
{example}
from importlib.metadata import packages_distributions
loaded = {{name.partition(".")[0] for name in set(sys.modules) - before}} - {{"streamgpu"}}
print(*sorted(loaded & set(packages_distributions())))
"""
    output = subprocess.check_output([sys.executable, "-c", script], cwd=ROOT, text=True)
    assert output.splitlines() == ["lab", "oven-1", "a", "b", "msgpack numpy zmq"]


def test_what_goes_on_the_wire(keep, peer):
    pull = peer(zmq.PULL)
    publisher = keep(Publisher(pull.last_endpoint.decode()))
    publisher.send([{"a": 1}, {"b": [1.5]}], stream="oven", time=1.5)
    publisher.send(np.zeros((2, 2)), stream=4)
    publisher.send_columns({"a": np.arange(3)}, stream="oven")
    publisher.send_columns({"data": np.zeros((3, 2, 2))})
    messages = [Decoder("native").decode(pull.recv_multipart()) for _ in range(4)]
    seen = [(each.source, each.index, each.batch.rows, each.records) for each in messages]
    assert seen == [
        ("oven", 0, 2, True),
        ("4", 0, 1, False),
        ("oven", 2, 3, True),
        (None, 0, 3, False),
    ]
    assert messages[0].batch.columns["time"].values.dtype == TIME
    keep(Publisher(pull.last_endpoint.decode())).send({})
    assert len({each.epoch for each in [*messages, Decoder().decode(pull.recv_multipart())]}) == 2


@pytest.mark.parametrize("first", [{"hello": 1}, MEBIBYTE], ids=["after a record", "frames only"])
def test_an_array_may_be_reused_at_once(publisher, subscriber, first):
    publisher.send(first)
    frame = MEBIBYTE.copy()
    for number in range(30):
        frame[:] = number
        publisher.send(frame, number=np.int64(number))
    subscriber.receive(5)
    for number in range(30):
        row = subscriber.receive(5)
        assert row["number"] == row["data"].min() == row["data"].max() == number


@pytest.mark.parametrize(
    "time",
    [
        datetime(2023, 11, 14, 22, 13, 20, 250_000, UTC),
        datetime.fromtimestamp(1700000000.25),
        np.datetime64("2023-11-14T22:13:20.250"),
        1700000000.25,
        1_700_000_000_250_000_000,
    ],
)
def test_times(publisher, subscriber, time):
    publisher.send({}, time=time)
    assert subscriber.receive(5) == {"time": 1_700_000_000_250_000_000}


@pytest.mark.parametrize(
    ("time", "nanoseconds"),
    [(1700000000.1, 1_700_000_000_100_000_000), (-0.1, -100_000_000), (1e-9, 1)],
)
def test_a_float_time_is_the_decimal_that_was_meant(publisher, subscriber, time, nanoseconds):
    publisher.send({}, time=time)
    assert subscriber.receive(5) == {"time": nanoseconds}


def test_columns(publisher, subscriber):
    columns = {
        "stream": np.array(["a", "b"]),
        "time": np.array([1, 2], "datetime64[s]"),
        "value": np.ma.array([1.5, 2.5], mask=[False, True]),
        "tags": [["x"], None],
    }
    publisher.send_columns(columns, site="lab")
    assert [subscriber.receive(5), subscriber.receive(5)] == [
        {"stream": "a", "time": 10**9, "value": 1.5, "tags": ["x"], "site": "lab"},
        {"stream": "b", "time": 2 * 10**9, "value": None, "tags": None, "site": "lab"},
    ]


def test_columns_that_are_filled_in_place_take_labels(publisher, subscriber):
    with publisher.columns(2, {"value": np.int8}, stream="oven", time=7, site="lab") as columns:
        columns["value"][:] = 3, 4
    assert [subscriber.receive(5), subscriber.receive(5)] == [
        {"value": value, "stream": "oven", "time": 7, "site": "lab"} for value in (3, 4)
    ]


@pytest.mark.parametrize("end", [Publisher, Subscriber])
def test_binding_replaces_neither_a_file_nor_a_live_socket(keep, end):
    folder = Path(keep(TemporaryDirectory()))  # short enough for a socket's path
    (folder / "notes").write_text("mine")
    with pytest.raises(ConfigError, match="a file is in the way"):
        end(f"ipc://{folder}/notes", bind=True)
    assert (folder / "notes").read_text() == "mine"
    keep(end(f"ipc://{folder}/live", bind=True))
    with pytest.raises(ConfigError, match="another process is serving it"):
        end(f"ipc://{folder}/live", bind=True)


def test_mistakes_are_named(publisher):
    with pytest.raises(TypeError, match="array, a dict or a list of dicts"):
        publisher.send([1, 2])
    with pytest.raises(TypeError, match="array of numbers"):
        publisher.send(np.array([None]))
    with pytest.raises(ValueError, match="equal length"):
        publisher.send_columns({"a": [1], "b": [1, 2]})
    with pytest.raises(ValueError, match="'time' is given both"):
        publisher.send({"time": 1}, time=2)
    with pytest.raises(ValueError, match="between the years"):
        publisher.send({}, time=1.7e12)
    with pytest.raises(ConfigError, match="socket='pub'"):
        publisher.wait_for_subscriber()
    with pytest.raises(ConfigError, match="did you mean 'push'"):
        Publisher(ANY_PORT, socket="psuh")
    with pytest.raises(ConfigError, match="one address"):
        Publisher([ANY_PORT])
    with pytest.raises(ConfigError, match="can't bind"):
        Publisher(publisher.address, bind=True)


def test_requests(keep, peer):
    server, pool = peer(zmq.ROUTER), keep(ThreadPoolExecutor())
    publisher = keep(Publisher(server.last_endpoint.decode(), socket="req", timeout=0.5))

    def answered(*reply):
        request = pool.submit(publisher.send, {"a": 1})
        server.send_multipart([*server.recv_multipart()[:3], *reply])
        return request.result()

    rows = [{"stream": "a", "b": 2}]
    assert answered(b"OK") is None
    assert answered(b"[]") == []
    assert answered(*encode_reply("native", Message(Batch.from_records(rows)))) == rows
    for reply in [b"ERROR: too dark"], encode_reply("native", None, "too dark"):
        with pytest.raises(Rejected, match=r"^too dark$"):
            answered(*reply)
    with pytest.raises(TimeoutError, match="a reply from"):
        publisher.send({})
    server.send_multipart([*server.recv_multipart()[:3], b"ERROR: late"])
    assert answered(b"OK") is None


@pytest.mark.parametrize("first", [{"hello": 1}, MEBIBYTE], ids=["after a record", "frames only"])
@pytest.mark.parametrize("bind", [False, True])
def test_a_slow_peer_holds_the_sender_up_and_loses_nothing(keep, first, bind):
    if bind:
        publisher = keep(Publisher(ANY_PORT, bind=True, timeout=0.3, linger=0))
        subscriber = keep(Subscriber(publisher.address, socket="pull"))
    else:
        subscriber = keep(Subscriber(ANY_PORT, socket="pull", bind=True))
        publisher = keep(Publisher(subscriber.address, timeout=0.3, linger=0))
    publisher.send(first)
    sent = 1
    with pytest.raises(TimeoutError, match="room to send"):
        while sent < 150:
            publisher.send(MEBIBYTE)
            sent += 1
    for _ in range(sent):
        subscriber.receive(5)
    publisher.send({"last": True})
    assert (subscriber.receive(5), subscriber.missed) == ({"last": True}, 0)


def test_a_stalled_subscriber_loses_frames_alone(keep):
    publisher = keep(Publisher(ANY_PORT, socket="pub", bind=True, linger=0))
    publisher.send(MEBIBYTE)
    reader, stalled = keep(Subscriber(publisher.address)), keep(Subscriber(publisher.address))
    for subscriber in reader, stalled:
        send_until_heard(publisher, subscriber)
    for _ in range(200):
        publisher.send(MEBIBYTE)
        while "data" not in reader.receive(5):
            pass
    assert send_until_heard(publisher, stalled, mark="end") < 130
    assert reader.missed == 0
    assert stalled.missed > 70


@pytest.mark.parametrize(("sends", "receives"), [("pub", zmq.SUB), ("push", zmq.PULL)])
def test_a_bound_socket_keeps_its_mark_while_peers_come_and_go(keep, sends, receives):
    publisher = keep(Publisher(ANY_PORT, socket=sends, bind=True, timeout=0.01, linger=0))
    mark, context = publisher._outbox.socket.sndhwm, keep(zmq.Context())

    def visit():
        with context.socket(receives) as visitor:
            visitor.rcvtimeo = 5000
            if receives == zmq.SUB:
                visitor.subscribe(b"")
            visitor.connect(publisher.address)
            return len(visitor.recv_multipart()[-1])

    pool = keep(ThreadPoolExecutor(4))
    visits = [pool.submit(visit) for _ in range(200)]
    while not all(visit.done() for visit in visits):
        with suppress(TimeoutError):
            publisher.send(MEBIBYTE[:20_000])
    assert [visit.result() for visit in visits] == [20_000] * 200
    assert publisher._outbox.socket.sndhwm == mark


def send_until_heard(publisher, subscriber, mark="start"):
    """How many frames the subscriber got before the mark."""
    frames = 0
    for _ in range(500):
        publisher.send({"mark": mark})
        try:
            while (row := subscriber.receive(0.01)).get("mark") != mark:
                frames += "data" in row
            return frames
        except TimeoutError:
            continue
    pytest.fail("the subscriber heard nothing")


def test_closing_delivers_what_is_queued_but_not_for_ever(subscriber):
    with Publisher(subscriber.address) as publisher:
        publisher.send({"a": 1})
    assert subscriber.receive(5) == {"a": 1}
    subscriber.close()
    start = time.monotonic()
    with Publisher(subscriber.address, linger=0.05) as publisher:
        publisher.send({"a": 2})
    assert time.monotonic() - start < 2
