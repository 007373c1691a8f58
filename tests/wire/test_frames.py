import pickle
import pkgutil
import struct
from concurrent.futures import ThreadPoolExecutor
from importlib import import_module

import cv2
import imagezmq
import numpy as np
import pytest
import zmq

from streamgpu.model.errors import ConfigError
from streamgpu.wire import Decoder, formats

from .samples import PICTURE, header, image_file, only_row, rejection

JPEG, PNG = image_file(PICTURE, "JPEG"), image_file(PICTURE, "PNG")


def send_array(socket, array, **extra):
    socket.send_json({"dtype": str(array.dtype), "shape": array.shape, **extra}, zmq.SNDMORE)
    socket.send(array)


@pytest.mark.parametrize("dtype", ["?", "u1", ">u2", "i8", "f2", ">f4", "c8"])
@pytest.mark.parametrize("shape", [(), (0, 3), (5,), (3, 5, 3)])
def test_the_recipe_gives_a_view_of_the_payload(link, dtype, shape):
    array = np.arange(np.prod(shape, dtype=int)).astype(dtype).reshape(shape)
    send_array(link.sender, array)
    parts = link.parts()
    message = Decoder().decode(parts)
    values = message.batch.columns["data"].values
    np.testing.assert_array_equal(values, array[None], strict=True)
    assert array.size == 0 or np.shares_memory(values, np.frombuffer(parts[1], np.uint8))
    assert (message.source, message.records, bool(message.image)) == (None, False, False)


def test_a_topic_is_the_source_and_other_keys_pass_through(link):
    link.sender.send(b"cam\xff", zmq.SNDMORE)
    send_array(link.sender, PICTURE, seq=4, time="noon", roi={"x": [1]}, data=1, msg="hello")
    message = Decoder().decode(link.parts())
    [row] = message.batch.to_rows()
    assert message.source == "cam\\xff"
    assert row.pop("data").shape == PICTURE.shape
    assert row == {"seq": 4, "time": "noon", "roi": {"x": [1]}, "data_": 1, "msg": "hello"}


def test_a_fortran_sender_needs_the_order_setting(link):
    send_array(link.sender, np.asfortranarray(PICTURE))
    [row] = Decoder(order="F").decode(link.parts()).batch.to_rows()
    np.testing.assert_array_equal(row["data"], PICTURE)


@pytest.mark.parametrize(
    ("msg", "source"), [("pi", "pi"), (3, "3"), ({"a": 1}, None), (True, None)]
)
@pytest.mark.parametrize("compressed", [False, True])
def test_a_real_imagezmq_sender(context, msg, source, compressed):
    hub = context.socket(zmq.REP)
    hub.rcvtimeo = 5000
    hub.bind("tcp://127.0.0.1:*")
    with imagezmq.ImageSender(hub.last_endpoint.decode()) as sender, ThreadPoolExecutor() as pool:
        send, image = (sender.send_jpg, JPEG) if compressed else (sender.send_image, PICTURE)
        pool.submit(send, msg, image)
        parts = hub.recv_multipart()
        hub.send(b"OK")
    message = Decoder().decode(parts)
    [row] = message.batch.to_rows()
    expected = cv2.imdecode(np.frombuffer(JPEG, "u1"), cv2.IMREAD_COLOR) if compressed else PICTURE
    np.testing.assert_array_equal(row.pop("data"), expected)
    assert (message.source, bool(message.image)) == (source, compressed)
    assert row == ({} if source else {"msg": msg})


@pytest.mark.parametrize(
    ("pixels", "channels"),
    [
        (PICTURE, np.s_[..., ::-1]),
        (PICTURE[..., 0], np.s_[...]),
        (PICTURE[..., 0] * np.uint16(257), np.s_[...]),
        (PICTURE[..., [0, 1, 2, 0]], np.s_[..., [2, 1, 0, 3]]),
        (PICTURE[..., :2], np.s_[..., [0, 0, 0, 1]]),
    ],
)
def test_png_keeps_its_depth_and_channels(link, pixels, channels):
    link.sender.send_multipart([b"cam", image_file(pixels, "PNG")])
    message = Decoder().decode(link.parts())
    assert (message.source, bool(message.image)) == ("cam", True)
    np.testing.assert_array_equal(message.batch.to_rows()[0]["data"], pixels[channels], strict=True)


def with_thumbnail(file):
    thumbnail = image_file(PICTURE[:2, :2], "JPEG")
    return file[:2] + b"\xff\xe1" + struct.pack(">H", len(thumbnail) + 2) + thumbnail + file[2:]


@pytest.mark.parametrize(
    "file",
    [JPEG, JPEG + bytes(99), with_thumbnail(JPEG), image_file(PICTURE, "JPEG", progressive=True)],
    ids=["plain", "padded", "thumbnail", "progressive"],
)
def test_jpeg_equals_opencv(link, file):
    link.sender.send(file)
    expected = cv2.imdecode(np.frombuffer(file, "u1"), cv2.IMREAD_COLOR)
    np.testing.assert_array_equal(only_row(link.parts())["data"], expected)


@pytest.mark.parametrize("file", [JPEG, with_thumbnail(JPEG), PNG], ids=["jpeg", "thumb", "png"])
def test_images_are_checked_before_they_are_decoded(file, monkeypatch):
    monkeypatch.delattr(cv2, "imdecode")
    assert "32x24 has too many pixels; raise limits.pixels" in rejection([file], pixels=767)
    for size in range(8, len(file)):
        assert "truncated" in rejection([file[:size]])


def test_a_damaged_image_is_rejected():
    assert rejection([PNG[:60] + bytes(40) + PNG[100:]]).startswith("undecodable: the PNG image")


@pytest.mark.parametrize(
    "pixels",
    [JPEG, PNG, pickle.dumps(1), b'{"a": 1}', b"\x81\xa1a\x01", b"\x93\xa9streamgpu\x01\x80"],
    ids=["jpeg", "png", "pickle", "json", "msgpack", "native"],
)
def test_raw_pixels_may_look_like_anything(pixels):
    assert (
        only_row([header(dtype="uint8", shape=[len(pixels)]), pixels])["data"].tobytes() == pixels
    )


@pytest.mark.parametrize(
    ("dtype", "shape", "expected"),
    [
        ("uint8", [2, 3], "mismatch: the header describes uint8[2, 3], which is 6 bytes, but"),
        ("uint8", [2**40, 2**40], "mismatch"),
        ("uint8", [0, 2**63], "mismatch"),
        ("uint8", [-2, -4], "undecodable: the shape [-2, -4]"),
        ("uint8", [8.0], "undecodable: the shape"),
        ("uint8", [True, 8], "undecodable: the shape"),
        ("uint8", "8", "undecodable: the shape"),
        ("uint8", [1] * 70 + [8], "undecodable: the shape"),
        *[(dtype, [1], "dtype") for dtype in ("object", "O", "<U2", "S8", "i4,i4", "x", None, [])],
    ],
)
def test_bad_headers(dtype, shape, expected):
    assert rejection([header(dtype=dtype, shape=shape), bytes(8)]).startswith(expected)


def test_errors_say_what_to_do():
    frame = [header(dtype="uint8", shape=[4, 4]), bytes(16)]
    assert "limits.pixels" in rejection(frame, pixels=15)
    assert "limits.message_size" in rejection(frame, message_size=20)
    assert "limits.parts" in rejection(frame, parts=1)
    assert "looks like numpy, not json" in rejection(frame, "json")
    assert "needs both dtype and shape" in rejection([header(shape=[4]), bytes(4)])
    assert "header can't be read: invalid JSON" in rejection([frame[0][:-1], frame[1]])
    assert "expected [PNG file]" in rejection([b"hello"], "png")
    assert "no parts" in rejection([])
    with pytest.raises(ConfigError, match="did you mean 'jpeg'"):
        Decoder("jpg")


def test_every_format_is_listed_for_what_it_can_do():
    names = [module.name for module in pkgutil.iter_modules(formats.__path__)]
    files = {name: import_module(f"{formats.__name__}.{name}") for name in names}
    lists = {"decode": formats.READERS, "encode": formats.WRITERS, "encode_reply": formats.REPLIERS}
    for function, listed in lists.items():
        assert listed == {name: file for name, file in files.items() if hasattr(file, function)}
