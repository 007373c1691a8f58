import re
import struct
from pathlib import Path

import msgpack
import numpy as np
import pytest

from streamgpu.model.batch import Batch, Column
from streamgpu.model.message import Message
from streamgpu.wire import Decoder, encode

from .samples import boxes, only_row, rejection, result

BYTE = {"name": "a", "type": "uint8", "data": b"\x01"}
TABLE = {"name": "t", "fields": [BYTE], "capacity": 1, "length": b"\1\0\0\0", "data": b"\x01"}


def parts_of(message):
    [(rows, parts)] = encode("native", message, topic=False)
    assert rows == message.batch.rows
    return parts


def written(*columns, **keys):
    return [b"", msgpack.packb(["streamgpu", 1, {"rows": 1, "columns": columns, **keys}])]


def test_the_documented_example(monkeypatch):
    page = (Path(__file__).parents[2] / "docs/formats.md").read_text()
    listing = re.sub("#.*", "", re.search("```text\n(.*?)```", page, re.DOTALL)[1])
    parts = [bytes.fromhex(part) for part in re.split(r"part \d", listing)[1:]]
    message = Decoder().decode(parts)
    [row] = message.batch.to_rows()
    assert (message.source, message.epoch, message.index) == ("cam", 7, 42)
    assert (row["time"], row["data"].tolist()) == (10**9, [[1, 2, 3], [4, 5, 6]])
    monkeypatch.setattr("streamgpu.wire.formats.native._INLINE_BYTES", 10)
    assert parts_of(message) == parts


def test_tables_travel_packed_and_come_back_at_capacity():
    parts = parts_of(result(boxes=boxes(capacity=10_000)))
    entry = msgpack.unpackb(parts[1])[2]["columns"][-1]
    assert entry["length"] == struct.pack("<II", 2, 0)
    assert entry["data"] == struct.pack("<BdBd", 1, 1.5, 2, np.nan)
    column = Decoder().decode(parts).batch.columns["boxes"]
    assert column.values.shape == (2, 10_000)
    assert [table["x"].tolist() for table in column.cells()] == [[1, 2], []]


def test_a_wide_batch_stays_under_the_limit_on_parts(link):
    batch = Batch(500, {f"c{n}": Column(np.full(500, n)) for n in range(300)})
    link.sender.send_multipart(parts_of(Message(batch)))
    parts = link.parts()
    assert len(parts) == 64
    assert Decoder().decode(parts).batch.to_rows() == batch.to_rows()


def test_what_a_later_writer_may_add_is_ignored():
    parts = [*written({**BYTE, "unit": "m", "valid": None}, later={"x": 1}, epoch=None), b"more"]
    assert only_row(parts) == {"a": 1}
    assert Decoder().decode(parts).source is None


def test_a_newer_version_is_refused_clearly():
    assert "version 2, and this reads version 1; upgrade" in rejection(
        [b"", b"\x94\xa9streamgpu\2"]
    )


def test_a_buffer_may_look_like_a_header():
    text = b'{"dtype": "uint8", "shape": [1]}'
    column = {"name": "text", "type": "uint8", "shape": [len(text)], "data": 0}
    row = only_row([*written(column, {**BYTE, "data": 1}), text, b"\x01"])
    assert row["text"].tobytes() == text


def test_a_host_map_that_resembles_an_array_stays_a_map():
    value = {"nd": True, "type": "x", "data": "y"}
    assert only_row(parts_of(result(1, extra=Column.host([value]))))["extra"] == value


@pytest.mark.parametrize(
    ("parts", "expected"),
    [
        (written(BYTE, rows=2), "mismatch: column 'a': the header describes"),
        (written(BYTE, rows=-1), "undecodable: invalid native header: rows is negative"),
        (written(BYTE, BYTE), "undecodable: invalid native header: two columns"),
        (written(rows=2**40), "limit"),
        (written(epoch="x"), "undecodable"),
        (written({**BYTE, "type": "object"}), "dtype"),
        (written({**BYTE, "valid": b""}), "mismatch"),
        (written({**BYTE, "data": 0}), "mismatch: column 'a': buffer 0 is missing"),
        ([*written({**BYTE, "data": 0, "valid": 0}), b"1"], "mismatch"),
        (written({"name": "a", "values": []}), "mismatch"),
        (written({**TABLE, "capacity": 0}), "mismatch"),
        (written({**TABLE, "capacity": 2**40}), "limit"),
        (written({**TABLE, "fields": []}), "undecodable"),
        (written({**TABLE, "fields": [BYTE, BYTE]}), "undecodable"),
    ],
)
def test_bad_headers(parts, expected):
    assert rejection(parts).startswith(expected)
