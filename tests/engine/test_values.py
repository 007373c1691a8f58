"""What Python callers give, beyond plain arrays and flat records."""

import numpy as np
import pandas as pd
import pytest

import streamgpu as sg


@pytest.fixture
def run():
    with sg.Pipeline().open(device="cpu") as run:
        yield run


def test_results_share_no_nested_value_with_the_caller(run):
    nested = {"a": [1, {"b": [2]}]}
    [row] = run({"nested": nested})
    nested["a"][1]["b"].append(3)
    assert row["nested"] == {"a": [1, {"b": [2]}]}


def test_a_value_that_holds_itself_is_rejected(run):
    endless = []
    endless.append(endless)
    with pytest.raises(sg.Rejected, match="nested too deeply"):
        run({"nested": endless})


def test_a_data_frame_is_records_and_not_an_image(run):
    rows = run(pd.DataFrame({"a": [1.5, 2.5], "b": [3, 4], "stream": ["x", "y"]}))
    assert [(row["stream"], row["a"], row["b"]) for row in rows] == [("x", 1.5, 3), ("y", 2.5, 4)]


def test_a_date_past_what_nanoseconds_hold_is_rejected_and_never_wraps(run):
    with pytest.raises(sg.Rejected, match="2262"):
        run.columns({"time": np.array(["9999-01-01"], "M8[D]")})
    rows = run.columns({"time": np.array(["1970-01-02", "NaT"], "M8[D]")})
    assert rows[0]["time"] == 86_400 * 10**9


def test_a_jump_within_one_message_is_a_gap(run):
    rows = run([{"seq": seq} for seq in (1, 2, 5, 6, 0)])
    assert [row["gap"] for row in rows] == [False, False, True, False, True]
    assert run.stats()["missed"] == 2
