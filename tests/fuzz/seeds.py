"""Valid inputs for each target, for a fuzzer to start from."""

import io
import json
import tempfile
from base64 import b64encode, encodebytes
from datetime import date, timedelta
from decimal import Decimal
from pathlib import Path

import msgpack
import msgpack_numpy
import numpy as np
import pyarrow as pa
from PIL import Image

from streamgpu.engine.saving.checkpoint import CheckpointFile
from streamgpu.model.batch import Batch, Column
from streamgpu.model.message import Message
from streamgpu.wire import encode_reply
from streamgpu.wire.acknowledged import Answer, Label
from streamgpu.wire.files.recording import RecordingWriter
from streamgpu.wire.formats import WRITERS
from tests.wire.detector import V1, V2, array, counts
from tests.wire.gnuradio import captured
from tests.wire.samples import NOON, PICTURE, boxes, header, image_file, result

BETWEEN = b"<|>"
"""Stands between the parts of an input."""

_RECORD = {"stream": "a", "time": 1.5, "n": [1, {"b": None}], "é": True}
_COLUMNS = {"stream": ["a", "b"], "time": [1, 2], "unit": "K"}
_FIELDS = np.dtype([("a", "<u2"), ("b", "f4", (2,)), ("t", "M8[ms]"), ("s", "S2"), ("u", "U1")])


def _each(*messages):
    return [BETWEEN.join(parts) for parts in messages]


def _json(value):
    return json.dumps(value).encode()


def frames():
    items = np.zeros(2, _FIELDS).tobytes()
    aligned = np.dtype([("a", "u1"), ("b", [("c", ">f8")])], align=True)
    return _each(
        [b"cam", header(dtype="<u2", shape=[2, 2], seq=1), bytes(8)],
        [header(msg="pi", dtype="uint8", shape=[1, 2, 3], data=1), bytes(6)],
        [header(dtype="complex64", shape=[3, 0]), b""],
        [header(dtype=str(_FIELDS), shape=[2], site="x"), items],
        [header(dtype=_FIELDS.descr, shape=2), items],
        [header(dtype=str(aligned), shape=[1]), bytes(16)],
    )


def images():
    small = PICTURE[:8, :8]
    animated = {"save_all": True, "append_images": [Image.fromarray(small[2:4, :2])]}
    return _each(
        [header(msg="pi"), image_file(small, "JPEG")],
        [b"cam", image_file(small[..., 0], "JPEG", progressive=True)],
        [image_file(small[:2, :2], "PNG", **animated)],
        [image_file(small[:2], "PNG", transparency=(1, 2, 3))],
        [b"cam", image_file(small[:2, :, 0].astype("u2"), "PNG")],
    )


def dectris():
    frame = counts(shape=(5, 7))
    header, config = V1.start(1, count_time=0.5)
    mask = {"a": array(frame.astype("u4"), "lz4", 64)}
    return _each(
        [header.replace(b"basic", b"all"), config, *V1.table("dpixelmask", frame), b"note"],
        *(V1.image(1, 0, frame, kind) for kind in (None, "bare lz4", "bslz4")),
        V1.end(1),
        V2.start(1, pixel_mask=mask, goniometer={"omega": {"start": 1.5}}, channels=["a"]),
        V2.image(1, 0, {"a": array(frame, block=32), "b": array(frame)}, user_data={"k": [b"x"]}),
        V2.image(1, 1, mask),
        V2.image(1, 2, frame, None),
        V2.end(1),
    )


def joined_series():
    def image(number, kind="bslz4", **fields):
        return V2.image(1, number, counts(number, (4, 7), mean=9), kind, **fields)[0]

    return _each(
        [image(number) for number in (23, 24, 256, 1 << 33)],
        [image(number, "lz4", stop_time=[number, 7], user_data=[1]) for number in range(3)],
        [image(number, user_data=f"himage_id{chr(number)}") for number in range(2)],
        [image(1), image(2), *V2.end(1), image(3)],
    )


def records():
    return _each(
        [_json(_RECORD)],
        [b"oven", _json(_COLUMNS)],
        [b'oven [{"a": NaN, "b": 1e400}, {"c": "\\ud800"}]'],
        [b'\xef\xbb\xbf{"a": 1}\n{"a": 18446744073709551616}\n'],
        [b"oven " + msgpack.packb([_RECORD, {1: msgpack.Timestamp(1, 5)}])],
        [msgpack.packb({**_COLUMNS, b"k": msgpack.ExtType(5, b"x")})],
        [b"oven", msgpack_numpy.packb({"time": np.arange(2), "a": np.eye(2), "b": np.int8(1)})],
        [msgpack_numpy.packb({"a": np.zeros(1, "u1,2f4"), "b": np.array(["x"])})],
        [msgpack_numpy.packb(np.zeros(2, "u1,2f4,S2,U1"))],
        [msgpack_numpy.packb(np.eye(2, dtype="u1"), use_bin_type=False)],
    )


def native():
    nulls = Column(np.eye(2, dtype="f2"), np.array([True, False]))
    return _each(
        encode_reply("native", result(boxes=boxes(), nulls=nulls)),
        encode_reply("native", result(data=Column(np.zeros((2, 512), "u1")))),
        encode_reply("native", result(any=Column.host([np.arange(2), {"a": [1]}]))),
        encode_reply("native", None, "it failed"),
    )


def arrow():
    def written(array, new=pa.ipc.new_stream, **options):
        table, sink = pa.table({"a": array}), io.BytesIO()
        with new(sink, table.schema, options=pa.ipc.IpcWriteOptions(**options)) as writer:
            writer.write_table(table)
        return sink.getvalue()

    arrays = [
        pa.array([1.5, None]),
        pa.array(["x", None, "x"]).dictionary_encode(),
        pa.array([NOON, None], pa.timestamp("ns", "UTC")),
        pa.array([date(2024, 1, 1)]),
        pa.array([timedelta(1)]),
        pa.array([Decimal("1.5")]),
        pa.array([[1, 2], None], pa.list_(pa.int8(), 2)),
        pa.array([{"b": [date(2024, 1, 1)], "c": "x", "d": timedelta(1)}]),
        pa.array([[("k", 1)]], pa.map_(pa.string(), pa.int8())),
        pa.array([[None, None]]),
        pa.array([["a text of some length"]], pa.list_view(pa.string_view())),
        pa.RunEndEncodedArray.from_arrays([3], ["x"]),
        pa.FixedShapeTensorArray.from_numpy_ndarray(np.zeros((1, 2, 3), "u1")),
    ]
    packed = written(pa.array([0] * 64), compression="zstd")
    return [*map(written, arrays), packed, written(arrays[0], pa.ipc.new_file)]


def raw():
    return _each([bytes(16)], [b"radio", bytes(range(32))], [b""])


def base64():
    file = image_file(PICTURE[:8, :8, 0], "JPEG", optimize=True)
    url = b"cam data:image/jpeg;base64," + b64encode(file)
    return _each([b64encode(file)], [b"cam", encodebytes(file)], [url])


def netgear():
    def frame(compression, dtype, shape, message, **port):
        keys = {"compression": compression, "message": message, "dtype": dtype, "shape": shape}
        return header(**port, terminate_flag=False, **keys)

    file = image_file(PICTURE[:8, :8, 0], "JPEG", optimize=True)
    return _each(
        [frame({"colorspace": "GRAY"}, "", "", "hello"), file],
        [frame(False, "uint16", [1, 2], {"shape": [1], "data": 2}, port="5566"), bytes(4)],
        [header(terminate_flag=True, port=5566)],
    )


def gnuradio():
    return _each(*captured("push"), *captured("pub"), *captured("vectors"))


def pmt():
    return _each(*captured("messages"))


def joined_frames():
    def headers(**columns):
        for index in range(3):
            batch = Batch(1, {"data": Column(np.zeros((1, 32, 32), "u1")), **columns})
            yield encode_reply("native", Message(batch, epoch=1, index=index))[1]

    return _each(headers(), headers(seq=Column(np.arange(1)), note=Column.host([{"a": [1]}])))


def joined_records():
    """The first byte chooses one part or two for each message."""
    values = [{"a": 1, "b": "x"}, {"a": 2.5, "b": None}, {"a": [1], "b": "y"}, _RECORD]
    seeds = []
    for dump in _json, msgpack.packb:
        bodies = list(map(dump, values))
        seeds += [b"\0" + BETWEEN.join(bodies[:3]), b"\0" + BETWEEN.join(bodies)]
        seeds += [b"\0" + BETWEEN.join(b"t " + body for body in bodies)]
        seeds += [b"\1" + BETWEEN.join(b"t" + BETWEEN + body for body in bodies)]
    return seeds


def replies():
    message = result(data=Column(np.zeros((2, 2, 2), "u1")))
    outcomes = (message, None), (None, None), (None, "it failed")
    return _each(*(encode_reply(name, *each) for name in WRITERS for each in outcomes))


def acknowledged():
    return _each([Label(1, 2, 3, 4, 5, NOON).pack(), b"{}"], Answer(1, 2, 3, 4, 2, "why").pack())


def csv_file():
    return [
        b'stream,time,value,ok\na,2024-01-01T12:00:00Z,1.5,true\n"b,c",2024-01-02,-inf,N/A\n',
        b"sep=;\nReport\n\nStream;Date;v\n;;kW\n01;13.01.2024 1:00 pm;1.234,5\nTotal;;2\n",
        b"# a\tb\tdate\n1 000\t3-Jan-24 10:00:00+01:00\t45000\n\xe9\t1/13/2024\t45001\n",
        "a|b\n\u22121|\uff11\n2e3|10²\n".encode("utf-16"),
    ]


def json_file():
    lines = _json(_RECORD) + b"\n// note\n" + _json(_COLUMNS)
    return [lines, json.dumps([_RECORD, {}], indent=1).encode(), lines.decode().encode("utf-16")]


def recording():
    with tempfile.TemporaryDirectory() as folder:
        writer = RecordingWriter((path := Path(folder, "seed.mcap")).open("wb"))
        writer.add(NOON, "cam", [b"cam", b"{}"], {"reason": "limit"})
        writer.add(NOON + 1, "oven", [b""])
        writer.close()
        return [path.read_bytes()]


def shm_packets():
    frames = [[1, [b"cam", b"header", [start, 16]], start, 2] for start in (0, 16, 32)]
    return _each(map(msgpack.packb, [None, [1, [b"a", b""]], *frames, [1, [[0, 9]], 7, 0]]))


def parcel():
    return [np.array(sizes, "<u2").tobytes() for sizes in ([3, 90], [3, 40_000, 0, 20_000])]


def keys():
    key = b"rq:rM>}U?@Lns47E1%kR.o@n%FcmmsL/@{H8]yf7"  # the public one in zmq_curve(7)
    both = b'metadata\ncurve\n    public-key = "%s"\n    secret-key = "%s"\n' % (key, key)
    return [both, key, b"peers/a.key"]


def checkpoint():
    """A whole file; and a manifest and an array, which the target gives their checksums."""
    with tempfile.TemporaryDirectory() as folder:
        file = CheckpointFile(Path(folder, "state"))
        file.write({"name": "p"}, [({"step": 1}, {"a": np.arange(3)})])
        file.commit()
        file.close()
        whole = file.path.read_bytes()
    manifest = {"format": "streamgpu checkpoint", "version": 1, "parts": [{"arrays": ["a"]}]}
    np.save(array := io.BytesIO(), np.zeros((2, 1), _FIELDS))
    return [whole, _json(manifest) + BETWEEN + array.getvalue()]


def fields():
    """The first byte chooses a unit and a type. Then comes a list of cells, or an array."""
    columns = [
        [1, 2**63, -1, None],
        [1700000000.1, float("nan"), 1e17],
        ["2024-01-01T12:00:00.123456789+01:00", "1700000000.5", " 7 ", ""],
        ["2024-01-01 12:00:00Z", "2024-01-02T00:00:00.5Z"],
        [msgpack.Timestamp(1, 5)],
        [[1, 2], [3.5, 4]],
        [b"a", "b", True, {"a": 1}],
        [np.arange(2)],
        np.array([1, NOON]),
        np.array([0.5, 1e9], "f4"),
        np.eye(2, dtype="u8"),
    ]
    return [bytes([7 * i]) + msgpack_numpy.packb(column) for i, column in enumerate(columns)]


def expressions():
    texts = [
        "255 - data",
        "y = clip(data * 2 + n, 0, 255) // 3 % 7",
        "uint16(data << 4) ^ ~data & 3 | n >> 1",
        "0 < x < 9 and not n in (1, 2) or stream != 'test'",
        "where(isnan(x), np.pi, abs(-x) ** 2) if n else round(x / 3)",
        "angle(z * exp(0.5j)) + real(conj(z)) + arctan2(x, 1e3)",
        "latest(x) - previous(n + 1) + len(data)",
        "int64(float64(max(big, time)) * inf) + min(seq, True)",
        "image[y - 1, x, ::-1] * image[..., [0, -1, 1]].T.reshape(2, -1, 3) + data[image // 9]",
        "image[image > n].mean() + argmax(image, axis=2).sum((0, 1), keepdims=True)",
        "boxes[data[boxes.cx] > 0][-1].area + len(boxes[n:]) + boxes['cx'].size",
        "bincount(image[0] @ [1, 2, 3], weights=image[1, :, 0], minlength=image.shape[1])",
    ]
    return [text.encode() for text in texts]
