"""Against the bytes that GNU Radio sent. tests/daemon/test_gnuradio.py runs it live."""

import struct

import numpy as np
import pytest

from streamgpu.engine.receiving.tags import Flows
from streamgpu.model.batch import Column
from streamgpu.model.errors import ConfigError, Rejected
from streamgpu.model.message import MessageLimits
from streamgpu.wire import Decoder, encode
from streamgpu.wire.encodings import pmt_values
from streamgpu.wire.incoming import Hints
from tests.wire.gnuradio import RAMP, captured, tagged
from tests.wire.samples import NOON, only_row, rejection, result


def decoder(format="auto", dtype="c8", **limits):
    return Decoder(format, MessageLimits(**limits), hints=Hints(dtype=np.dtype(dtype)))


def refusal(parts, **options):
    with pytest.raises(Rejected) as caught:
        decoder(**options).decode(parts)
    assert caught.value.__cause__ is None, "only the decoder's last resort caught this"
    return str(caught.value)


def rows_of(messages, **options):
    return [row for parts in messages for row in decoder(**options).decode(parts).batch.to_rows()]


def tags_of(row):
    return {k: v for k, v in row.items() if v is not None and k not in ("data", "offset")}


@pytest.mark.parametrize("format", ["auto", "gnuradio"])
@pytest.mark.parametrize("sink", ["push", "pub", "rep"])
def test_each_tag_begins_a_row(sink, format):
    rows = rows_of(captured(sink), format=format)
    np.testing.assert_array_equal(np.concatenate([row["data"] for row in rows]), RAMP)
    assert {row["offset"]: tags_of(row) for row in rows} == {
        0: {"rx_time": NOON, "rx_rate": 1000, "rx_freq": 100e6},
        8: {},
        11: {"rx_freq": 101e6, "burst": True},
        13: {"note": {"by": "tuner", "gains": [1, 2.5]}},
        16: {},
    }
    assert [row["data"][0].real for row in rows] == [row["offset"] for row in rows]
    assert decoder().decode(captured(sink)[0]).source == ("vhf" if sink == "pub" else None)


def test_without_tags_the_samples_are_raw():
    messages = captured("untagged")
    np.testing.assert_array_equal(np.concatenate([row["data"] for row in rows_of(messages)]), RAMP)
    assert "looks like raw, not gnuradio" in refusal(messages[0], format="gnuradio")


def test_samples_that_begin_like_a_header_are_still_samples():
    samples = b"\xf0\x5f\x01" + bytes(range(1, 30))
    assert rows_of([[samples]])[0]["data"].tobytes() == samples
    [part] = captured("push")[0]
    assert rows_of([[part]], format="raw", dtype="u1")[0]["data"].tobytes() == part


def test_an_item_may_be_a_vector():
    rows = rows_of(captured("vectors"), dtype="4c8")
    assert [(row["offset"], row.get("burst")) for row in rows] == [
        (0, None), (2, None), (3, True), (4, None)
    ]  # fmt: skip
    np.testing.assert_array_equal(np.concatenate([r["data"] for r in rows]), RAMP.reshape(6, 4))
    assert "of 3 channels" in refusal(captured("vectors")[0], dtype="3c8")


def test_what_is_missing_or_wrong_is_named():
    [part] = captured("push")[1]
    assert "set `dtype`" in rejection([part])
    assert "no whole number of complex64" in refusal([part[:-1]])
    assert "a tag is outside" in refusal([part[:-32]])
    assert "truncated" in refusal([part[:70]])
    assert "absurd" in refusal([tagged(2**63, RAMP)])
    with pytest.raises(ConfigError, match="dtype"):
        Decoder("gnuradio")


def test_tags_are_held_to_the_limits():
    many = tagged(0, RAMP, *((at, "n", at) for at in range(24)))
    assert len(rows_of([[many]])) == 24
    assert "limits.rows" in refusal([many], rows=23)
    assert "limits.message_size" in refusal([many], message_size=20_000)
    assert "limits.nesting" in refusal([tagged(0, RAMP, (0, "n", [[[1]]]))], nesting=2)
    nils = tagged(0, RAMP, (0, "n", [None] * 1000))
    assert "limits.message_size" in refusal([nils], message_size=20_000)


def test_a_tag_takes_no_role_by_its_name():
    [row] = rows_of([[tagged(5, RAMP, *((5, name, "x") for name in ("time", "data", "offset")))]])
    assert (row["offset"], tags_of(row)) == (5, dict.fromkeys(["time_", "data_", "offset_"], "x"))


def followed(*messages, **settings):
    flows = Flows()
    vars(flows).update(settings)
    pieces = [piece for part in messages for piece in flows.follow(decoder().decode([part]))]
    return [row for piece in pieces for row in piece.batch.to_rows()]


@pytest.mark.parametrize(
    ("firsts", "gaps"),
    [([48, 72, 100, 124], [2]), ([0, 24, 0, 24], [2]), ([0, 0, 0], [])],
    ids=["a loss", "a restart", "a sender that doesn't count"],
)
def test_a_jump_in_the_index_is_a_gap(firsts, gaps):
    rows = followed(*(tagged(first, RAMP) for first in firsts))
    assert [number for number, row in enumerate(rows) if row.get("gap")] == gaps


def test_the_rate_is_held_unless_the_input_has_its_own():
    messages = [part for [part] in captured("push")]
    assert [row["rate"] for row in followed(*messages)] == [1000] * 5
    assert not any("rate" in row for row in followed(*messages, rate=48000))
    assert "rate" not in followed(messages[0], tagged(8, RAMP, (8, "rx_rate", -1)))[1]


def test_the_radios_clock_runs_on_and_shows_an_overflow():
    messages = [
        *(part for [part] in captured("push")),
        tagged(24, RAMP, (24, "rx_time", [1_700_000_000, 0.274]), (30, "rx_rate", 500)),
        tagged(48, RAMP, (50, "rx_time", [1_700_000_001, 0.25])),
        tagged(0, RAMP),
    ]
    *rows, restarted = followed(*messages, is_clocked=True)
    assert [(row["rx_time"] - NOON) / 1e6 for row in rows] == [0, 8, 11, 13, 16, 24, 30, 66, 1000]
    assert [row["offset"] for row in rows if row.get("gap")] == [50]
    assert restarted["gap"] and "rx_time" not in restarted
    assert sum("rx_time" in row for row in followed(*messages)) == 3


def test_every_kind_of_pmt():
    row = only_row(captured("messages")[0])
    types = ["u8", "s8", "u16", "s16", "u32", "s32", "u64", "s64", "f32", "f64", "c32", "c64"]
    arrays = [row.pop(name) for name in types]
    assert [array.dtype for array in arrays] == list(map(np.dtype, "BbHhIiQqfdFD"))
    assert all(array.tolist() == [1, 100] for array in arrays)
    assert row == {
        "true": True,
        "false": False,
        "nil": None,
        "symbol": "é",
        "double": 0.1,
        "int32": -7,
        "int64": -(2**40),
        "uint64": 2**64 - 1,
        "complex": 1 - 2j,
        "pair": [1, 2],
        "list": [1, 2, 3],
        "tuple": [1, 0.5],
        "vector": ["a", "a"],
        "dict": {"inner": 1},
    }


def test_pdus_and_named_values():
    _, pdu, bare, pair = captured("messages")
    assert (only_row(pdu)["data"].tolist(), only_row(pdu, "pmt")["snr"]) == ([1, 2, 3], 12.5)
    assert only_row(bare)["data"].tolist() == [1 + 2j]
    assert only_row(pair) == {"freq": 100e6}
    assert "1 bytes follow" in rejection([pair[0] + b"\0"])
    assert "truncated" in rejection([pdu[0][:-1]])
    assert "must be a symbol" in rejection([b"\x09\x07" * 30 + b"\x02\0\1\\" + b"\x06\x06" * 30])
    assert "got another PMT" in rejection([b"\x07\x06\x06"])


def test_pmts_are_written_as_gnu_radio_writes_them():
    [every], [pdu], [bare], [pair] = captured("messages")
    assert pmt_values.dump_pair({"snr": 12.5}, b"\1\2\3") == pdu
    assert pmt_values.dump_pair({}, np.array([1 + 2j], "c8")) == bare
    assert pmt_values.dump_pair("freq", 100e6) == pair
    for name, value in only_row([every]).items():
        if name not in ("pair", "list", "tuple"):  # which are written as vectors
            assert pmt_values.dump_pair(name, value) in every
    assert pmt_values.dump_time(NOON) in captured("push")[0][0]


def test_a_long_list_is_not_a_deep_one():
    chain = (b"\x07\x03" + struct.pack(">i", 5)) * 5000 + b"\x06"
    assert pmt_values.Reader(chain, MessageLimits()).value() == [5] * 5000


@pytest.mark.parametrize("format", ["raw", "gnuradio"])
def test_a_row_that_cannot_be_written_fails_alone(format):
    samples = Column(np.arange(6, dtype="f4").reshape(2, 3), np.array([False, True]))
    sent = encode(format, result(data=samples), topic=True)
    with pytest.raises(Rejected, match="'data' is null"):
        next(sent)
    [(_, parts)] = sent
    message = decoder(format, "f4").decode(parts)
    assert (message.source, message.batch.to_rows()[0]["data"].tolist()) == ("7", [3, 4, 5])


def test_text_too_long_for_a_symbol_is_refused():
    message = result(1, data=Column(np.zeros((1, 3))), note=Column.host(["x" * 70_000]))
    with pytest.raises(Rejected, match="65535 bytes"):
        next(encode("gnuradio", message, topic=False))
