import sys

import cbor2
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from streamgpu.model.errors import Rejected
from streamgpu.model.message import MessageLimits
from streamgpu.wire import Decoder
from streamgpu.wire.encodings import cbor_values
from streamgpu.wire.joining.images import ImageJoiner
from streamgpu.wire.joining.records import RecordJoiner
from tests.wire.detector import DATE_NS, V1, V2, array, compressed, counts
from tests.wire.samples import only_row, rejection

FRAME = counts()
VALUES = st.recursive(
    st.none()
    | st.booleans()
    | st.integers(-(1 << 64), (1 << 64) - 1)
    | st.floats(allow_nan=False)
    | st.text()
    | st.binary(),
    lambda inner: st.lists(inner) | st.dictionaries(st.text(), inner),
)


def summary(frame):
    has_data = frame != 65535
    return frame.shape, int((~has_data).sum()), int(frame[has_data].sum()), frame[has_data].max()


@given(VALUES, st.sampled_from(["canonical", "indefinite_containers", None]))
def test_cbor_is_read_as_cbor2_writes_it(value, option):
    written = cbor2.dumps(value, **{option: True} if option else {})
    assert cbor_values.load(written, MessageLimits()) == value
    with pytest.raises(Rejected, match="truncated"):
        cbor_values.load(written[:-1], MessageLimits())


def test_cbor_strings_may_come_in_pieces():
    written = b"\x82\x5f\x42ab\x41c\xff\x7f\x61d\x61e\xff"
    assert cbor_values.load(written, MessageLimits()) == cbor2.loads(written) == [b"abc", "de"]


def test_a_captured_series_of_v2(data):
    start, image, end = (
        (data / f"dectris/{n}.cbor").read_bytes() for n in ("start", "image", "end")
    )
    row = only_row([image])
    assert summary(row.pop("data")) == ((4362, 4148), 1_253_075, 13_712, 6504)
    exposure = pytest.approx(215_873 / 50e6)
    assert row == {
        "seq": 0,
        "series_id": 15614,
        "channel": "threshold_1",
        "time": DATE_NS,
        "start_time": 0,
        "stop_time": exposure,
        "real_time": exposure,
    }
    began, sent = Decoder().decode([start]), cbor2.loads(start)
    assert (began.batch.rows, *began.series[:2]) == (0, 15614, "start")
    assert began.series.values["beam_center_x"] == sent["beam_center_x"]
    assert began.series.values["goniometer_omega_increment"] == 0.1
    assert Decoder().decode([end]).series[:2] == (15614, "end")


def test_a_captured_frame_of_v1(data):
    payload = (data / "dectris/v1_frame_bs16-lz4.bin").read_bytes()
    row = only_row(V1.image(3, 7, np.empty((4362, 4148), "u2"), payload=payload))
    assert summary(row.pop("data")) == ((4362, 4148), 1_253_074, 9876, 6416)
    assert row == {"seq": 7, "series_id": 3, "start_time": 0.07, "real_time": 0.005}


@pytest.mark.parametrize("dtype", ["uint8", "uint16", "uint32", "float32"])
@pytest.mark.parametrize(
    ("version", "kind"),
    [(V1, None), (V1, "bare lz4"), (V1, "bslz4"), (V2, None), (V2, "lz4"), (V2, "bslz4")],
)
def test_each_encoding(version, kind, dtype):
    frame = counts(dtype=dtype)
    for format in "auto", f"dectris_{version.__name__.lower()}":
        got = only_row(version.image(1, 0, frame, kind), format)["data"]
        np.testing.assert_array_equal(got, frame, strict=True)


def test_the_tables_and_appendices_of_v1():
    mask = np.arange(6, dtype="u4").reshape(2, 3)
    header, config = V1.start(4, count_time=0.5)
    tables = [*V1.table("dflatfield", mask.astype("f4")), *V1.table("dpixelmask", mask)]
    parts = [header.replace(b"basic", b"all"), config, *tables, b"lysozyme"]
    values = Decoder().decode(parts).series.values
    np.testing.assert_equal(
        values, {"count_time": 0.5, "flatfield": mask, "pixel_mask": mask, "appendix": "lysozyme"}
    )
    assert only_row([*V1.image(4, 0, FRAME), b"well 3"])["appendix"] == "well 3"


@pytest.mark.parametrize("kind", [None, "bslz4", "lz4"])
def test_a_table_of_v2_may_be_compressed(kind):
    table = np.arange(0, 3000, 3, dtype="u4")
    typed = array(table, kind).value[1]
    got = Decoder().decode(V2.start(1, table=typed)).series.values["table"]
    np.testing.assert_array_equal(got.pixels() if kind else got, table, strict=True)


@pytest.mark.parametrize("kind", [None, "bslz4"])
def test_each_channel_is_a_row(kind):
    channels = {"low": array(FRAME, kind), "high": array(FRAME // 2, kind)}
    rows = Decoder().decode(V2.image(1, 5, channels, user_data={"a": [1]})).batch.to_rows()
    assert [(r["channel"], r["seq"], r["user_data"], r["time"]) for r in rows] == [
        (name, 5, {"a": [1]}, DATE_NS + 50_000_000) for name in channels
    ]
    np.testing.assert_array_equal([row["data"] for row in rows], [FRAME, FRAME // 2])


def test_waiting_frames_are_joined_only_within_a_series():
    decoder = Decoder(lazy=True)
    sent = [V2.image(series, number, FRAME) for series in (1, 2) for number in range(2)]
    *messages, end = ImageJoiner(decoder).join([*sent, V2.end(2)])
    assert [(m.series.id, m.batch.columns["seq"].cells()) for m in messages] == [
        (1, [0, 1]),
        (2, [0, 1]),
    ]
    assert end == V2.end(2)
    ends = [V1.end(series)[0] for series in range(3)]
    assert list(RecordJoiner(decoder).join(ends, 1)) == [[part] for part in ends]


def test_waiting_images_are_read_by_the_first(monkeypatch):
    decoded, decode, numbers = [], Decoder.decode, [23, 24, 255, 256, 1 << 32]
    monkeypatch.setattr(Decoder, "decode", lambda *both: decoded.append(1) or decode(*both))
    sent = [[memoryview(*V2.image(1, number, counts(number)))] for number in numbers]
    [message] = ImageJoiner(Decoder(lazy=True)).join(sent)
    assert len(decoded) == 1
    for number, row in zip(numbers, message.batch.to_rows(), strict=True):
        assert (row["seq"], row["time"]) == (number, DATE_NS + number * 10**7)
        assert (row["start_time"], row["real_time"]) == (number / 100, 0.005)
        np.testing.assert_array_equal(row["data"].pixels(), counts(number))


def _with(payload, kind="bslz4"):
    return V2.image(1, 0, {"a": array(FRAME, kind, payload=payload)})


WHOLE = compressed(FRAME, "bslz4")


@pytest.mark.parametrize(
    ("parts", "error"),
    [
        (_with(WHOLE[:-40]), "undecodable: the bslz4 frame is truncated or damaged"),
        (_with(WHOLE[:12] + b"\xff" + WHOLE[13:]), "the bslz4 frame is truncated or damaged"),
        (_with(WHOLE[:8] + bytes(4) + WHOLE[12:]), "blocks can't have 0 bytes"),
        (_with(compressed(FRAME[1:], "bslz4")), "should have 4514 bytes, but bslz4 holds 4392"),
        (_with(b"", "zstd"), "set the detector to bslz4 or lz4"),
        ([_with(WHOLE)[0][:-1]], "the CBOR is truncated"),
        (V2.image(1, 0, {}), "has no `data`"),
        (V2.image(1, 0, {"a": 5}), "dtype: a frame must be an array of"),
        (V2.image(1, 0, {"a": array(FRAME), "b": array(FRAME[1:])}), "channels' frames differ"),
        (V2.image(1, -1, FRAME), "`image_id` must be a whole number, got -1"),
        (V2.image(1, 0, FRAME, start_time=[1, 0]), "`start_time` is no fraction"),
        (V2.image(1, 0, FRAME, series_date="noon"), "`series_date` is no time: 'noon'"),
        (V1.image(1, 0, FRAME)[:3], "has only 3 of its parts"),
        (V1.image(1, 0, FRAME, encoding="bs32-lz4<"), "'bs16-lz4<'], not 'bs32-lz4<'"),
        (V1.image(1, 0, FRAME, "bare lz4", shape=[61, 38]), "lz4 frame is truncated"),
        (V1.image(1, 0, FRAME, None, shape=[61]), "needs a height and a width"),
        (V1.end("one"), "`series` must be a whole number"),
    ],
)
def test_a_fault_is_named(parts, error):
    assert error in rejection(parts)


@pytest.mark.parametrize("version", [V1, V2])
def test_limits_hold_before_decompressing(version, monkeypatch):
    monkeypatch.delattr("streamgpu.model.image_file.decompress")
    parts = version.image(1, 0, np.zeros((100, 100), "u2"))
    assert "raise limits.pixels" in rejection(parts, pixels=9999)
    assert "decompress to 20000 bytes" in rejection(parts, message_size=19_999)


def test_the_limit_holds_for_all_channels_together():
    parts = V2.image(1, 0, dict.fromkeys("abc", array(np.zeros((100, 100), "u2"))))
    assert "the 3 channels would decompress to 60000 bytes" in rejection(parts, message_size=59_999)


@pytest.mark.parametrize(("kind", "library"), [("bslz4", "bitshuffle"), ("lz4", "lz4.block")])
def test_a_missing_extra_is_named(kind, library, monkeypatch):
    parts = V2.image(1, 0, FRAME, kind)
    monkeypatch.setitem(sys.modules, library, None)
    assert "on the CPU needs streamgpu's extra `dectris`: pip install" in rejection(parts)
