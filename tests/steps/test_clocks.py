"""Windows under wrong clocks and silence."""

import time

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st

import streamgpu as sg
from tests.steps import records as r
from tests.steps.records import SECOND, run_cut
from tests.steps.running import open_steps

NOW, YEAR = 1_700_000_000, 365 * 86400
COUNT = {"column": "value", "every": 10, "compute": "count"}


def counts(times, device, cuts=(), **parameters):
    rows = [{"time": NOW + time, "value": 1} for time in times]
    found, stats = run_cut([{"window": COUNT | parameters}], rows, cuts, device)
    return [(row["start"] // SECOND - NOW, row["value_count"]) for row in found], stats["dropped"]


@pytest.mark.parametrize("wild", [3600, 50 * YEAR])
def test_one_time_far_ahead_is_a_window_by_itself(wild, device):
    times = [*range(15), wild, *range(15, 30)]
    for cuts in [], [15], [16]:
        assert counts(times, device, cuts) == ([(0, 10), (wild, 1), (10, 10), (20, 10)], 0)


def test_times_far_behind_are_late(device):
    times = [*range(15), -YEAR, -YEAR, *range(15, 20)]
    assert counts(times, device) == ([(0, 10), (10, 10)], 2)


def test_a_wild_first_time_costs_one_row(device):
    assert counts([YEAR, *range(20)], device) == ([(YEAR, 1), (0, 9), (10, 10)], 1)


def test_a_real_gap_loses_nothing(device):
    times = [0, 1, YEAR, YEAR + 1, 2 * YEAR, 3 * YEAR]
    assert counts(times, device) == ([(0, 2), (YEAR, 2), (2 * YEAR, 1), (3 * YEAR, 1)], 0)
    sliding = [(start + back, 1) for start in (0, YEAR) for back in (-10, 0)]
    assert counts([0, YEAR], device, over=20) == (sliding, 0)


def test_a_clock_that_is_put_right_is_followed(device):
    times = [*[YEAR] * 1500, *[0] * 1200]
    assert counts(times, device) == ([(YEAR, 1500), (0, 200)], 1000)


def test_max_jump_says_what_is_wild(device):
    times = [0, 100, 1, 2]
    assert counts(times, device) == ([(0, 1), (100, 1)], 2)
    assert counts(times, device, max_jump=50) == ([(100, 1), (0, 3)], 0)


@r.examples
@given(
    rows=r.records(st.integers(-40, 40) | st.sampled_from([-YEAR, 900, 905, YEAR]), streams=2),
    cuts=r.cuts,
    over=st.sampled_from([10, 25]),
    lateness=st.sampled_from([0, 12]),
)
def test_any_clock_gives_the_same_on_a_gpu_in_any_batches(rows, cuts, over, lateness):
    step = COUNT | {"over": over, "lateness": lateness, "compute": r.STATISTICS}
    rows = [row | {"value": i} for i, row in enumerate(rows)]
    expected, stats = run_cut([{"window": step}], rows, [], "cpu")
    if over == 10:
        assert sum(row["value_count"] for row in expected) == stats["aggregated"]
    for device in "cpu", "cuda":
        found, own = run_cut([{"window": step}], rows, cuts, device)
        assert own == stats
        pd.testing.assert_frame_equal(pd.DataFrame(found), pd.DataFrame(expected), rtol=1e-12)


@pytest.mark.parametrize("kind", [{"every": "1h"}, {"rows": 99}, {"by": "lot"}])
async def test_a_silent_stream_gives_up_its_window(kind, device):
    step = {"column": "value", "compute": ["sum", "median"], "idle": "200ms", **kind}
    async with sg.Engine(sg.Pipeline(steps=[{"window": step}]), device=device) as engine:
        for hour in 0, 1:
            at = hour * 3600
            await engine.submit([{"value": v, "time": at, "lot": "a"} for v in (1, 2 + hour)])
            row = await anext(engine.results())
            assert (row["seq"], row["value_sum"], row["value_median"]) == (
                hour,
                3 + hour,
                1.5 + hour / 2,
            )
    assert [row async for row in engine.results()] == []


def test_a_window_that_came_out_for_silence_takes_no_more_rows(device):
    with open_steps([{"window": COUNT | {"idle": "50ms"}}], device) as run:
        assert not run({"time": 1, "value": 1})
        time.sleep(0.1)
        assert [row["value_count"] for row in run({"time": 2, "value": 1})] == [1]
        assert (run.flush(), run.stats()["reasons"]["dropped"]) == ([], {"late": 1})


def test_the_ends_of_time_are_windows_too(device):
    ends = np.array([-9_100_000_000, 9_100_000_000, 9_100_000_000]) * SECOND
    with open_steps([{"window": COUNT | {"every": "366d", "lateness": "366d"}}], device) as run:
        rows = run.columns({"time": ends, "value": np.ones(3)}) + run.flush()
    assert [
        (row["start"] <= end < row["end"], row["value_count"])
        for row, end in zip(rows, ends[:2], strict=True)
    ] == [(True, 1), (True, 2)]
