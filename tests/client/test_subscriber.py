import _thread
import json
import signal
import threading

import numpy as np
import pytest
import zmq

from streamgpu import ConfigError
from streamgpu.client import Publisher, Subscriber
from streamgpu.model.batch import Batch
from streamgpu.model.message import Message
from streamgpu.wire import encode_reply

from .conftest import ANY_PORT


def test_rows_own_their_memory(peer, publisher, subscriber):
    frame = np.arange(100_000, dtype=">u2").reshape(100, -1)
    header = json.dumps({"dtype": ">u2", "shape": frame.shape}).encode()
    peer(zmq.PUSH, subscriber.address).send_multipart([b"cam", header, frame])
    row = subscriber.receive(5)
    assert row["stream"] == "cam"
    publisher.send({"nested": {"arrays": [frame.T]}})
    for array in row["data"], subscriber.receive(5)["nested"]["arrays"][0]:
        assert array.flags.owndata and array.flags.carray and array.dtype.isnative
    np.testing.assert_array_equal(row["data"], frame)
    np.testing.assert_array_equal(array, frame.T)


@pytest.mark.parametrize(
    ("topics", "expected"), [("cam1", ["cam1"]), (["c*0", "cam1"], ["cam10", "cam1"])]
)
def test_topics_are_whole_names(keep, peer, topics, expected):
    sender = peer(zmq.XPUB)
    subscriber = keep(Subscriber(sender.last_endpoint.decode(), topics=topics))
    sender.recv()
    for topic in b"door", b"cam10", b"cam11", b"cam1":
        sender.send_multipart([topic, b"{}"])
    assert [subscriber.receive(5)["stream"] for _ in expected] == expected
    with pytest.raises(TimeoutError, match=r"waited 0\.02 s for a message from tcp:"):
        subscriber.receive(0.02)


@pytest.mark.parametrize("dtype", ["int16", "<i2", np.int16, np.dtype(np.int16)])
def test_raw_samples(keep, peer, dtype):
    subscriber = keep(Subscriber(ANY_PORT, socket="pull", bind=True, dtype=dtype))
    peer(zmq.PUSH, subscriber.address).send(b"\x01\x00\xfe\xff")
    assert subscriber.receive(5)["data"].tolist() == [1, -2]


@pytest.mark.parametrize("dtype", ["text", object, 5])
def test_samples_are_numbers(dtype):
    with pytest.raises(ConfigError, match="type"):
        Subscriber(ANY_PORT, dtype=dtype)


def test_several_addresses(keep, peer):
    senders = [peer(zmq.PUSH), peer(zmq.PUSH)]
    subscriber = keep(Subscriber([s.last_endpoint.decode() for s in senders], socket="pull"))
    for number, sender in enumerate(senders):
        sender.send_json({"n": number})
    assert {next(subscriber)["n"], next(subscriber)["n"]} == {0, 1}
    subscriber.close()
    assert list(subscriber) == []


def test_a_burst_of_small_messages_survives_a_bound_pub(keep):
    publisher = keep(Publisher(ANY_PORT, socket="pub", bind=True))
    with pytest.raises(TimeoutError, match="a subscriber"):
        publisher.wait_for_subscriber(0.01)
    subscriber = keep(Subscriber(publisher.address))
    publisher.wait_for_subscriber(5)
    for number in range(5000):
        publisher.send({"n": number})
    assert [subscriber.receive(5)["n"] for _ in range(5000)] == list(range(5000))


def test_gaps_in_native_go_by_epoch_and_index(peer, subscriber):
    sender = peer(zmq.PUSH, subscriber.address)
    batch = Batch.from_records([{"seq": 0}, {"seq": 50}])
    sent = [("a", 1, 100, 0), ("b", 1, 0, 0), ("a", 1, 102, 0), ("a", 1, 107, 3), ("a", 2, 0, 3)]
    for source, epoch, index, gaps in [*sent, ("a", 2, 3, 4)]:
        sender.send_multipart(encode_reply("native", Message(batch, source, epoch, index)))
        subscriber.receive(5), subscriber.receive(0)
        assert subscriber.missed == gaps


def test_gaps_in_other_formats_go_by_seq(peer, subscriber):
    sender = peer(zmq.PUSH, subscriber.address)
    sent = [
        ("a", 5, 0),
        ("b", 0, 0),
        ("a", 8, 2),
        ("a", 0, 2),
        ("a", 1, 2),
        ({}, 9, 2),
        ("b", "x", 2),
    ]
    for stream, seq, gaps in sent:
        sender.send_json({"stream": stream, "seq": seq})
        subscriber.receive(5)
        assert subscriber.missed == gaps


def test_a_bad_request_is_answered_and_skipped(keep, peer, caplog):
    subscriber = keep(Subscriber(ANY_PORT, socket="rep", bind=True))
    sender = peer(zmq.DEALER, subscriber.address)
    for body in b"nonsense", b'{"a": 1}':
        sender.send_multipart([b"", body])
    assert (subscriber.receive(5), subscriber.rejected) == ({"a": 1}, 1)
    assert sender.recv_multipart()[1].startswith(b"ERROR: expected")
    assert sender.recv_multipart()[1] == b"OK"
    assert "nonsense" in caplog.text


def test_a_signal_that_interrupts_no_poll_still_ends_the_wait(subscriber):
    before = signal.signal(signal.SIGINT, signal.default_int_handler)  # a background job ignores it
    # This only sets Python's flag, as a signal does that comes just before the poll.
    threading.Timer(0.05, _thread.interrupt_main).start()
    with pytest.raises(KeyboardInterrupt):
        subscriber.receive()
    signal.signal(signal.SIGINT, before)
