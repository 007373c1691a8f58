"""What must hold for any input at all. The examples are the same on every run."""

import json

import msgpack
import msgpack_numpy
import numpy as np
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from streamgpu.model.batch import Batch, Column
from streamgpu.model.errors import Rejected
from streamgpu.model.message import Message, MessageLimits
from streamgpu.model.schema import TIME
from streamgpu.wire import Decoder, encode, encode_reply
from streamgpu.wire.formats import SAMPLE_FORMATS
from streamgpu.wire.incoming import Hints
from tests.wire.samples import INPUT_FORMATS

from .samples import PICTURE, boxes, header, image_file, result

seeded = settings(
    derandomize=True, database=None, deadline=None, suppress_health_check=list(HealthCheck)
)

NATIVE = encode_reply("native", result(boxes=boxes(), data=Column(np.zeros((2, 600), "u2"))))
VALID = [
    NATIVE,
    [b"cam", header(dtype="<u2", shape=[2, 2], seq=1), bytes(8)],
    [header(msg="pi"), image_file(PICTURE[:8, :8], "JPEG")],
    [image_file(PICTURE[:4, :4], "PNG")],
    [b'oven [{"a": NaN, "b": [1, {"c": "\\ud800"}]}]'],
    [b"oven", msgpack_numpy.packb({"a": np.arange(3), 1: msgpack.Timestamp(1, 5), "c": {b"k": 1}})],
]

integers = st.integers(-(2**63), 2**64 - 1) | st.integers(-1, 4)
keys = st.text(max_size=3) | st.binary(max_size=3) | integers
values = st.recursive(
    st.none()
    | st.booleans()
    | st.floats()
    | keys
    | st.builds(msgpack.Timestamp, st.integers(0, 9)),
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(keys, inner, max_size=3),
    max_leaves=4,
)


def decodes_or_is_rejected(parts, format="auto"):
    try:
        hints = Hints(dtype=np.dtype("i2") if format in SAMPLE_FORMATS else None)
        message = Decoder(format, MessageLimits(pixels=1 << 16), hints=hints).decode(parts)
    except Rejected as error:
        assert error.reason in ("undecodable", "mismatch", "dtype", "pickle", "limit")
        assert error.__cause__ is None, "only the decoder's last resort caught this"
        assert len(str(error).encode()) < 500
        return
    if message.batch.rows < 100:
        for output, load in ("json", json.loads), ("msgpack", bytes), ("native", bytes):
            for _, sent in encode(output, message, topic=True):
                load(sent[1])


@settings(seeded, max_examples=100)
@given(st.lists(st.binary(max_size=20), max_size=4), st.sampled_from(INPUT_FORMATS))
def test_arbitrary_bytes(parts, format):
    decodes_or_is_rejected(parts, format)


@settings(seeded, max_examples=100)
@given(st.sampled_from(VALID), st.integers(0, 2**32))
def test_damaged_messages(valid, seed):
    random = np.random.default_rng(seed)
    for _ in range(50):
        parts = [bytearray(part) for part in valid]
        for _ in range(random.integers(1, 3)):
            part = parts[random.integers(len(parts))]
            at = random.integers(len(part) + 1)
            part[at : at + random.choice([0, 1, 1, 1, 999])] = random.bytes(
                random.choice([0, 1, 1])
            )
        decodes_or_is_rejected([memoryview(bytes(part)) for part in parts])


@settings(seeded, max_examples=30)
@given(values)
def test_any_value_anywhere_in_a_native_header(value):
    document = msgpack.unpackb(NATIVE[1])
    columns = document[2]["columns"]
    for place in document[2], *columns, *columns[3]["fields"]:
        for key in [*place, "shape", "valid", "error"]:
            before, place[key] = place.get(key), value
            decodes_or_is_rejected([NATIVE[0], msgpack.packb(document), *NATIVE[2:]])
            place[key] = before


@st.composite
def column(draw, rows):
    kind = draw(st.sampled_from(["host", "tensor", "table"]))
    if kind == "host":
        return Column.host(draw(st.lists(values, min_size=rows, max_size=rows)))
    random = np.random.default_rng(draw(st.integers(0, 99)))
    dtype = draw(st.sampled_from(["?", "u1", ">i2", "u8", "f2", ">f8", "c8", TIME]))
    shape = draw(st.sampled_from([(), (0,), (3,), (20, 30)]))
    valid = random.random(rows) < 0.7 if draw(st.booleans()) else None
    if kind == "tensor":
        return Column(random.integers(0, 99, (*shape, rows)).astype(dtype).T, valid)
    table = np.zeros((rows, 3), np.dtype([("a", "u1"), ("b", dtype, shape)], align=True))
    for field in "ab":
        table[field] = random.integers(0, 99, table[field].shape)
    return Column(table, valid, random.integers(0, 4, rows))


@st.composite
def messages(draw):
    rows = draw(st.integers(0, 4))
    batch = Batch(rows, draw(st.dictionaries(st.text(max_size=3), column(rows), max_size=4)))
    counter = st.none() | st.integers(0, 2**64 - 1)
    source = draw(st.none() | st.text(min_size=1, max_size=5))
    return Message(batch, source, draw(counter), draw(counter), draw(st.booleans()))


def described(message):
    def plain(cell):
        if not isinstance(cell, np.ndarray):
            return cell
        if cell.dtype.names:
            return {name: plain(cell[name]) for name in cell.dtype.names}
        return cell.dtype.name, cell.shape, cell.tobytes() and cell.tolist()

    rows = [{name: plain(cell) for name, cell in row.items()} for row in message.batch.to_rows()]
    shapes = {name: column.values.shape for name, column in message.batch.columns.items()}
    return repr((rows, shapes, message.source, message.epoch, message.index, message.records))


@settings(seeded, max_examples=150)
@given(messages())
def test_native_round_trips(message):
    [(_, parts)] = encode("native", message, topic=False)
    assert described(Decoder().decode(parts)) == described(message)
