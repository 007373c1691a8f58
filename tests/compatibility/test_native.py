"""Native messages as release 0.1 wrote them, which every later one must read, and write alike.

Each file in `native/` lists one message's parts in hexadecimal. The files are never regenerated:
if one fails, the code has broken its peers. A new version of the format gets new files beside them.
The readers here are written from docs/formats.md and docs/shared-memory.md, and use none of ours.
"""

import fcntl
import json
import os
import socket
import struct
import uuid
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import msgpack
import msgpack_numpy
import numpy as np
import pytest
import zmq

from streamgpu.client import Publisher, Rejected, Subscriber
from tests.daemon.conftest import peer
from tests.daemon.rig import PATIENCE, Rows, running
from tests.shm.rig import RawWriter

__all__ = ["peer"]

NOON = 1_700_000_000_250_000_000
FRAME = np.arange(24 * 32, dtype=np.uint16).reshape(24, 32)  # large enough for a part of its own
SHARED_FRAME = np.arange(100 * 100, dtype=np.uint16).reshape(100, 100)  # and this for a cell
MASK = np.array([[9, 9, 0, 0], [9, 9, 0, 0], [0, 0, 0, 9]], np.uint8)
BLOBS = [
    {"x": 0, "y": 0, "width": 2, "height": 2, "area": 4, "cx": 0.5, "cy": 0.5},
    {"x": 3, "y": 2, "width": 1, "height": 1, "area": 1, "cx": 3.0, "cy": 2.0},
]
ERROR = "the message has 4 rows"

ROWS = {
    "frame": [{"stream": "door", "time": NOON, "data": FRAME.tolist(), "exposure": 0.02}],
    "columns": [
        {"stream": "ofen-süd", "time": NOON, "value": 21.5, "axes": [1, -2], "note": None},
        {"stream": 7, "time": NOON + 1, "value": None, "axes": [3, -4], "note": {"a": [1, None]}},
    ],
    "reply": [
        {"stream": "door", "seq": seq, "time": NOON, "label": label}
        | {"blobs": blobs, "blobs_overflow": False}
        for seq, (label, blobs) in enumerate([("zwei Flecken", BLOBS), (None, None), ("", [])])
    ],
    "acknowledged": [{"stream": "oven", "time": NOON, "value": 2**63 + 1, "wave": [0.5, -1.0]}],
    "shared": [{"stream": "door", "time": NOON, "data": SHARED_FRAME.tolist()}],
}
ACKNOWLEDGEMENT = b"\0streamgpu-ack\0\1"


def stored(name):
    text = (Path(__file__).parent / "native" / f"{name}-1.json").read_text()
    return [bytes.fromhex(part) for part in json.loads(text)]


def plain(value):
    """With lists for arrays, and lists of maps for tables."""
    if isinstance(value, np.ndarray) and value.dtype.names:
        return [dict(zip(value.dtype.names, item, strict=True)) for item in value.tolist()]
    if isinstance(value, dict):
        return {name: plain(cell) for name, cell in value.items()}
    return value.tolist() if isinstance(value, np.ndarray | np.generic) else value


def read(parts):
    """A message's source, its header and its rows, by the specification."""
    source, packed, *buffers = parts
    assert packed[:12] == b"\x93\xa9streamgpu\x01"
    _, _, header = msgpack.unpackb(packed, object_hook=msgpack_numpy.decode)

    def array(place, dtype):
        return np.frombuffer(buffers[place] if type(place) is int else place, dtype)

    def item(entry):
        name = "int64" if entry["type"] == "time" else entry["type"]
        return np.dtype((np.dtype(name).newbyteorder("<"), tuple(entry.get("shape", ()))))

    rows = [{} for _ in range(header["rows"])]
    for column in header["columns"]:
        if "values" in column:
            cells = column["values"]
        elif "fields" in column:
            items = array(column["data"], [(each["name"], item(each)) for each in column["fields"]])
            lengths = array(column["length"], "<u4")
            assert lengths.max() <= column["capacity"] and lengths.sum() == len(items)
            cells = np.split(items, lengths.cumsum()[:-1])
        else:
            cells = array(column["data"], item(column))
        valid = array(column["valid"], "u1") if "valid" in column else [1] * len(rows)
        for row, cell, is_valid in zip(rows, cells, valid, strict=True):
            row[column["name"]] = plain(cell) if is_valid else None
    return source.decode(), header, rows


def kinds(header):
    """All that a header says of its columns, but for their values."""
    content = ("data", "length", "valid", "values")
    return {
        column["name"]: {key: key in content or value for key, value in column.items()}
        for column in header["columns"]
    }


def assert_written_as(name, parts, old):
    """Keys may be added to the header, as readers ignore those that they don't know."""
    (source, header, rows), (old_source, old_header, old_rows) = read(parts), read(old)
    assert rows == old_rows == ROWS[name]
    assert (source, kinds(header)) == (old_source, kinds(old_header))
    assert ("epoch" in header) == ("epoch" in old_header)
    assert all(header.get(key) == old_header.get(key) for key in ("index", "records"))


def numbers(part, layout):
    assert part[:16] == ACKNOWLEDGEMENT
    return struct.unpack(layout, part[16:])


# Today's writers


@pytest.fixture
def sent(address, peer):
    """What a publisher sends for a frame, and then for columns."""
    receiver = peer(zmq.PULL, at := address(), bind=True)
    columns = {
        "stream": ["ofen-süd", 7],
        "time": np.array([NOON, NOON + 1], "datetime64[ns]"),
        "value": np.ma.array([21.5, 0], np.float32, mask=[False, True]),
        "axes": np.array([[1, -2], [3, -4]], ">i2"),
        "note": [None, {"a": [1, None]}],
    }
    with Publisher(at, source="lab") as publisher:
        publisher.send(FRAME, stream="door", time=NOON, exposure=0.02)
        publisher.send_columns(columns)
        return {name: receiver.recv_multipart() for name in ("frame", "columns")}


@pytest.fixture
async def replies(address, peer):
    """What a daemon answers to three frames, and to more rows than it takes."""
    config = {
        "inputs": [{"socket": "rep", "bind": (at := address())}],
        "steps": [{"blobs": {"capacity": 4, "when": "wanted"}}],
        "outputs": [{"socket": "reply", "send": ["label", "blobs"]}],
    }
    frames = {
        "data": np.stack([MASK, MASK, 0 * MASK]),
        "wanted": np.array([True, False, True]),
        "label": ["zwei Flecken", None, ""],
    }
    requests, client, found = peer(zmq.PULL, address(), bind=True), peer(zmq.REQ, at), {}
    async with running(**config, limits={"rows": 3}):
        with Publisher(requests.last_endpoint.decode()) as publisher:
            for name, columns in ("reply", frames), ("error", {"value": np.arange(4)}):
                publisher.send_columns(columns, stream="door", time=NOON)
                client.send_multipart(requests.recv_multipart())
                found[name] = client.recv_multipart()
    return found


@pytest.fixture
def labelled(address, peer, keep):
    """An acknowledged publisher, its first message, and a function that answers it."""
    daemon = peer(zmq.ROUTER, at := address(), bind=True)
    publisher = keep(Publisher(at, acknowledged=True, linger=PATIENCE))
    record = {"value": 2**63 + 1, "wave": np.array([0.5, -1], np.float32)}
    publisher.send(record, stream="oven", time=NOON)
    sender, *parts = daemon.recv_multipart()
    return publisher, parts, lambda answer: daemon.send_multipart([sender, *answer])


async def confirmation_of(parts, address, peer):
    """What a daemon answers to a labelled message, and the rows that it got."""
    rows, publisher = Rows(), peer(zmq.DEALER, at := address())
    async with running(inputs=[{"socket": "rep", "bind": at}], outputs=[rows.output]):
        publisher.send_multipart(parts)
        return publisher.recv_multipart(), rows


@pytest.fixture
def shared(keep):
    """A publisher's packet for a frame, and its ring."""
    name = f"test-{uuid.uuid4().hex}"
    listener = keep(socket.socket(socket.AF_UNIX, socket.SOCK_SEQPACKET))
    listener.bind(f"\0streamgpu/{os.geteuid()}/{name}")
    listener.listen()
    with Publisher(f"shm://{name}", timeout=PATIENCE) as publisher:
        publisher.send(SHARED_FRAME, stream="door", time=NOON)
        packet, [ring], _, _ = socket.recv_fds(keep(listener.accept()[0]), 1 << 16, 1)
    return packet, keep(os.fdopen(ring, "rb"))


# What was written then is read today


@pytest.mark.parametrize("name", ["frame", "columns", "reply"])
def test_a_subscriber_reads_it(name, address, peer):
    with Subscriber(at := address(), socket="pull", bind=True) as subscriber:
        peer(zmq.PUSH, at).send_multipart(stored(name))
        rows = [subscriber.receive(PATIENCE) for _ in ROWS[name]]
    assert list(map(plain, rows)) == ROWS[name]


@pytest.mark.parametrize("name", ["frame", "columns"])
async def test_a_daemon_reads_it(name, address, peer):
    rows, sender, names = Rows(), peer(zmq.PUSH, at := address()), list(ROWS[name][0])
    output = rows.output | {"send": names}
    async with running(inputs=[{"socket": "pull", "bind": at}], outputs=[output]):
        sender.send_multipart(stored(name))
        await rows.reach(len(ROWS[name]))
    assert [{column: plain(row[column]) for column in names} for row in rows] == ROWS[name]


def test_a_publisher_reads_a_reply_and_an_error(address, peer, keep):
    daemon, pool = peer(zmq.REP, at := address(), bind=True), keep(ThreadPoolExecutor())
    publisher = keep(Publisher(at, socket="req", timeout=PATIENCE))

    def answered(name):
        request = pool.submit(publisher.send, {})
        daemon.recv_multipart()
        daemon.send_multipart(stored(name))
        return request.result()

    assert list(map(plain, answered("reply"))) == ROWS["reply"]
    with pytest.raises(Rejected, match=ERROR):
        answered("error")


async def test_a_daemon_confirms_it_with_the_same_bytes(address, peer):
    message = stored("acknowledged")
    answer, [row] = await confirmation_of(message, address, peer)
    assert answer == stored("confirmation")
    assert numbers(answer[1], "<5Q") == (numbers(message[1], "<5Qq")[0], 0, 1, 1, 0)
    assert plain(row).items() >= ROWS["acknowledged"][0].items()


def test_a_subscriber_reads_a_ring_and_gives_its_credit():
    [packet], at = stored("shared"), f"shm://test-{uuid.uuid4().hex}"
    _, (*_, (offset, _)), ticket, group = msgpack.unpackb(packet)
    with Subscriber(at, bind=True) as subscriber, RawWriter(at) as writer:
        os.pwrite(writer.ring, SHARED_FRAME.astype("<u2").tobytes(), offset)
        writer.seal()
        for number in range(group):
            writer.write(packet, None if number else writer.ring)
            assert [plain(subscriber.receive(PATIENCE))] == ROWS["shared"]
        assert type(msgpack.unpackb(writer.recv(1 << 16))) is int
        assert msgpack.unpackb(writer.recv(1 << 16)) == [ticket] * group


# What is written today could be read then


@pytest.mark.parametrize("name", ["frame", "columns"])
def test_a_publisher_writes_it_alike(name, sent):
    assert_written_as(name, sent[name], stored(name))


async def test_a_daemon_replies_alike(replies):
    assert_written_as("reply", replies["reply"], stored("reply"))
    for _, header, rows in map(read, [replies["error"], stored("error")]):
        assert ERROR in header["error"] and not rows


def test_an_acknowledged_publisher_labels_alike_and_takes_the_confirmation(labelled):
    publisher, parts, answer = labelled
    old, (empty, confirmation, cause) = stored("acknowledged"), stored("confirmation")
    assert publisher.unconfirmed == 1
    answer([empty, confirmation[:16] + parts[1][16:24] + confirmation[24:], cause])  # its own epoch
    publisher.flush(PATIENCE)
    assert_written_as("acknowledged", parts[2:], old[2:])
    for empty, label, *message in parts, old:
        epoch, *counts, time = numbers(label, "<5Qq")
        assert (empty, epoch, counts) == (b"", read(message)[1]["epoch"], [0, 0, 0, 0])
        assert time > NOON


def test_a_publisher_fills_a_ring_alike(shared):
    def in_memory(packet, content):
        version, parts, ticket, group = msgpack.unpackb(packet)
        assert (version, type(ticket), type(group)) == (1, int, int)
        assert list(map(type, parts)) == [bytes, bytes, list]
        return [*parts[:2], content(*parts[2])]

    packet, ring = shared
    assert fcntl.fcntl(ring, fcntl.F_GET_SEALS) & fcntl.F_SEAL_SHRINK
    parts = in_memory(packet, lambda offset, length: os.pread(ring.fileno(), length, offset))
    old = in_memory(*stored("shared"), lambda *_: SHARED_FRAME.astype("<u2").tobytes())
    assert_written_as("shared", parts, old)
