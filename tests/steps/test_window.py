"""The step "window" and its statistics, against pandas and NumPy."""

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st

import streamgpu as sg
from tests.steps import records as r
from tests.steps.records import SECOND, STATISTICS, assert_close, column, run_cut
from tests.steps.running import noise, open_steps


def window(**parameters):
    return [{"window": {"column": "value", "compute": STATISTICS, **parameters}}]


def by_time(table, every, over, lateness):
    """The rows of each window, and the number of late rows. Times are in nanoseconds."""
    pane = np.gcd(every, over)
    late = (table.time // pane + 1) * pane <= table.groupby("stream").time.cummax() - lateness
    kept = table[~late].sort_values("time", kind="stable")
    copies = pd.concat(
        kept.assign(start=(kept.time // every - back) * every) for back in range(over // every + 1)
    ).sort_values("time", kind="stable")
    return copies[copies.time < copies.start + over].groupby(["stream", "start"]), int(late.sum())


def check(rows, groups):
    rows = sorted(rows, key=lambda row: (row["stream"], row["seq"]))
    for name in STATISTICS:
        assert_close(column(rows, f"value_{name}"), r.by_pandas(groups.value, name), name)
    assert all(row["time"] == row["start"] for row in rows)
    return rows


@pytest.mark.parametrize(("every", "over"), [(10, 10), (5, 20), (6, 15)])
@r.examples
@given(rows=r.records(), cuts=r.cuts, lateness=st.sampled_from([0, 7, 25]))
def test_any_order_in_any_batches_equals_pandas(every, over, rows, cuts, lateness, device):
    found, stats = run_cut(window(every=every, over=over, lateness=lateness), rows, cuts, device)
    groups, late = by_time(r.as_table(rows), every * SECOND, over * SECOND, lateness * SECOND)
    found = check(found, groups)
    assert [(row["stream"], row["start"]) for row in found] == list(groups.groups)
    assert all(row["end"] == row["start"] + over * SECOND for row in found)
    assert (stats["dropped"], stats["aggregated"]) == (late, len(rows) - late)
    assert stats["created"] == stats["emitted"] == len(found)


@r.examples
@given(rows=r.records(), cuts=r.cuts, size=st.integers(1, 5))
def test_windows_of_rows_equal_pandas(rows, cuts, size, device):
    found, _ = run_cut(window(rows=size), rows, cuts, device)
    table = r.as_table(rows)
    groups = table.groupby(["stream", table.groupby("stream").cumcount() // size])
    found = check(found, groups)
    assert [row["start"] for row in found] == list(groups.time.first())
    assert [row["end"] for row in found] == list(groups.time.last())


@r.examples
@given(rows=r.records(), cuts=r.cuts, labels=st.randoms(use_true_random=False))
def test_windows_by_a_column_equal_pandas(rows, cuts, labels, device):
    rows = [
        row | {"lot": labels.choice(["a", "a", "ü" * 31, 2**62 + 1, 2**62, None])} for row in rows
    ]
    found, _ = run_cut(window(by="lot"), rows, cuts, device)
    table = r.as_table(rows).assign(lot=[repr(row["lot"]) for row in rows])
    changes = table.lot != table.groupby("stream").lot.shift()
    groups = table.groupby(["stream", changes.groupby(table.stream).cumsum()])
    assert [repr(row["lot"]) for row in check(found, groups)] == list(groups.lot.first())


def test_by_may_be_computed_and_a_long_label_costs_its_own_row(device):
    rows = [{"value": v, "lot": lot} for v, lot in [(1, 7), (2, 7.0), (9, "x" * 70), (30, 8)]]
    found, stats = run_cut(window(by="lot"), rows, [], device)
    assert [(row["lot"], row["value_sum"]) for row in found] == [(7, 3), (8, 30)]
    assert stats["reasons"]["rejected"] == {"field": 1}
    found, _ = run_cut([{"expr": "tens = value // 10"}, *window(by="tens")], rows, [2], device)
    assert [(row["tens"], row["value_sum"]) for row in found] == [(0, 12), (3, 30)]


def test_a_window_comes_out_with_the_row_that_closes_it(device):
    steps = [
        {"window": {"column": "value", "every": "1m", "lateness": "10s"}},
        {"filter": "value_count > 1"},
        {"expr": "spread = value_max - value_mean"},
    ]
    with open_steps(steps, device) as run:
        assert not run([{"time": t, "value": v} for t, v in [(0, 1), (65, 9), (59, 3), (69.9, 9)]])
        assert not run({"time": 9999, "value": 0}, stream="with a wrong clock")
        [row] = run({"time": 70, "value": 9})
        assert (row["start"], row["value_count"], row["spread"]) == (0, 2, 1)
        assert [row["value_count"] for row in run.flush()] == [3]
    with open_steps(window(rows=2), device) as run:
        assert [len(run({"value": 1})) for _ in range(4)] == [0, 1, 0, 1]


def test_a_large_offset_costs_no_accuracy(device):
    values = 1e9 + np.random.default_rng(0).normal(0, 1e-3, 600)
    values[0] += 50
    with open_steps(window(every=1, over=3), device) as run:
        rows = run.columns({"value": values, "time": np.arange(600) * SECOND // 100}) + run.flush()
    parts = [values[max(start, 0) : start + 300] for start in range(-200, 600, 100)]
    exact = [np.std(part - 1e9, ddof=1) for part in parts]
    np.testing.assert_allclose(column(rows, "value_std"), exact, rtol=1e-9)


def test_arrays_are_summed_up_element_by_element(device):
    frames = noise((7, 3, 5, 2), "float32")
    frames[1, 0], frames[:3, 1, 1] = np.nan, np.nan
    with open_steps(window(rows=3), device) as run:
        rows = [row for part in np.split(frames, [2, 6]) for row in run.columns({"value": part})]
        rows += run.flush()
    groups = pd.DataFrame(frames.reshape(7, -1).astype(float)).groupby(np.arange(7) // 3)
    for name in STATISTICS:
        assert_close(
            column(rows, f"value_{name}"), r.by_pandas(groups, name).to_numpy().reshape(3, 3, 5, 2)
        )


def test_a_change_of_shape_gives_up_the_open_window(device):
    with open_steps([{"window": {"rows": 9, "compute": "sum"}}], device) as run:
        for dtype in "uint8", "float32":
            assert not run(np.full((2, 2), 200, dtype), stream="a")
        assert not run(np.ones(3), stream="b")
        [row] = run(np.ones((3, 3)), stream="a")
        assert (row["stream"], row["data_sum"].tolist()) == ("a", [[400, 400]] * 2)
        assert sorted(row["data_sum"].size for row in run.flush()) == [3, 9]


def test_a_record_without_its_array_keeps_the_window(device):
    rows = [{"value": [1, 2]}, {}, {"value": None}, {"value": [3, 4]}]
    [row], _ = run_cut(window(rows=4), rows, [1, 2], device)
    assert (row["value_mean"].tolist(), row["value_count"].tolist()) == ([2, 3], [2, 2])


def test_several_columns_share_a_window(device):
    rows = [{"a": 1, "b": 10}, {"a": 2}, {"b": 30}]
    [row], _ = run_cut(
        window(column=["a", "b"], rows=3, compute=["mean", "p99.9"]), rows, [1], device
    )
    found = [row[name] for name in ("a_mean", "b_mean", "a_p99_9")]
    assert found == [1.5, 20, pytest.approx(1.999)]


def test_past_the_capacity_percentiles_are_null_and_flagged(device):
    rows = [{"time": time, "value": time} for time in (0, 1, 2, 10, 11)]
    found, stats = run_cut(window(every=10, capacity=2), rows, [1], device)
    seen = [(row["value_median"], row["value_mean"], row["value_overflow"]) for row in found]
    assert (seen, stats["overflowed"]) == ([(None, 1, True), (10.5, 10.5, False)], 1)


def test_frames_go_into_windows_like_records(device):
    steps = [{"stats": "mean"}, {"window": {"every": "1s", "compute": "max"}}]
    steps.append({"window": {"every": "2s", "compute": "sum", "into": "peaks"}})
    with open_steps(steps, device) as run:
        rows = [r for i in range(8) for r in run(np.full((4, 4), i, np.uint8), time=i / 2)]
        assert [row["peaks_sum"] for row in rows + run.flush()] == [1 + 3, 5 + 7]


@pytest.mark.parametrize("kind", [{"every": 1, "over": 40}, {"rows": 1}])
def test_a_batch_may_close_more_windows_than_it_has_room_for(kind, device):
    count = 90 if "every" in kind else 3
    table = pd.DataFrame({"stream": np.arange(count) % 3, "time": np.arange(count) * 7 * SECOND})
    size = 1 if "every" in kind else 30_000  # so that two windows fill the room of a slot
    values = np.random.default_rng(0).random((count, size))
    steps, limits = window(**kind, compute="sum"), {"memory": "16MiB"}
    with open_steps(steps, device, limits=limits) as run:
        rows = run.columns({**table, "value": values}) + run.flush()
    if "every" in kind:
        groups, _ = by_time(table.assign(value=values[:, 0]), SECOND, 40 * SECOND, 0)
        values = groups.value.sum().to_numpy()[:, None]
        assert len(rows) > 1024
    rows.sort(key=lambda row: (row["stream"], row["seq"]))
    assert_close(column(rows, "value_sum"), values)


def test_a_real_sensor_with_a_clock_that_steps_back(data, device):
    table = pd.read_csv(data / "nab/machine_temperature_system_failure.csv")
    rows = table.rename(columns={"timestamp": "time"}).to_dict("records")
    hours = table.set_index(pd.to_datetime(table.timestamp)).resample("1h")
    found, stats = run_cut(window(every="1h"), rows, [5000, 10_149], device)
    assert [row["start"] for row in check(found, hours)] == [at.value for at in hours.groups]
    assert stats["dropped"] == 0
    times = pd.to_datetime(table.timestamp).astype("datetime64[ns]").astype(np.int64)
    halves, late = by_time(table.assign(stream=0, time=times), 1800 * SECOND, 1800 * SECOND, 0)
    found, stats = run_cut(window(every="30m"), rows, [], device)
    check(found, halves)
    assert stats["dropped"] == late > 0


@pytest.mark.parametrize(
    ("parameters", "problem"),
    [
        ({}, "needs one of"),
        ({"every": 1, "rows": 2}, "needs one of"),
        ({"over": "1m"}, "needs `every`"),
        ({"every": "1m", "over": "1s"}, "at least `every`"),
        ({"rows": 2, "lateness": 1}, "need `every`"),
        ({"every": "1ms", "over": "1h"}, "at most 65,535 times"),
        ({"every": "1m", "max_jump": "1m"}, "at least twice"),
        ({"every": 1, "compute": "avg"}, "there is no 'avg'"),
        ({"every": 1, "compute": "p101"}, "there is no 'p101'"),
        ({"every": 1, "column": ["a", "b"], "into": "c"}, "several columns"),
    ],
)
def test_mistakes_are_named(parameters, problem):
    with pytest.raises(ValueError, match=problem):
        sg.steps.Window(**parameters)


def test_a_median_beside_an_infinity(device):
    rows = [{"time": 0, "value": value} for value in (-np.inf, 1)]
    step = {"window": {"column": "value", "every": "1m", "compute": "median"}}
    [row], _ = run_cut([step], rows, [], device)
    assert (row["value_median"], row["value_overflow"]) == (np.median([-np.inf, 1]), False)


def test_by_cannot_hide_a_windows_own_column():
    with pytest.raises(ValueError, match="has its own 'start'"):
        sg.steps.Window(column="value", by="start")
