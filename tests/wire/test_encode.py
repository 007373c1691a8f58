import json
import math

import imagezmq
import msgpack
import numpy as np
import pytest
import zmq

from streamgpu.model.batch import Column
from streamgpu.model.errors import Rejected
from streamgpu.wire import Decoder, encode, encode_reply
from streamgpu.wire.formats import WRITERS
from streamgpu.wire.replies import decode_reply

from .samples import NOON, PICTURE, boxes, image_file, result

BARE = ("jpeg", "base64", "raw", "gnuradio", "pmt")
WITH_COLUMNS = [format for format in WRITERS if format not in BARE]
PICTURES = np.stack([PICTURE, PICTURE[::-1]])


def strict_json(text):
    return json.loads(bytes(text), parse_constant=pytest.fail)


@pytest.mark.parametrize(
    ("format", "load", "time", "nan"),
    [("json", strict_json, 1700000000.25, None), ("msgpack", msgpack.unpackb, NOON, math.nan)],
)
def test_a_flat_map_for_each_row(link, format, load, time, nan):
    message = result(
        mean=Column(np.array([np.nan, 3], "f4"), valid=np.array([True, False])),
        wave=Column(np.arange(4, dtype=">u2").reshape(2, 2)[:, ::-1]),
        peak=Column(np.array([1 + 2j, 0])),
        boxes=boxes(),
    )
    for rows, parts in encode(format, message, topic=True):
        assert rows == 1
        link.sender.send_multipart(parts)
    first, second = link.receiver.recv_multipart(), link.receiver.recv_multipart()
    assert (first[0], second[0]) == (b"door", b"7")
    expected = {"stream": "door", "seq": 0, "time": time, "mean": nan, "wave": [1, 0]}
    expected |= {"peak": [1.0, 2.0], "boxes": [{"x": 1, "cx": 1.5}, {"x": 2, "cx": nan}]}
    assert repr(load(first[1])) == repr(expected)
    assert [load(second[1])[key] for key in ("stream", "mean", "boxes")] == [7, None, []]
    assert [parts for _, parts in encode(format, message, topic=False)] == [first[1:], second[1:]]


@pytest.mark.parametrize(
    ("value", "in_json", "in_msgpack"),
    [
        (b"\xff", "/w==", b"\xff"),
        ({1: math.inf, b"k": 2}, {"1": None, "k": 2}, {1: math.inf, b"k": 2}),
        (10**30, 10**30, str(10**30)),
        (msgpack.Timestamp(1, 500_000_000), 1.5, msgpack.Timestamp(1, 500_000_000)),
        (msgpack.ExtType(5, b"a"), {"code": 5, "data": "YQ=="}, msgpack.ExtType(5, b"a")),
        ({"\ud800": "\udfff"}, {"\\ud800": "\\udfff"}, {"\\ud800": "\\udfff"}),
        (np.array(1j), [0, 1], [0, 1]),
        (np.array([[1j]], "c8"), [[[0, 1]]], [[[0, 1]]]),
        (np.float32(0.5), 0.5, 0.5),
        (np.array([np.inf], "f2"), [None], [math.inf]),
        (np.array([1], ">u2"), [1], [1]),
    ],
    ids=ascii,
)
def test_host_values(value, in_json, in_msgpack):
    message = result(1, extra=Column.host([value]))
    assert strict_json(*encode_reply("json", message))[0]["extra"] == in_json
    [body] = encode_reply("msgpack", message)
    assert msgpack.unpackb(body, strict_map_key=False)[0]["extra"] == in_msgpack


@pytest.mark.parametrize("format", WITH_COLUMNS)
def test_nesting_deeper_than_the_encoders_go(format):
    value = []
    for _ in range(1100):
        value = [value]
    message = result(1, data=Column(PICTURES[:1]), extra=Column.host([value]))
    assert len(list(encode(format, message, topic=False))) == 1


@pytest.mark.parametrize(
    "frames", [PICTURES, PICTURES.transpose(0, 2, 1, 3), PICTURES[:, ::-1], PICTURES[..., 0]]
)
def test_the_recipes_receiver_reads_any_view(link, frames):
    message = result(data=Column(frames), shape=Column.host(["round", "square"]))
    for frame, (_, parts) in zip(frames, encode("numpy", message, topic=False), strict=True):
        link.sender.send_multipart(parts)
        header = link.receiver.recv_json()
        array = np.frombuffer(link.receiver.recv(), header["dtype"]).reshape(header["shape"])
        np.testing.assert_array_equal(array, frame, strict=True)
    assert (header["stream"], header["time"], header["shape_"]) == (7, 1700000000.25, "square")


@pytest.mark.parametrize("format", ["native", "numpy", "imagezmq"])
def test_payloads_are_not_copied(format):
    _, parts = next(encode(format, result(data=Column(PICTURES)), topic=True))
    assert np.shares_memory(np.frombuffer(parts[-1], np.uint8), PICTURES)
    assert len(parts[-1]) == parts[-1].nbytes


def test_a_real_imagezmq_hub(context):
    sender = context.socket(zmq.XPUB)
    sender.rcvtimeo = 5000
    sender.bind("tcp://127.0.0.1:*")
    message = result(data=Column(PICTURES), msg=Column.host(["a", "b"]))
    with imagezmq.ImageHub(sender.last_endpoint.decode(), REQ_REP=False) as hub:
        sender.recv()
        for _, parts in encode("imagezmq", message, topic=True):
            sender.send_multipart(parts)
        for stream, picture in zip(["door", 7], PICTURES, strict=True):
            name, image = hub.recv_image()
            assert name == stream
            np.testing.assert_array_equal(image, picture)


@pytest.mark.parametrize("format", ["numpy", "imagezmq"])
def test_a_row_without_exactly_one_array_fails_alone(format):
    rows = encode(format, result(data=Column(PICTURES, np.array([False, True]))), topic=False)
    with pytest.raises(Rejected, match=r"null in this row.*`send`") as caught:
        next(rows)
    assert caught.value.reason == "format"
    assert [strict_json(parts[0])["seq"] for _, parts in rows] == [1]
    for message in result(), result(a=Column(PICTURES), b=Column(PICTURES)):
        with pytest.raises(Rejected, match="name exactly one in `send`"):
            next(encode(format, message, topic=False))
        assert encode_reply(format, message)[0].startswith(b"ERROR: this format carries one")


@pytest.mark.parametrize("format", WITH_COLUMNS)
def test_replies(format):
    def answered(message, error=None):
        reply = decode_reply(encode_reply(format, message, error), Decoder())
        return [row["seq"] for each in reply or [] for row in each.batch.to_rows()]

    for rows in 0, 1, 2:
        assert answered(result(rows, data=Column(PICTURES[:rows]))) == list(range(rows))
    assert answered(None) == []
    with pytest.raises(Rejected, match=r"^too dark \\ud800$"):
        answered(None, "too dark \ud800")


@pytest.mark.parametrize("rows", [1, 2, 3])
@pytest.mark.parametrize("format", ["jpeg", "base64", "pmt"])
def test_a_reply_of_a_part_for_each_row(format, rows):
    greys = [np.full((8, 8), 64 * row, np.uint8) for row in range(rows)]
    files = Column.host([image_file(grey, "JPEG", quality=100) for grey in greys])
    message = result(rows, data=Column(np.stack(greys)) if format == "pmt" else files)
    reply = decode_reply(encode_reply(format, message), Decoder())
    found = [row["data"].ravel().tolist() for each in reply for row in each.batch.to_rows()]
    assert found == [grey.ravel().tolist() for grey in greys]


def test_jpeg_sends_each_row_s_file_and_refuses_a_row_without_one():
    file = b"\xff\xd8\xff and so on"
    message = result(3, jpeg=Column.host([file, None, file]))
    sent = encode("jpeg", message, topic=True)
    assert next(sent) == (1, [message.batch.to_rows()[0]["stream"].encode(), file])
    with pytest.raises(Rejected, match="no image"):
        next(sent)
    assert next(sent)[1][1] == file
    assert encode_reply("jpeg", result(2, jpeg=Column.host([file] * 2))) == [file, file]
    assert encode_reply("jpeg", None) == [b"OK"]


def test_replies_as_other_clients_see_them():
    assert encode_reply("json", None) == [b"[]"]
    assert encode_reply("json", None, "no") == [b'{"error":"no"}']
    assert encode_reply("numpy", None) == [b"OK"]
    assert msgpack.unpackb(encode_reply("native", None, "no")[1])[2]["error"] == "no"
