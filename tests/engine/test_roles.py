"""How a record's fields become its stream, time, seq and gap."""

import time
from datetime import UTC, datetime, timedelta, timezone

import msgpack
import numpy as np
import pandas as pd
import pytest

import streamgpu as sg
from tests.engine.running import open_records, values

SECOND = "2023-11-14T22:13:20"


def nanoseconds(text):
    return pd.Timestamp(text, tz="UTC").as_unit("ns").value


@pytest.mark.parametrize(
    ("written", "fraction"),
    [
        (1700000000, ""),
        (1700000000.1, ".1"),
        (1700000000.123456, ".123456"),
        (1700000000123, ".123"),
        (1700000000123.4, ".1234"),
        (1700000000123456, ".123456"),
        (1700000000123456789, ".123456789"),
        (np.int64(1700000000123456789), ".123456789"),
        ("1700000000123456789", ".123456789"),
        (" 1700000000.123456789 ", ".123456789"),
        ("1.7e9", ""),
        ("2023-11-14T22:13:20Z", ""),
        ("2023-11-14t22:13:20z", ""),
        ("2023-11-14 22:13:20", ""),
        ("2023-11-14 22:13:20.5 UTC", ".5"),
        ("20231114T221320Z", ""),
        ("2023-11-14T23:43:20,25+0130", ".25"),
        ("2023-11-14T17:13:20.1234567-05:00", ".1234567"),
        ("2023-11-14T22:13:20.123456789Z", ".123456789"),
        (datetime(2023, 11, 14, 22, 13, 20, 5), ".000005"),
        (datetime(2023, 11, 15, 7, 13, 20, tzinfo=timezone(timedelta(hours=9))), ""),
        (pd.Timestamp(f"{SECOND}.123456789", tz=UTC), ".123456789"),
        (np.datetime64(f"{SECOND}.123456789"), ".123456789"),
        (msgpack.Timestamp(1700000000, 123456789), ".123456789"),
    ],
    ids=repr,
)
def test_a_time_in_any_spelling(written, fraction):
    with open_records(time="at") as run:
        [row] = run({"at": written})
    assert (row["time"], row["at"]) == (nanoseconds(SECOND + fraction), written)


@pytest.mark.parametrize(
    ("column", "fraction"),
    [
        (np.array([1700000000], np.uint32), ""),
        (np.array([1700000000.1]), ".1"),
        (np.array([1700000000123.4]), ".1234"),
        (np.array([1700000000123456]), ".123456"),
        (np.array([1700000000123456789]), ".123456789"),
        (np.array([f"{SECOND}.123"], "M8[ms]"), ".123"),
        (np.array([SECOND]), ""),
    ],
    ids=str,
)
def test_a_column_of_times(column, fraction):
    with open_records(time="at") as run:
        assert values(run.columns({"at": column}), "time") == [nanoseconds(SECOND + fraction)]


@pytest.mark.parametrize("kind", [list, np.array])
@pytest.mark.parametrize("unit", ["s", "ms", "us", "ns"])
def test_a_stated_unit_holds_for_any_size(unit, kind):
    counts = [0, 1500, -20, 1700000000]
    with open_records(time_unit=unit) as run:
        found = values(run.columns({"time": kind(counts)}), "time")
    assert found == [pd.Timestamp(count, unit=unit).as_unit("ns").value for count in counts]


def test_an_integer_array_called_time_is_in_nanoseconds():
    with open_records() as run:
        assert values(run.columns({"time": np.array([5, 1500])}), "time") == [5, 1500]


def test_a_float_time_on_a_windows_edge_is_in_that_window():
    times = [float(f"1700000000.{tenth}") for tenth in range(10)]
    with open_records([{"window": {"column": "value", "every": "100ms"}}]) as run:
        rows = run([{"time": at, "value": 1} for at in times]) + run.flush()
    assert values(rows, "value_count") == [1] * 10


@pytest.mark.parametrize("record", [{}, {"time": None}, {"time": np.nan}, {"time": pd.NaT}])
def test_a_row_without_a_time_gets_that_of_its_arrival(record):
    with open_records() as run:
        before = time.time_ns()
        first, second = run([record, {"time": 1}])
    assert before <= first["time"] <= time.time_ns() and second["time"] == 10**9


@pytest.mark.parametrize(
    ("field", "value"),
    [
        *(("time", at) for at in ("14/11/2023", True, [1], np.inf, 1e30, "9999-01-01")),
        ("time", np.datetime64("9999-01-01")),
        *(("seq", number) for number in ("first", 1.5, 2**63, [1])),
        *(("stream", key) for key in (1.5, True, ["a"], "x" * 1025)),
    ],
    ids=lambda value: repr(value)[:20],
)
def test_an_unusable_role_is_named(field, value):
    with open_records() as run, pytest.raises(sg.Rejected, match=f"the field '{field}' must be"):
        run({field: value})


def test_the_key_names_the_stream_and_else_the_source_does():
    keys = ["a", 7, "7", 7.0, b"raw", 2**64 - 1, None]
    with open_records(key="sensor") as run:
        rows = run([{"sensor": key} for key in keys] + [{}], stream="lab")
    assert values(rows, "stream") == ["a", 7, "7", 7, "raw", 2**64 - 1, "lab", "lab"]
    assert values(rows, "sensor") == [*keys, None]


def test_seq_is_counted_for_each_source_before_any_row_is_lost():
    with open_records([{"filter": "value > 0"}]) as run:
        rows = run([{"value": value} for value in (1, 0, "bad", 1)], stream="a")
        rows += run({"value": 1}, stream="b") + run({"value": 1}, stream="a")
    assert values(rows, "stream", "seq") == [("a", 0), ("a", 3), ("b", 0), ("a", 4)]


def test_a_jump_in_the_senders_seq_is_a_gap_and_only_one_forwards_is_missed():
    numbers = [10, 11, 15, 16, 0, 1]
    with open_records() as run:
        rows = [row for number in numbers for row in run({"seq": number})]
        assert run.stats()["missed"] == 3
    assert values(rows, "seq") == numbers
    assert values(rows, "gap") == [False, False, True, False, True, False]


def test_steps_see_the_gap_after_a_rejection_and_one_from_upstream(device):
    records = [{"value": 1}, {"value": "bad"}, {"value": 2}, {"value": 3}]
    with open_records([{"expr": "marked = where(gap, -value, value)"}], device) as run:
        rows = run([*records, {"value": 4, "gap": True}])
    assert values(rows, "marked", "gap") == [(1, False), (-2, True), (3, False), (-4, True)]


@pytest.mark.parametrize("kind", [list, np.array])
def test_streams_past_the_limit_are_rejected_and_known_ones_go_on(kind):
    with open_records(limits={"streams": 2}) as run:
        assert values(run.columns({"stream": kind([9, 5, 1, 9])}), "stream") == [9, 5, 9]
        with pytest.raises(sg.Rejected, match=r"raise limits\.streams"):
            run({}, stream=2)
        assert values(run({}, stream=5), "stream") == [5]
        assert run.stats()["reasons"] == {"rejected": {"limit": 2}}


@pytest.mark.parametrize(
    ("scale", "unit"), [(1, "s"), (10**3, "ms"), (10**6, "us"), (10**9, None), (0, None)]
)
def test_integer_times_that_look_like_another_unit_are_warned_of(scale, unit, caplog):
    with sg.Pipeline().open(device="cpu") as run:
        for _ in range(2):
            run.columns({"time": np.array([1_700_000_000 * scale])})
    assert len(caplog.records) == caplog.text.count(f"if they are {unit}, set") == bool(unit)
