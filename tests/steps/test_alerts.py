"""The steps "alert" and "throttle"."""

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st

import streamgpu as sg
from tests.steps import records as r
from tests.steps.records import SECOND, run_cut


def changes(values, device, **step):
    rows = [{"time": time, "value": value} for time, value in enumerate(values)]
    found, stats = run_cut([{"alert": {"condition": "value > 10", **step}}], rows, [2, 5], device)
    assert stats["filtered"] == len(rows) - len(found)
    return [(row["time"] // SECOND, row["alert"]) for row in found]


def test_only_changes_come_out(device):
    assert changes([0, 11, 12, 9, 9, 11], device) == [(1, True), (3, False), (5, True)]


def test_hysteresis(device):
    assert changes([11, 9, 11, 6, 4, 9], device, clear="value < 5") == [(0, True), (4, False)]


def test_a_condition_must_hold_for_its_time(device):
    assert changes([11, 11, 0, 11, 11, 11, 11, 0], device, **{"for": "2s"}) == [
        (5, True),
        (7, False),
    ]
    assert sg.steps.Alert("value > 1", for_="2s").for_ == 2


def test_a_standing_alert_repeats(device):
    assert changes([11] * 7 + [0], device, repeat=3) == [
        (0, True),
        (3, True),
        (6, True),
        (7, False),
    ]


def test_null_and_nan_change_nothing_unless_asked_about(device):
    values = [11, None, 11, np.nan, 11]
    assert changes(values, device, **{"for": 2}) == [(2, True)]
    assert changes(values, device, condition="isnan(value)") == [(3, True), (4, False)]


@r.examples
@given(rows=r.records(st.integers(0, 3)).map(r.rising), cuts=r.cuts, wait=st.sampled_from([0, 4]))
def test_alerts_in_any_batches_equal_pandas(rows, cuts, wait, device):
    step = {"condition": "value > 1", "clear": "value < -1", "for": wait}
    found, _ = run_cut([{"alert": step}], rows, cuts, device)
    expected = []
    for _, own in r.as_table(rows).dropna().groupby("stream"):
        holds = own.value > 1
        since = own.time.groupby((holds != holds.shift()).cumsum()).transform("first")
        state = pd.Series(np.nan, own.index).mask(holds & (own.time - since >= wait * SECOND), 1)
        state = state.mask(own.value < -1, 0).ffill().fillna(0)
        expected += state[state != state.shift(fill_value=0)].astype(bool).items()
    assert [(row["seq"], row["alert"]) for row in found] == sorted(expected)


def kept(times, device, every=10, **fields):
    rows = [{"time": 1e9 + time, **fields} for time in times]
    found, _ = run_cut([{"throttle": {"every": every}}], rows, [2], device)
    return [row["time"] // SECOND - 10**9 for row in found]


def test_throttle_keeps_a_row_so_often(device):
    assert kept([0, 3, 9, 10, 19, 25, 34, 35], device) == [0, 10, 25, 35]
    assert kept([0, 1, 2, 3], device, {"column": "pause"}, pause=2) == [0, 2]


def test_disorder_is_throttled_but_a_wild_time_silences_nothing(device):
    assert kept([100, 80, 101, 110], device) == [100, 110]
    assert kept([0, 10**8, 1, 2, 11], device) == [0, 10**8, 1, 11]


@pytest.mark.parametrize(
    ("times", "raised_at"),
    [
        ([0, -1e9, 2, 29, 30], 30),
        ([0, -3600, 2, 30], 30),
        ([0, 1e9, 2, 30], 30),
        ([-1e9, 0, 2, 31, 32], 32),
        ([3600, 0, 2, 31, 32], 32),
        ([0, 7200], 7200),
    ],
    ids=["1970", "a time zone", "far ahead", "the first", "a clock set back", "a slow sensor"],
)
def test_one_wild_time_doesnt_end_the_wait(times, raised_at, device):
    rows = [{"time": 1e9 + time, "value": 11} for time in times]
    [row], _ = run_cut([{"alert": {"condition": "value > 10", "for": "30s"}}], rows, [2], device)
    assert row["time"] // SECOND == 1e9 + raised_at


def test_a_time_zone_slip_doesnt_silence_a_throttle(device):
    rows = [{"time": hours * 3600} for hours in (0, 9, 0.5, 1, 1.5, 2)]
    found, _ = run_cut([{"throttle": "1h"}], rows, [], device)
    assert [row["seq"] for row in found] == [0, 1, 2, 4]


def test_a_wait_that_is_nan_neither_raises_nor_restarts(device):
    waits = [3, np.nan, np.nan, 3, 3]
    rows = [{"time": time, "value": 11, "wait": wait} for time, wait in enumerate(waits)]
    step = {"alert": {"condition": "value > 10", "for": {"column": "wait"}}}
    assert [row["seq"] for row in run_cut([step], rows, [], device)[0]] == [3]
