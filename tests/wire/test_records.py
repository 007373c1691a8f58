import json
import math
import pickle
import tracemalloc

import msgpack
import msgpack_numpy
import numpy as np
import pytest
import zmq

from streamgpu.wire import Decoder

from .samples import PICTURE, image_file, only_row, rejection

RECORD = {"id": 2**64 - 1, "low": -(2**63), "value": 20.5, "note": 'a {"b": 1}', "at": {"x": [1]}}
both_formats = pytest.mark.parametrize(
    "dump", [lambda value: json.dumps(value).encode(), msgpack.packb], ids=["json", "msgpack"]
)


@both_formats
@pytest.mark.parametrize("topic", ["oven", "{oven}", "[lab]", "[1]", "köln"])
@pytest.mark.parametrize("body", [RECORD, [RECORD] * 20, []], ids=["map", "list", "empty"])
def test_every_layout(link, dump, topic, body):
    name, packed = topic.encode(), dump(body)
    for parts, source in [
        ([packed], None),
        ([name, packed], topic),
        ([name + b" " + packed], topic),
    ]:
        link.sender.send_multipart(parts)
        message = Decoder().decode(link.parts())
        assert (message.source, message.records) == (source, True)
        assert message.batch.to_rows() == (body if isinstance(body, list) else [body])


@both_formats
@pytest.mark.parametrize("topic", [b'{"site": 1}', b'{"msg": "x"}', b'{"open', b"\x81\xa1a\x01"])
def test_a_topic_part_may_look_like_a_header(dump, topic):
    assert only_row([topic, dump(RECORD)]) == RECORD


@both_formats
def test_fields_may_have_any_name(dump):
    record = {"streamgpu": 1, "dtype": "uint8", "shape": [2], "msg": "a", "nd": True}
    assert only_row([dump(record)]) == only_row([b"topic", dump(record)]) == record


@both_formats
def test_a_truncated_body_is_never_read_as_a_topic_and_a_body(dump):
    body = dump([{"a": 32, "b": {"c": 32, "d": {}}, "e": [32, {"f": 1}]}, {"g": 1}])
    for size in range(len(body)):
        assert rejection([body[:size]]).startswith("undecodable")


def test_json_as_python_and_windows_write_it(link):
    link.sender.send_json({"a": math.nan, "b": -math.inf, "c": "\ud800"})
    assert repr(only_row(link.parts())) == repr({"a": math.nan, "b": -math.inf, "c": "\ud800"})
    assert only_row([b'\xef\xbb\xbf {"a": 1}\r\n']) == only_row([b'{"a": 1}\0']) == {"a": 1}


def test_msgpack_keys_become_text_and_values_stay():
    stamp, extension = msgpack.Timestamp(1, 5), msgpack.ExtType(5, b"x")
    row = only_row([msgpack.packb({1: stamp, b"b\xff": extension, "c": {2: b"\x00"}})])
    assert row == {"1": stamp, "b\\xff": extension, "c": {2: b"\x00"}}


@both_formats
def test_absent_fields_are_null(dump):
    rows = Decoder().decode([dump([{"a": 1}, {"b": 2}])]).batch.to_rows()
    assert rows == [{"a": 1, "b": None}, {"a": None, "b": 2}]


@both_formats
def test_limits(dump):
    nested = {"a": [[{"b": 1}]]}
    assert "limits.nesting" in rejection([dump(nested)], nesting=3)
    assert "limits.rows" in rejection([dump([{"a": 1}] * 3)], rows=2)
    assert "different fields" in rejection([dump([{f"f{n}": 1} for n in range(5000)])])
    assert "item 1 is int" in rejection([dump([{"a": 1}, 2])])
    assert Decoder().decode([dump([{"a": 1}] * 5000)]).batch.rows == 5000


@pytest.mark.parametrize("body", [b'{"a":' * 100_000, b"\x81\xa1a" * 100_000], ids=["json", "mp"])
def test_endless_nesting(body):
    assert "limits.nesting" in rejection([body])


def test_claimed_list_lengths_are_not_allocated():
    body = b"\x81\xa1a" + b"\xdd\x00\x01\x00\x00" * 500 + bytes(70_000)
    tracemalloc.start()
    try:
        assert rejection([body]).startswith("undecodable")
        assert tracemalloc.get_traced_memory()[1] < 4 << 20
    finally:
        tracemalloc.stop()


@pytest.mark.parametrize("use_bin_type", [True, False], ids=["current", "old"])
def test_msgpack_numpy(link, use_bin_type):
    def sent(value):
        link.sender.send(
            msgpack.packb(value, default=msgpack_numpy.encode, use_bin_type=use_bin_type)
        )
        return Decoder().decode(link.parts())

    frame = sent(PICTURE)
    assert not frame.records
    np.testing.assert_array_equal(frame.batch.columns["data"].values, PICTURE[None], strict=True)
    [row] = sent({"wave": np.arange(3, dtype=">f4"), "gain": np.int16(2)}).batch.to_rows()
    np.testing.assert_array_equal(row["wave"], np.arange(3, dtype=">f4"), strict=True)
    assert row["gain"] == 2


class Tripwire:
    def __reduce__(self):
        return pytest.fail, ("a pickle was opened",)


@pytest.mark.parametrize("protocol", [2, 3, 4, 5])
@pytest.mark.parametrize("format", ["auto", "msgpack", "numpy"])
def test_send_pyobj_is_refused_unopened(link, protocol, format):
    link.sender.send(b"topic", zmq.SNDMORE)
    link.sender.send_pyobj({"a": Tripwire()}, protocol=protocol)
    topic, body = map(bytes, link.parts())
    for parts in [body], [topic, body], [topic + b" " + body], [body, bytes(9)]:
        assert rejection(parts, format).startswith("pickle: the message is a pickle (send_pyobj)")


def test_a_pickled_header_is_not_taken_for_a_topic():
    assert rejection([pickle.dumps({}), image_file(PICTURE, "PNG")]).startswith("pickle")


def test_msgpack_numpy_arrays_that_are_not_numbers():
    objects = msgpack_numpy.packb({"a": np.array([Tripwire()])})
    assert rejection([objects]).startswith("pickle: a msgpack-numpy object array")
    assert rejection([msgpack_numpy.packb(np.array(["text"]))]).startswith("dtype")
