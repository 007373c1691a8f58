"""The step "window", against pandas."""

import numpy as np
import pandas as pd
import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from tests.steps.running import open_steps

STATISTICS = ["count", "sum", "mean", "min", "max"]
SECOND = 10**9


def expected_windows(table, every, lateness):
    """Also gives the number of late rows. Times are in nanoseconds."""
    start = table.time // every * every
    late = start + every <= table.groupby("stream").time.cummax() - lateness
    windows = table[~late].groupby(["stream", start[~late]]).value.agg(STATISTICS)
    return windows, int(late.sum())


def check(rows, windows, every):
    rows = sorted(rows, key=lambda row: (row["stream"], row["seq"]))
    assert [(row["stream"], row["start"]) for row in rows] == list(windows.index)
    assert all(row["time"] == row["start"] == row["end"] - every for row in rows)
    found = [[row[f"value_{name}"] for name in STATISTICS] for row in rows]
    np.testing.assert_allclose(np.array(found, float), windows.to_numpy(float), atol=1e-9)


@settings(max_examples=30, suppress_health_check=[HealthCheck.function_scoped_fixture])
@given(
    rows=st.lists(
        st.tuples(st.integers(0, 2), st.integers(-40, 40), st.none() | st.integers(-99, 99)),
        min_size=1,
        max_size=40,
    ),
    cuts=st.lists(st.integers(0, 40), max_size=4),
    lateness=st.sampled_from([0, 25]),
)
def test_any_order_in_any_batches_equals_pandas(rows, cuts, lateness, device):
    records = [{"stream": s, "time": time, "value": value} for s, time, value in rows]
    step = {"column": "value", "every": "10s", "lateness": lateness, "compute": STATISTICS}
    with open_steps([{"window": step}], device) as run:
        found = [row for part in np.split(records, sorted(cuts)) for row in run(list(part))]
        found += run.flush()
        stats = run.stats()
    table = pd.DataFrame(records).astype({"value": float}).assign(time=lambda t: t.time * SECOND)
    windows, late = expected_windows(table, 10 * SECOND, lateness * SECOND)
    check(found, windows, 10 * SECOND)
    assert (stats["dropped"], stats["aggregated"]) == (late, len(rows) - late)
    assert (stats["created"], stats["emitted"], stats["in_flight"]) == (len(found), len(found), 0)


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


def test_frames_go_into_windows_like_records(device):
    steps = [{"stats": "mean"}, {"window": {"every": "1s", "compute": "max"}}]
    steps.append({"window": {"every": "2s", "compute": "sum", "into": "peaks"}})
    with open_steps(steps, device) as run:
        rows = [r for i in range(8) for r in run(np.full((4, 4), i, np.uint8), time=i / 2)]
        assert [row["peaks_sum"] for row in rows + run.flush()] == [1 + 3, 5 + 7]


def test_one_message_may_hold_many_streams(device):
    keys = np.random.default_rng(0).permutation(20_000) * 1_000_003
    step = {"column": "value", "every": "1s", "compute": ["count", "max"]}
    with open_steps([{"window": step}], device) as run:
        for second in 0, 0, 1:
            times = np.full(len(keys), second * SECOND)
            rows = run.columns({"stream": keys, "time": times, "value": keys / 2})
    assert {r["stream"]: (r["value_count"], r["value_max"]) for r in rows} == {
        key: (2, key / 2) for key in keys.tolist()
    }


@pytest.mark.timeout(300)
def test_a_real_sensor_with_a_clock_that_steps_back(data, device):
    table = pd.read_csv(data / "nab/machine_temperature_system_failure.csv")
    step = {"column": "value", "every": "30m", "compute": STATISTICS}
    with open_steps([{"window": step}], device) as run:
        rows = run(table.rename(columns={"timestamp": "time"}).to_dict("records")) + run.flush()
        dropped = run.stats()["dropped"]
    times = pd.to_datetime(table.timestamp).astype("datetime64[ns]").astype(np.int64)
    windows, late = expected_windows(table.assign(stream="default", time=times), 1800 * SECOND, 0)
    check(rows, windows, 1800 * SECOND)
    assert dropped == late > 0
