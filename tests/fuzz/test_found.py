"""The right behaviour for inputs that once crashed, hung, or were misread."""

import io
import json
import time
import zipfile

import msgpack
import numpy as np
import pyarrow as pa
import pytest

import streamgpu as sg
from streamgpu.compiler.expression import Expression
from streamgpu.engine.saving.checkpoint import CheckpointError, CheckpointFile
from streamgpu.model.errors import ConfigError, Rejected
from streamgpu.model.message import MessageLimits
from streamgpu.transport.keys import read_key, read_public_keys
from streamgpu.wire import Decoder
from streamgpu.wire.files import cells
from streamgpu.wire.joining.frames import join_native
from streamgpu.wire.joining.records import RecordJoiner
from streamgpu.wire.replies import decode_reply
from tests.wire.samples import PICTURE, header, image_file, only_row, rejection

TOO_MUCH = "would take too much memory; raise limits.message_size"


def native(*columns, **keys):
    return msgpack.packb(["streamgpu", 1, {"rows": 1, "columns": columns, **keys}])


def packed_array(type, shape, data):
    return {b"nd": True, b"type": type, b"shape": shape, b"data": data}


def arrow(array, name="a"):
    table, sink = pa.table({name: array}), io.BytesIO()
    with pa.ipc.new_stream(sink, table.schema) as writer:
        writer.write_table(table)
    return [sink.getvalue()]


def listed(items):
    return pa.ListArray.from_arrays([0, len(items)], items)


def empty_arrays(size):
    tensor = {"name": "a", "type": "uint8", "shape": [size, 0]}
    table = {"name": "t", "fields": [tensor, {"name": "b", "type": "uint8"}], "capacity": 1}
    nothing = pa.array([], pa.int8())
    inner = pa.Array.from_buffers(pa.list_(pa.int8(), 0), size, [None], children=[nothing])
    return [
        [header(dtype="u1", shape=[size, 0]), b""],
        [msgpack.packb({"a": packed_array("u1", [size, 0], b"")})],
        [b"", native({**tensor, "data": b""})],
        [b"", native({**table, "length": b"\1\0\0\0", "data": b"\0"})],
        arrow(pa.FixedSizeListArray.from_arrays(inner, size)),
    ]


def test_an_empty_array_may_not_stand_for_countless_lists():
    for parts in empty_arrays(10**8):
        assert TOO_MUCH in rejection(parts)
    for parts in empty_arrays(480):
        assert only_row(parts)


def test_empty_arrays_share_one_allowance():
    body = msgpack.packb({"a": [packed_array("u1", [10**6, 0], b"")] * 9})
    assert TOO_MUCH in rejection([body])


def repeating(count):
    text, zeros = pa.array(["x" * count]), np.zeros(count, np.int32)
    view = text.cast(pa.string_view()).buffers()
    views = [None, pa.py_buffer(view[1].to_pybytes()[:16] * count), *view[2:]]
    return [
        listed(pa.nulls(count * count // 4)),
        listed(pa.Array.from_buffers(pa.struct([]), count * count // 4, [None])),
        listed(pa.DictionaryArray.from_arrays(zeros, text)),
        pa.RunEndEncodedArray.from_arrays([count], text),
        pa.ListViewArray.from_arrays(zeros, zeros + count, zeros),
        pa.Array.from_buffers(pa.string_view(), count, views),
    ]


def test_arrow_values_that_repeat_are_held_to_the_limit():
    for array in repeating(20_000):
        assert TOO_MUCH in rejection(arrow(array))
    for array in repeating(20):
        assert Decoder().decode(arrow(array)).batch.columns["a"].cells() == array.to_pylist()


@pytest.mark.parametrize("dtype", [np.int8, bool])
def test_arrow_values_that_were_all_sent_may_fill_the_message(dtype):
    parts = arrow(listed(pa.array(np.zeros(50_000, dtype))))
    assert Decoder(limits=MessageLimits(message_size=51_000)).decode(parts).batch.rows == 1


def test_arrow_values_that_python_refuses_name_their_column():
    far = listed(pa.array([2**31 - 1], pa.int32()).cast(pa.date32()))
    twice = pa.StructArray.from_arrays([pa.array([1])] * 2, ["b", "b"])
    for array in far, twice:
        assert rejection(arrow(array)).startswith("dtype: the Arrow column 'a': ")
    assert "invalid Arrow" in rejection([arrow([1], "name")[0].replace(b"name", b"nam\xff")])


def test_an_arrow_table_of_permuted_tensors_may_have_no_rows():
    kind = pa.fixed_shape_tensor(pa.uint8(), [2, 3], permutation=[1, 0])
    assert Decoder().decode(arrow(pa.chunked_array([], kind))).batch.rows == 0


@pytest.mark.parametrize("kind", [b"IDAT", b"tEXt"])
def test_a_png_chunk_may_not_claim_more_than_the_file_has(kind):
    file = image_file(PICTURE, "PNG")
    at = file.index(b"IDAT") - 4
    with pytest.raises(Rejected, match="damaged"):
        Decoder(lazy=True).decode([file[:at] + b"\x7f\0\0\0" + kind + file[at + 8 :]])


def test_numpy_text_must_be_unicode():
    swapped = "é".encode("utf-32-be")
    for parts in (
        [header(dtype=[["a", [["b", "<U1"]]]], shape=1), swapped],
        [msgpack.packb({"a": packed_array("<U1", [1], swapped)})],
    ):
        assert "isn't Unicode" in rejection(parts)
    assert only_row([header(dtype=[["a", ">U1"]], shape=1), swapped]) == {"a": "é"}


def test_errors_quote_only_a_little_of_a_header():
    deep = b"\x93\xa9streamgpu\1\x81\xa4rows" + b"\x91" * 1000 + b"\1"
    assert len(rejection([b"", deep])) < 200
    fields = [[f"f{i}", "u1"] for i in range(500)]
    assert len(rejection([header(dtype=fields, shape=1), b""])) < 400


def test_a_reply_without_rows_is_no_error():
    body = msgpack.packb(packed_array([["error", "u1"]], [0], b""))
    assert decode_reply([body], Decoder())[0].batch.rows == 0


def test_damaged_records_do_not_make_up_for_each_other():
    bodies = [b"\x81\xa1a\x01", b"\x81\xa1a\xcd", b"\x81\xcc\x81\xa1a\x05"]
    assert list(RecordJoiner(Decoder()).join(bodies, 1)) == [[body] for body in bodies]


@pytest.mark.parametrize(
    "keys, column",
    [({"rows": 1.0}, {}), ({"index": False}, {}), ({"records": 1}, {}), ({}, {"values": []})],
)
def test_frames_are_joined_only_if_their_headers_have_the_same_types(keys, column):
    def join(keys, column):
        data = {"name": "data", "type": "uint8", "data": 0}
        first = native(data | column, **{"index": 0, "records": True, **keys})
        return join_native(
            MessageLimits(), b"", [first, native(data, index=1, records=True)], b"ab"
        )

    assert join({}, {})
    assert join(keys, column) is None


def run(text):
    with sg.Pipeline(steps=[{"expr": f"y = {text}"}]).open(device="cpu") as session:
        return session.columns({"n": np.array([1], np.int16)})[0]["y"]


@pytest.mark.parametrize("form", ["({}) ** 8", "abs({})", "({}) in (1, 2)", "0 < ({}) < 2"])
def test_an_expression_may_not_grow_exponentially(form):
    text = "n"
    for depth in range(30):
        text = form.format(text)
        assert depth != 2 or run(text) == 1
    with pytest.raises(Rejected, match="split it over several steps"):
        run(text)


def test_the_longest_expressions_run():
    assert run("+".join("n" * 200)) == 200
    assert run("-" * 198 + f"({'<='.join('n' * 200)})") == 1
    assert run("isfinite(" * 190 + "n" + ")" * 190)
    assert run("imag(" * 40 + "n" + " in (1, 2))" * 40) == 0


def test_deep_expressions_and_huge_numbers_are_config_errors():
    with pytest.raises(ConfigError, match="too long"):
        Expression(f"({'-' * 390}n)[0]")
    with pytest.raises(ConfigError, match="too large"):
        Expression(f"previous(0x{'f' * 5000})")


@pytest.mark.parametrize("name", ["~no-such-user/a.key", "a" * 300])
def test_a_key_file_that_cannot_exist_is_a_config_error(name):
    with pytest.raises(ConfigError, match="can't read"):
        read_public_keys(name)


def test_patterns_take_linear_time(tmp_path):
    (path := tmp_path / "blank.key").write_bytes(b"\n" * 65_000)
    began = time.process_time()
    with pytest.raises(ConfigError, match="holds no public key"):
        read_key(path)
    assert not cells.is_measured(f"1.1.2024 1:{'0' * 50_000}x\ny")
    assert time.process_time() - began < 1


def test_a_checkpoint_with_a_huge_shape_is_a_checkpoint_error(tmp_path):
    about = {"descr": "u1", "fortran_order": False, "shape": (2**60,)}
    manifest = {"format": "streamgpu checkpoint", "version": 1, "parts": [{"arrays": ["a"]}]}
    file = CheckpointFile(tmp_path / "state")
    with zipfile.ZipFile(file.path, "w") as archive:
        archive.writestr("manifest.json", json.dumps(manifest))
        with archive.open("0/a.npy", "w") as member:
            np.lib.format.write_array_header_1_0(member, about)
    with pytest.raises(CheckpointError, match="fits in memory"), file.reading() as (_, parts):
        list(parts)
    file.close()
