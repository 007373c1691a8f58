"""Many records in a message: lines, maps of columns, structured arrays; and raw samples."""

import json

import msgpack
import msgpack_numpy
import numpy as np
import pytest

from streamgpu.model.errors import Rejected
from streamgpu.wire import Decoder
from streamgpu.wire.incoming import Hints
from streamgpu.wire.joining.records import RecordJoiner

from .samples import rejection
from .test_records import both_formats

FIELDS = [("sensor", "S4"), ("name", "U3"), ("id", ">u8"), ("on", "?"), ("xy", "f4", (2,))]
ITEMS = [(b"a", "é", 2**64 - 1, True, [1, 2]), (b"oven", "", 1, False, [0.5, 4])]
ROWS = [
    {"sensor": "a", "name": "é", "id": 2**64 - 1, "on": True, "xy": [1, 2]},
    {"sensor": "oven", "name": "", "id": 1, "on": False, "xy": [0.5, 4]},
]


def rows(parts, **hints):
    message = Decoder(hints=Hints(**hints)).decode(parts)
    assert message.records
    return [
        {name: cell.tolist() if type(cell) is np.ndarray else cell for name, cell in row.items()}
        for row in message.batch.to_rows()
    ]


def recipe(array, describe=str, **header):
    header = {"dtype": describe(array.dtype), "shape": array.shape, **header}
    return [json.dumps(header).encode(), array.tobytes()]


@pytest.mark.parametrize("end", ["\n", "\r\n", "\n\n"], ids=repr)
def test_json_lines(end):
    sent = [{"a": 1, "b": "}\n{"}, {"a": float("inf"), "b": {"c": {}}}, {"a": 3, "b": None}]
    body = "".join(json.dumps(record) + end for record in sent).encode()
    assert rows([body]) == rows([b"topic " + body]) == rows([b"topic", body.strip()]) == sent
    assert rows([json.dumps(sent, indent=1).encode()]) == sent
    assert "line 3: invalid JSON" in rejection([b'{"a": 1}\n{"a": 2}\n{"a": \n'])


@both_formats
def test_a_map_is_columns_if_its_key_or_time_is_a_list(dump):
    assert rows([dump({"stream": "a", "time": [1, 2], "v": [[3], None]})]) == [
        {"stream": "a", "time": 1, "v": [3]},
        {"stream": "a", "time": 2, "v": None},
    ]
    body = {"sensor": ["a", "b"], "v": [1, 2]}
    split = [{"sensor": "a", "v": 1}, {"sensor": "b", "v": 2}]
    assert rows([dump(body)]) == rows([dump(body)], roles=("sensor",), layout="rows") == [body]
    assert rows([dump(body)], roles=("sensor",)) == rows([dump(body)], layout="columns") == split
    assert rows([dump({"time": [], "v": []})]) == []


@both_formats
def test_columns_that_do_not_fit(dump):
    assert "equal length, got {'time': 2, 'v': 1}" in rejection([dump({"time": [1, 2], "v": [1]})])
    assert "limits.rows" in rejection([dump({"time": [1, 2, 3]})], rows=2)
    wide = {"time": [1] * 3000} | {f"f{n}": 1 for n in range(3000)}
    assert "limits.message_size" in rejection([dump(wide)], message_size=1 << 20)


@pytest.mark.parametrize("use_bin_type", [True, False], ids=["current", "old"])
def test_msgpack_numpy_columns_and_records(use_bin_type):
    def packed(value):
        return [msgpack.packb(value, default=msgpack_numpy.encode, use_bin_type=use_bin_type)]

    array = np.array(ITEMS, FIELDS)
    assert rows(packed(array)) == rows(packed(np.array(ITEMS, np.dtype(FIELDS, True)))) == ROWS
    columns = {name: array[name].copy() for name in array.dtype.names}
    assert rows(packed(columns), roles=("sensor",)) == ROWS


@pytest.mark.parametrize("describe", [str, lambda dtype: dtype.descr], ids=["str", "descr"])
@pytest.mark.parametrize("align", [False, True])
def test_a_structured_array_by_the_recipe(describe, align):
    array = np.array(ITEMS, np.dtype(FIELDS, align))
    assert rows(recipe(array, describe)) == rows(recipe(array.view(np.recarray), describe)) == ROWS
    assert rows(recipe(array[:1], describe, site="lab", on=3)) == [ROWS[0] | {"site": "lab"}]


def test_times_and_nested_fields():
    fields = [("time", "M8[ms]"), ("took", "m8[ms]"), ("at", [("x", "i2"), ("y", "f8")])]
    array = np.array([("2024-01-01T00:00:00.001", 1500, (1, 2.5))], fields)
    expected = {"time": 1704067200_001_000_000, "took": 1.5, "at": {"x": 1, "y": 2.5}}
    assert rows(recipe(array)) == [expected]


@pytest.mark.parametrize(
    "dtype",
    [
        "[('a', 'O')]",
        "[('a', [('b', '|O')])]",
        "[('a', __import__('os').abort())]",
        "[('a', 'i4'), ('a', 'i4')]",
        "[('a', 'i8', (0,))]",
        "[]",
        "[" * 500,
        "{'names': ['a', 'b'], 'formats': ['i8', 'i8'], 'offsets': [0, 0], 'itemsize': 8}",
        [["a"]],
    ],
    ids=lambda dtype: str(dtype)[:24],
)
def test_fields_that_are_refused(dtype):
    header = json.dumps({"dtype": dtype, "shape": [1]}).encode()
    assert rejection([header, bytes(8)]).startswith("dtype: the dtype")


def test_structured_arrays_keep_to_the_limits():
    assert "limits.rows" in rejection(recipe(np.zeros(3, "i4,f4")), rows=2)
    assert "one dimension" in rejection(recipe(np.zeros((2, 2), "i4,f4")))


@pytest.mark.parametrize("dtype", ["uint8", ">i2", "float32", "complex64"])
def test_raw_samples(link, dtype):
    decoder = Decoder("raw", hints=Hints(dtype=np.dtype(dtype)))
    for length, topic in (1, []), (1001, [b"radio"]):
        samples = np.arange(length).astype(dtype)
        link.sender.send_multipart([*topic, samples])
        message = decoder.decode(link.parts())
        assert (message.source, message.records) == ("radio" if topic else None, False)
        np.testing.assert_array_equal(message.batch.columns["data"].values, [samples])
    assert decoder.decode([b""]).batch.rows == 0
    assert decoder.decode([b'{"a": 1}']).batch.columns["data"].values.nbytes == 8


def test_raw_bytes_that_are_no_whole_samples():
    with pytest.raises(Rejected, match="9 bytes are no whole number of float32 samples"):
        Decoder("raw", hints=Hints(dtype=np.dtype("f4"))).decode([bytes(9)])


def test_every_msgpack_encoding(data):
    def binary(text):
        return bytes.fromhex(text.replace("-", ""))

    meanings = {
        "bignum": int,
        "binary": binary,
        "timestamp": lambda pair: msgpack.Timestamp(*pair),
        "ext": lambda pair: msgpack.ExtType(pair[0], binary(pair[1])),
    }
    suite, count = json.loads((data / "msgpack/msgpack-test-suite.json").read_text()), 0
    for case in (case for group in suite.values() for case in group):
        encodings = case.pop("msgpack")
        kind = "bignum" if "bignum" in case else next(iter(case))
        expected = meanings.get(kind, lambda value: value)(case[kind])
        for encoding in encodings:
            body, count = b"\x81\xa1v" + binary(encoding), count + 1
            [joined] = RecordJoiner(Decoder()).join([body] * 2, 1)
            assert [*rows([body]), *joined.batch.to_rows()] == [{"v": expected}] * 3, encoding
    assert count == 233
