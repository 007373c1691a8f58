"""Arrow IPC, as pyarrow writes and reads it."""

import sys
from datetime import UTC, date, datetime, timedelta
from decimal import Decimal

import numpy as np
import pyarrow as pa
import pytest
from hypothesis import given
from hypothesis import strategies as st

import streamgpu as sg
import streamgpu.wire.encodings
from streamgpu.model.batch import Batch, Column
from streamgpu.model.errors import Rejected
from streamgpu.model.message import Message
from streamgpu.wire import Decoder, encode, encode_reply

from .samples import rejection
from .test_columns import rows

NOON, NOON_NS = datetime(2024, 1, 1, 12, tzinfo=UTC), 1704110400 * 10**9
CASES = {
    "uint64": (pa.uint64(), [2**64 - 1, None, 0]),
    "float16": (pa.float16(), [0.5, None, -2]),
    "float32": (pa.float32(), [0.5, 1, 2]),
    "bool": (pa.bool_(), [True, None, False]),
    "text": (pa.large_string(), ["é", None, ""]),
    "bytes": (pa.binary(), [b"\xff", None, b""]),
    "words": (pa.dictionary(pa.int8(), pa.string()), ["a", None, "a"]),
    "codes": (pa.dictionary(pa.int8(), pa.int64()), [2**60 + 1, None, 7]),
    "list": (pa.list_(pa.float64()), [[1, 2], None, []]),
    "pair": (pa.list_(pa.int16(), 2), [[1, 2], None, [3, 4]]),
    "holes": (pa.list_(pa.int16(), 2), [[1, None], [2, 3], None]),
    "map": (pa.struct({"x": pa.int8()}), [{"x": 1}, None, {"x": None}]),
    "null": (pa.null(), [None] * 3),
    "time": (pa.timestamp("ms", "Asia/Tokyo"), [NOON, None, NOON], [NOON_NS, None, NOON_NS]),
    "day": (pa.date32(), [date(1970, 1, 2), None, None], [86400 * 10**9, None, None]),
    "took": (pa.duration("ms"), [timedelta(seconds=1.5), None, None], [1.5, None, None]),
    "price": (pa.decimal128(5, 2), [Decimal("1.10"), None, None], [1.1, None, None]),
}
TABLE = pa.table({name: pa.array(case[1], case[0]) for name, case in CASES.items()})


def packed(table, writer=pa.ipc.new_stream, chunk=None, **options):
    sink = pa.BufferOutputStream()
    with writer(sink, table.schema, options=pa.ipc.IpcWriteOptions(**options)) as stream:
        stream.write_table(table, chunk)
    return sink.getvalue().to_pybytes()


@pytest.mark.parametrize("writer", [pa.ipc.new_stream, pa.ipc.new_file])
@pytest.mark.parametrize("options", [{}, {"chunk": 2}, {"compression": "zstd"}], ids=str)
def test_each_type_with_nulls(link, writer, options):
    link.sender.send_multipart([b"lab", packed(TABLE, writer, **options)])
    parts = link.parts()
    assert Decoder().decode(parts).source == "lab"
    assert rows(parts) == [{name: case[-1][i] for name, case in CASES.items()} for i in range(3)]
    assert rows([packed(TABLE.slice(0, 0), writer)]) == []


def test_numbers_and_tensors_stay_in_place():
    images = np.arange(24, dtype=np.uint8).reshape(2, 3, 4)
    table = pa.table({"v": [1.5, 2], "data": pa.FixedShapeTensorArray.from_numpy_ndarray(images)})
    body = packed(table)
    columns = Decoder().decode([body]).batch.columns
    np.testing.assert_array_equal(columns["data"].values, images, strict=True)
    assert all(np.shares_memory(c.values, np.frombuffer(body, "u1")) for c in columns.values())


def test_limits():
    zeros = packed(pa.table({"v": np.zeros(1 << 18)}), compression="zstd")
    nulls = pa.ListArray.from_arrays(
        [0, 1 << 30], pa.Array.from_buffers(pa.null(), 1 << 30, [None])
    )
    assert len(zeros) < 1000
    assert "limits.message_size" in rejection([zeros], message_size=1 << 20)
    assert "limits.message_size" in rejection([packed(pa.table({"v": nulls}))])
    assert "limits.rows" in rejection([packed(TABLE)], rows=2)
    assert "limits.nesting" in rejection([packed(pa.table({"v": [[[[1]]]]}))], nesting=3)
    far = pa.table({"time": pa.array([datetime(9999, 1, 1)], pa.timestamp("s"))})
    assert rejection([packed(far)]).startswith("dtype: the Arrow column 'time'")


def test_a_batch_without_its_schema_says_what_to_send():
    assert "new_stream" in rejection([TABLE.to_batches()[0].serialize().to_pybytes()])


@given(st.integers(4, len(packed(TABLE)) - 1), st.integers(0, 255))
def test_damage_is_rejected_or_read(place, byte):
    body = bytearray(packed(TABLE))
    body[place] = byte
    try:
        assert len(rows([bytes(body)])) in (0, 3)
    except Rejected as error:
        assert error.reason in ("undecodable", "dtype", "limit")


def test_without_pyarrow_the_error_says_what_to_install(monkeypatch):
    body = packed(TABLE)
    monkeypatch.setitem(sys.modules, "pyarrow", None)
    monkeypatch.delitem(sys.modules, "streamgpu.wire.encodings.arrow_reading", raising=False)
    monkeypatch.delattr(streamgpu.wire.encodings, "arrow_reading", raising=False)
    assert "pip install 'streamgpu[arrow]'" in rejection([body])
    with pytest.raises(ValueError, match="Arrow needs pyarrow"):
        sg.Pipeline(outputs=[{"socket": "pub", "bind": "ipc://a", "format": "arrow"}])


def test_a_reply_without_rows_is_still_a_stream():
    [body] = encode_reply("arrow", None)
    assert pa.ipc.open_stream(body).read_all().num_rows == 0


def test_results_as_pyarrow_reads_them():
    first, tables = np.array([True, False]), np.zeros((2, 2), [("x", "i4"), ("y", "f4")])
    tables[0] = [(1, 2), (3, 4)]
    columns = {
        "time": (Column(np.array([NOON_NS] * 2, "M8[ns]"), first), [NOON, None]),
        "mean": (Column(np.array([0.5, 9], ">f4"), first), [0.5, None]),
        "image": (Column(np.ones((2, 1, 2), "u1"), first), [[[1, 1]], None]),
        "iq": (Column(np.array([1 + 2j, 3j])), [[1, 2], [0, 3]]),
        "found": (Column(tables, first, np.array([1, 2])), [[{"x": 1, "y": 2}], None]),
        "id": (Column.host([2**64 - 1, None]), [2**64 - 1, None]),
        "value": (Column.host([20, 20.5]), [20, 20.5]),
        "mixed": (Column.host(["a", {"b": 1}]), ["a", '{"b":1}']),
    }
    batch = Batch(2, {name: column for name, (column, _) in columns.items()})
    [(count, [topic, body])] = encode("arrow", Message(batch, "lab"), topic=True)
    assert (count, topic) == (2, b"lab")
    expected = {name: cells for name, (_, cells) in columns.items()}
    assert pa.ipc.open_stream(body).read_all().to_pydict() == expected
