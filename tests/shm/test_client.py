"""A `Publisher` and a `Subscriber`, with no daemon between them."""

import asyncio
import os
import socket
import stat
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pytest

import streamgpu as sg
from streamgpu.client import AsyncPublisher, AsyncSubscriber, Publisher, Subscriber
from tests.shm.rig import LARGE, SHAPE, frame, number_of, rings


@pytest.fixture(params=["the reader binds", "the writer binds"])
def pair(request, name, keep):
    if request.param == "the reader binds":
        subscriber = keep(Subscriber(name(), socket="pull", bind=True))
        return keep(Publisher(subscriber.address, timeout=5)), subscriber
    publisher = keep(Publisher(name(), bind=True, timeout=5))
    return publisher, keep(Subscriber(publisher.address, socket="pull"))


def test_messages_of_every_kind_and_size_arrive_whole(pair):
    publisher, subscriber = pair
    random = np.random.default_rng(0)
    for size in [1, 16_000, 16_400, 70_000, 5, 3_000_000, 20_000, 0]:
        sent = random.random(size).astype(">f4")[::-1]
        publisher.send(sent, stream="door", note="x" * size)
        row = subscriber.receive(5)
        assert np.array_equal(row.pop("data"), sent)
        assert row == {"stream": "door", "note": "x" * size}
    columns = {f"column{i}": random.random(600) for i in range(70)}
    publisher.send_columns(columns)
    rows = [subscriber.receive(5) for _ in range(600)]
    assert {name: [row[name] for row in rows] for name in columns} == {
        name: values.tolist() for name, values in columns.items()
    }
    assert (subscriber.missed, subscriber.rejected) == (0, 0)


def test_rows_own_their_memory_as_the_ring_goes_round(pair):
    publisher, subscriber = pair
    rows = []
    for number in range(300):
        publisher.send(frame(number))
        rows.append(subscriber.receive(5))
    assert [number_of(row["data"]) for row in rows] == [n % 256 for n in range(300)]


def test_a_frame_is_written_where_the_reader_finds_it(pair):
    publisher, subscriber = pair
    with publisher.frame(SHAPE, "uint16", stream="door", exposure=2) as array:
        alias = array[:]
        array[:] = 1
    alias[0, 0] = 7  # against the rules, to show that nothing was copied
    row = subscriber.receive(5)
    assert (row["data"].dtype, row["data"].sum(), row["exposure"]) == ("uint16", 60_006, 2)
    with pytest.raises(ValueError, match="read-only"):
        array[0] = 0


@pytest.mark.parametrize(
    ("shape", "dtype", "note"), [((2, 3), "u1", ""), (SHAPE, ">u2", ""), (SHAPE, "u1", "x" * 99999)]
)
def test_a_frame_that_cannot_stay_in_place_is_copied(pair, shape, dtype, note):
    publisher, subscriber = pair
    for number in range(140):
        with publisher.frame(shape, dtype, note=note) as array:
            array[:] = number
        row = subscriber.receive(5)
        assert (number_of(row["data"]), row["note"]) == (number, note)


def test_a_frame_that_fails_is_not_sent_and_its_cell_returns(pair):
    publisher, subscriber = pair
    for _ in range(10):
        with pytest.raises(ZeroDivisionError), publisher.frame(LARGE):
            raise ZeroDivisionError
    publisher.send({"after": 1})
    assert subscriber.receive(5) == {"after": 1}


def test_a_frame_outlives_a_larger_ring(pair):
    publisher, subscriber = pair
    with publisher.frame(SHAPE) as array:
        array[:] = 2
        publisher.send(frame(1, (900, 900)))
    assert [number_of(subscriber.receive(5)["data"]) for _ in range(2)] == [1, 2]


def test_frame_works_on_other_transports(keep):
    subscriber = keep(Subscriber("tcp://127.0.0.1:*", socket="pull", bind=True))
    publisher = keep(Publisher(subscriber.address))
    with publisher.frame(SHAPE) as array:
        array[:] = 9
    assert number_of(subscriber.receive(5)["data"]) == 9
    with pytest.raises(TypeError, match="numbers"), publisher.frame(SHAPE, object):
        pass


@pytest.mark.parametrize("data", [frame(3, LARGE), {"value": 3}], ids=["cells", "packets"])
def test_push_waits_for_room_and_loses_nothing(name, keep, data):
    subscriber = keep(Subscriber(name(), socket="pull", bind=True))
    publisher, sent = keep(Publisher(subscriber.address, timeout=0.2)), 0
    with pytest.raises(TimeoutError, match="room to send"):
        while True:
            publisher.send(data, number=sent)
            sent += 1
    assert [subscriber.receive(5)["number"] for _ in range(sent)] == list(range(sent))
    publisher.send(data, number=sent)
    assert (subscriber.receive(5)["number"], subscriber.missed) == (sent, 0)


def test_push_waits_for_a_reader_to_appear(name, keep):
    address = name()
    sending = keep(ThreadPoolExecutor()).submit(keep(Publisher(address, timeout=5)).send, frame(4))
    subscriber = keep(Subscriber(address, socket="pull", bind=True))
    assert number_of(subscriber.receive(5)["data"]) == 4
    sending.result()


def test_push_takes_turns_between_readers(name, keep):
    publisher = keep(Publisher(name(), bind=True))
    subscribers = [keep(Subscriber(publisher.address, socket="pull")) for _ in range(2)]
    for number in range(6):
        publisher.send(frame(number))
    found = [[number_of(each.receive(5)["data"]) for _ in range(3)] for each in subscribers]
    assert sorted(found) == [[0, 2, 4], [1, 3, 5]]


@pytest.mark.parametrize(("shape", "count"), [((1024, 1024), 250), ((90, 90), 1500)])
def test_a_stalled_subscriber_loses_frames_alone(name, keep, shape, count):
    publisher = keep(Publisher(name(), socket="pub", bind=True, source="door"))
    publisher.send(frame(0))  # to nobody
    stalled, lively = (keep(Subscriber(publisher.address, topics="do*")) for _ in range(2))
    publisher.wait_for_subscriber(5)
    for number in range(count):
        with publisher.frame(shape, number=number) as array:
            array[:] = number % 256
        assert number_of(lively.receive(5)["data"]) == number % 256
    kept = []
    with pytest.raises(TimeoutError):
        while row := stalled.receive(0.05):
            assert number_of(row["data"]) == row["number"] % 256
            kept.append(row["number"])
    publisher.send(frame(0, shape), number=count)
    assert stalled.receive(5)["number"] == count
    assert (stalled.missed, lively.missed) == (count - len(kept), 0)
    assert 0 < len(kept) < count


def test_what_was_sent_outlasts_its_publisher_and_nothing_is_left(name):
    def open_files():
        return len(list(Path("/proc/self/fd").iterdir()))

    before = rings(), open_files()
    with Subscriber(name(), socket="pull", bind=True) as subscriber:
        with Publisher(subscriber.address) as publisher:
            publisher.send(frame(0))
            subscriber.receive(5)  # which leaves it a packet that it never reads
            for number in range(1, 4):
                publisher.send(frame(number))
        assert [number_of(subscriber.receive(5)["data"]) for _ in range(3)] == [1, 2, 3]
    assert (rings(), open_files()) == before


async def test_asyncio(name):
    address, count = name(), 12

    async def camera(stream):
        for number in range(count):
            async with publisher.frame(LARGE, stream=stream) as array:
                array[:] = number

    async with AsyncPublisher(address, timeout=10) as publisher:
        cameras = asyncio.gather(camera("a"), camera("b"))
        await asyncio.sleep(0.05)
        async with AsyncSubscriber(address, socket="pull", bind=True) as subscriber:
            found = {"a": [], "b": []}
            for _ in range(2 * count):
                row = await subscriber.receive(10)
                found[row["stream"]].append(number_of(row["data"]))
        await cameras
    assert found == {"a": list(range(count)), "b": list(range(count))}


async def test_tasks_that_wait_inside_their_frames_all_get_through(name):
    async def camera(number):
        for _ in range(2):
            async with publisher.frame((2048, 2048), stream=number) as array:
                await asyncio.sleep(0.01)
                array[:] = number

    async with (
        AsyncSubscriber(name(), bind=True) as subscriber,
        AsyncPublisher(subscriber.address, timeout=10) as publisher,
    ):
        cameras = asyncio.gather(*map(camera, range(40)))
        for _ in range(80):
            row = await subscriber.receive(10)
            assert number_of(row["data"]) == row["stream"]
        await cameras


def test_pub_keeps_a_burst_of_records_and_finds_a_new_reader_at_once(name, keep):
    address = name()
    publisher = keep(Publisher(address, socket="pub"))
    for _ in range(2):
        with Subscriber(address, bind=True) as subscriber:
            time.sleep(0.05)
            for number in range(250):
                publisher.send({"number": number})
            assert [subscriber.receive(5)["number"] for _ in range(250)] == list(range(250))


def test_a_path_is_private_replaces_a_stale_socket_and_is_removed(tmp_path_factory):
    path = tmp_path_factory.mktemp("shm") / "s"
    with socket.socket(socket.AF_UNIX) as stale:
        stale.bind(str(path))
    with Subscriber(f"shm://{path}", bind=True) as subscriber, Publisher(f"shm://{path}") as sender:
        assert stat.S_IMODE(path.stat().st_mode) == 0o600
        with pytest.raises(sg.ConfigError, match="another process is serving it"):
            Subscriber(subscriber.address, bind=True)
        sender.send(frame(1))
        assert number_of(subscriber.receive(5)["data"]) == 1
    assert not path.exists()
    path.write_text("notes")
    with pytest.raises(sg.ConfigError, match="a file is in the way"):
        Subscriber(f"shm://{path}", bind=True)
    assert path.read_text() == "notes"


@pytest.mark.parametrize(
    ("make", "cause"),
    [
        (lambda: Publisher("shm://a", socket="req"), "takes push, pull, pub and sub"),
        (lambda: Subscriber(["shm://a", "tcp://127.0.0.1:1"]), "can't share a socket"),
        (lambda: Publisher("shm://" + "a" * 99), "1 to 80 bytes"),
        (lambda: Publisher("shm://"), "1 to 80 bytes"),
    ],
)
def test_an_unusable_address_says_why(make, cause):
    with pytest.raises(sg.ConfigError, match=cause):
        make()


def test_a_lack_of_memory_says_how_much_was_wanted(name, keep, child):
    subscriber = keep(Subscriber(name(), bind=True))
    source = """
import resource, sys, numpy
from streamgpu.client import Publisher
resource.setrlimit(resource.RLIMIT_FSIZE, (1 << 20, 1 << 20))
publisher = Publisher(sys.argv[1])
try:
    publisher.send(numpy.zeros(32 << 20, "u1"))
except Exception as error:
    publisher.send({"error": str(error)})
"""
    child(source, subscriber.address)
    assert subscriber.receive(10)["error"].startswith("can't get 134,217,728 bytes of shared")


@pytest.mark.skipif(os.geteuid() != 0, reason="only root can be another user")
def test_another_user_is_turned_away(name, keep, child, caplog):
    subscriber = keep(Subscriber(name(), bind=True))
    source = """
import os, socket, sys
os.seteuid(65534)
link = socket.socket(socket.AF_UNIX, socket.SOCK_SEQPACKET)
link.connect("\\0streamgpu/0/" + sys.argv[1][6:])
link.send(b"\\x92\\x01\\x91\\xc4\\x02{}")
"""
    assert child(source, subscriber.address).wait(10) == 0
    with pytest.raises(TimeoutError):
        subscriber.receive(0.1)
    assert "another user" in caplog.text
