import json
import signal
import socket
import time

import cv2
import numpy as np
import pytest
import zmq

from streamgpu.client import Publisher, Subscriber
from tests.cli.conftest import ANY_PORT


@pytest.fixture
def stack(tmp_path):
    np.save(tmp_path / "stack.npy", np.arange(24, dtype=">u2").reshape(4, 2, 3))
    return tmp_path / "stack.npy"


def test_a_video_through_the_motion_config_to_tap(start, motion, video):
    tap = start("tap", motion.output, "--count", 10)
    tap.expect("as sub")
    assert start("send", video, motion.input).finish()[1].startswith("sent 10 frames as square")
    rows = [json.loads(line) for line in tap.finish()[0].splitlines()]
    assert [(row["stream"], row["seq"]) for row in rows] == [("square", n) for n in range(10)]
    centres = [found["cx"] for row in rows for found in row["objects"]]
    assert centres == pytest.approx([16 * n + 15.5 for n in range(1, 10)], abs=1)
    assert rows[-1]["time"] - rows[0]["time"] > 0.25  # at the video's own rate
    motion.terminate()
    _, log = motion.finish()
    assert "received 10, created 0, emitted 10" in log and "WARNING" not in log


@pytest.mark.parametrize(
    ("peer", "address"), [("rep", "ipc://*"), ("sub", ANY_PORT), ("pair", ANY_PORT)]
)
def test_it_finds_the_socket_type(start, stack, peer, address):
    with Subscriber(address, socket=peer, bind=True) as subscriber:
        sender = start("send", stack, subscriber.address, "--stack", "--loop", "--count", 6)
        rows = [subscriber.receive(30) for _ in range(6)]
    sender.finish()
    assert [row["data"][0, 0] for row in rows] == [0, 6, 12, 18, 0, 6]
    assert (rows[0]["stream"], rows[0]["data"].shape) == ("stack", (2, 3))


def test_images_go_in_natural_order_from_a_bound_socket(start, tmp_path, stack):
    for number in 1, 2, 10:
        cv2.imwrite(str(tmp_path / f"frame{number}.png"), np.full((4, 5), 1000 * number, np.uint16))
    (tmp_path / "notes.txt").write_text("no image")
    sender = start("send", tmp_path, ANY_PORT, "--bind", "--stream", "lab")
    with Subscriber(sender.expect("waiting for a sub").split()[-1], topics="lab") as subscriber:
        frames = [subscriber.receive(30)["data"] for _ in range(4)]
    sender.finish()
    assert [frame.max() for frame in frames] == [1000, 2000, 10000, 23]
    assert frames[-1].shape == (4, 2, 3)


def test_files_of_records(start, tmp_path):
    lines = "".join(f"{n:03};{n},5\r\n" for n in range(1500))
    (tmp_path / "ovens.csv").write_bytes(f"id ; value\r\n{lines}".encode("utf-16"))
    (tmp_path / "more.jsonl").write_text('{"value": 1}\n{"note": "a"}\n')
    with Subscriber(ANY_PORT, socket="pull", bind=True) as subscriber:
        files = tmp_path / "ovens.csv", tmp_path / "more.jsonl"
        sender = start("send", *files, subscriber.address, "--loop", "--count", 1505)
        rows = [subscriber.receive(30) for _ in range(1505)]
    assert sender.finish()[1].startswith("sent 1,505 records as ovens")
    table = [{"id": f"{n:03}", "value": n + 0.5} for n in range(1500)]
    sent = [*table, {"value": 1}, {"note": "a"}, *table[:3]]
    assert rows == [record | {"stream": "ovens"} for record in sent]


def test_a_bad_line_ends_it_after_the_lines_before(start, tmp_path):
    (path := tmp_path / "a.jsonl").write_text('{"a": 1}\n{"a": 2}\n{"a": }\n')
    with Subscriber(ANY_PORT, socket="pull", bind=True) as subscriber:
        assert f"{path}:3: invalid JSON" in start("send", path, subscriber.address).failure()
        assert [subscriber.receive(30)["a"] for _ in range(2)] == [1, 2]


def test_nothing_is_lost_at_exit_to_a_slow_peer(start, tmp_path):
    np.save(path := tmp_path / "many.npy", np.arange(200.0).repeat(4096).reshape(200, -1))
    with Subscriber(ANY_PORT, socket="pull", bind=True) as subscriber:
        sender = start("send", path, subscriber.address, "--stack")
        for number in range(200):
            assert subscriber.receive(10)["data"][-1] == number
            time.sleep(0.002)
    sender.finish()


def test_frames_that_never_left_are_a_failure(start, tmp_path):
    np.save(path := tmp_path / "large.npy", np.zeros(1 << 20, np.uint8))
    with Subscriber(ANY_PORT, socket="pull", bind=True) as unread:
        sender = start("send", path, unread.address, "--loop", "--count", 60, "--timeout", "300ms")
        assert "the last frames hadn't left" in sender.failure()


def test_replies_are_printed_and_a_rejection_ends_it(start, stack):
    with zmq.Context() as context, context.socket(zmq.REP) as peer:
        peer.bind(ANY_PORT)
        sender = start("send", stack, peer.last_endpoint.decode(), "--stack")
        for reply in b'[{"stream": "a", "sum": 15}]', b"ERROR: too \x1b[2Jsmall":
            peer.recv_multipart()
            peer.send(reply)
        out, err = sender.finish(1)
    assert json.loads(out) == {"stream": "a", "sum": 15}
    assert err.endswith("rejected frame 1: 'too \\x1b[2Jsmall'\n")


def test_ctrl_c_does_not_wait_for_a_stalled_peer(start, tmp_path):
    np.save(path := tmp_path / "large.npy", np.zeros(1 << 20, np.uint8))
    with Subscriber(ANY_PORT, socket="pull", bind=True) as subscriber:
        sender = start("send", path, subscriber.address, "--loop", "--timeout", 600)
        subscriber.receive(30)
        time.sleep(0.3)  # for the queues to fill
        sender.send_signal(signal.SIGINT)
        sender.wait(20)
        sender.finish(130)


def test_the_wrong_peer(start, stack, address):
    with (
        Subscriber(ANY_PORT, socket="rep", bind=True) as replier,
        Publisher(ANY_PORT, socket="pub", bind=True) as publisher,
        socket.create_server(("127.0.0.1", 0)) as other,
    ):
        senders = {
            "nobody is listening": start("send", stack, address(), "--timeout", 0.1),
            "use --socket req": start("send", stack, replier.address, "--socket", "push"),
            "is a pub socket": start("send", stack, publisher.address),
            "must be like tcp://": start("send", stack, "5555"),
            "check the port": start("send", stack, "tcp://{}:{}".format(*other.getsockname())),
        }
        with other.accept()[0] as link:
            link.sendall(b"HTTP/1.1 400 Bad Request\r\n\r\n")
        for message, sender in senders.items():
            assert message in sender.failure()


@pytest.mark.parametrize(
    ("name", "message"),
    [("a.mp4", "is not a video"), ("a.npy", "must hold an array"), ("b.png", "no such file")],
)
def test_a_bad_source(start, tmp_path, address, name, message):
    (tmp_path / "a.mp4").write_text("no video")
    np.save(tmp_path / "a.npy", np.array([{}]))
    assert message in start("send", tmp_path / name, address()).failure()
