import json
import signal

import cv2
import numpy as np
import pytest
import zmq

from streamgpu.client import Publisher
from tests.cli.conftest import ANY_PORT, STREAMGPU

HOSTILE = "[red]../\x1b]0;title\x07\x9b2J\u202e"
AS_BACKGROUND_JOB = "sh", "-c", 'trap "" INT; exec "$@"', "sh", *STREAMGPU


@pytest.fixture
def publisher():
    with Publisher(ANY_PORT, socket="push", bind=True, timeout=30) as publisher:
        yield publisher


def test_large_arrays_are_summed_up_and_text_is_escaped(start, publisher):
    tap = start("tap", publisher.address, "--count", 2)
    publisher.send(np.arange(20, dtype=np.uint8).reshape(4, 5), stream=HOSTILE)
    publisher.send({"short": [1, 2], "long": [0.5] * 17, "ragged": [[1], []], "city": "Łódź"})
    out, err = tap.finish()
    assert all(line.isprintable() for line in out.split("\n"))
    frame, record = map(json.loads, out.splitlines())
    summary = {"dtype": "uint8", "shape": [4, 5], "min": 0, "mean": 9.5, "max": 19}
    assert frame == {"stream": HOSTILE, "data": summary}
    summary = {"dtype": "float64", "shape": [17], "min": 0.5, "mean": 0.5, "max": 0.5}
    assert record == {"short": [1, 2], "long": summary, "ragged": [[1], []], "city": "Łódź"}
    assert err.endswith("2 rows, 0 missed, 0 undecodable\n")


def test_a_terminal_gets_neither_markup_nor_escapes(on_terminal, publisher):
    tap, read = on_terminal("tap", publisher.address, "--count", 1)
    publisher.send({"note": HOSTILE})
    assert json.dumps(HOSTILE) in read()
    tap.finish()


def test_it_waits_for_a_publisher_and_reports_gaps(start, address):
    at = address()
    tap = start("tap", at, "--topic", "cam*", "--count", 2)
    tap.expect("waiting for somebody")
    with zmq.Context() as context, context.socket(zmq.XPUB) as sender:
        sender.bind(at)
        assert sender.recv() == b"\x01cam"
        sender.send_multipart([b"cam1", b'{"seq": 0}'])
        sender.send_multipart([b"door", b'{"seq": 1}'])
        sender.send_multipart([b"cam1", b"\xc1"])
        sender.send_multipart([b"cam1", b'{"seq": 4}'])
        out, err = tap.finish()
    assert [json.loads(line)["seq"] for line in out.splitlines()] == [0, 4]
    assert err.endswith("gap: 3 rows lost or filtered\n2 rows, 3 missed, 1 undecodable\n")


def test_save(start, tmp_path):
    folder = tmp_path / "saved"
    tap = start("tap", ANY_PORT, "--bind", "--save", folder, "--count", 2)
    image = np.random.default_rng(0).integers(0, 1 << 16, (6, 7, 3), np.uint16)
    with Publisher(tap.expect("as pull").split()[1]) as publisher:
        publisher.send(image, stream="../../door", exposure=0.5)
        publisher.send({"a/b": np.arange(30.0)})
    assert tap.finish()[0] == ""
    frame, record = map(json.loads, (folder / "rows.jsonl").read_text().splitlines())
    names = "000000-______door-data.png", "000001-row-a_b.npy"
    assert (frame["data"]["file"], record["a/b"]["file"], frame["exposure"]) == (*names, 0.5)
    assert np.array_equal(cv2.imread(str(folder / names[0]), cv2.IMREAD_UNCHANGED), image)
    assert np.array_equal(np.load(folder / names[1]), np.arange(30.0))
    assert "a recording already" in start("tap", ANY_PORT, "--bind", "--save", folder).failure()


def test_silence_is_a_failure(start, publisher):
    _, err = start("tap", publisher.address, "--timeout", 0.1).finish(1)
    assert err.splitlines()[-1].startswith(f"no row came from {publisher.address} for 0.1 s")


@pytest.mark.parametrize(
    ("number", "launcher"),
    [(signal.SIGINT, STREAMGPU), (signal.SIGINT, AS_BACKGROUND_JOB), (signal.SIGTERM, STREAMGPU)],
    ids=["ctrl-c", "background job", "sigterm"],
)
def test_a_signal_gives_the_totals(start, publisher, number, launcher):
    tap = start("tap", publisher.address, launcher=launcher)
    publisher.send({"value": 1})
    assert tap.stdout.readline() == '{"value":1}\n'
    tap.send_signal(number)
    assert tap.finish(128 + number)[1].endswith("1 row, 0 missed, 0 undecodable\n")


def test_a_closed_pipe_ends_it_quietly(start, publisher):
    tap = start("tap", publisher.address)
    tap.stdout.close()
    publisher.send({"value": 1})
    assert tap.wait(30) == 1
    assert tap.stderr.read().splitlines()[1:] == ["1 row, 0 missed, 0 undecodable"]
