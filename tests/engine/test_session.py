"""`Pipeline.open`: columns in, chosen columns out, flushing, and who owns the memory."""

import cv2
import numpy as np
import pandas as pd
import pytest

import streamgpu as sg
from tests.engine.running import open_records, values
from tests.steps.running import noise

ROLES = ["stream", "seq", "time"]
FIND = ["gray", {"threshold": {"above": 128, "into": "mask"}}, "blobs"]


@pytest.fixture
def table():
    random = np.random.default_rng(0)
    columns = {"stream": random.choice(["a", "b", "c"], 200), "value": random.normal(size=200)}
    return pd.DataFrame(columns | {"time": pd.date_range("2024-01-01", periods=200, freq="s")})


def test_columns_give_what_records_and_pandas_do(table, device):
    steps = [{"filter": "value > 0"}, {"expr": "double = value * 2"}]
    with open_records(steps, device) as by_columns, open_records(steps, device) as by_records:
        rows = by_columns.columns(dict(table.items()))
        assert rows == by_records(table.to_dict("records"))
    kept = table[table.value > 0]
    assert values(rows, "seq", "double") == list((kept.value * 2).items())


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda run: run.columns({"a": [1], "b": [1, 2]}), "must be of equal length"),
        (lambda run: run.columns({"a": 1}), "column 'a' must be a list"),
        (lambda run: run("frame.png"), "expected a NumPy array, a dict or a list of dicts"),
        (lambda run: run(np.array(["a"])), "must be an array of numbers"),
    ],
)
def test_an_unusable_call_counts_as_one_row(call, message):
    with open_records() as run:
        with pytest.raises(sg.Rejected, match=message):
            call(run)
        assert (run.stats()["received"], run.stats()["rejected"]) == (1, 1)
        assert run([]) == run.columns({"a": []}) == []


def test_flush_gives_the_open_windows_once_and_starts_afresh(table, device):
    groups = table.groupby(["stream", table.time.dt.floor("min")]).value.max()
    expected = [(stream, start.value, most) for (stream, start), most in groups.items()]
    with open_records([{"window": {"column": "value", "every": "1m"}}], device) as run:
        for _ in range(2):  # the same times again would be late, if anything were remembered
            closed, flushed = run.columns(dict(table.items())), run.flush()
            assert sorted(values(flushed, "stream")) == ["a", "b", "c"]
            assert sorted(values(closed + flushed, "stream", "time", "value_max")) == expected
            assert run.flush() == []
        totals = run.stats()
    assert (totals["aggregated"], totals["created"], totals["emitted"]) == (400, 24, 24)


@pytest.mark.parametrize(
    ("steps", "send", "names"),
    [
        ([], None, ["gap", "data", "note"]),
        (FIND[:2], None, ["gap", "note", "mask"]),
        (FIND, None, ["gap", "note", "blobs", "blobs_overflow"]),
        (FIND, ["data", "blobs"], ["data", "blobs", "blobs_overflow"]),
        (FIND, "mask", ["mask"]),
        (FIND, [], []),
    ],
)
def test_send_chooses_the_columns(steps, send, names):
    with open_records(steps, send=send) as run:
        [row] = run(noise((6, 8, 3)), note="lab")
    assert list(row)[:3] == ROLES and sorted(row) == sorted(ROLES + names)


def test_sending_a_column_that_is_absent_gives_null_and_a_warning(caplog):
    with open_records(send=["valeu"]) as run:
        assert values(run({"value": 1}), "valeu") == [None]
    assert "sends 'valeu', which some rows don't have" in caplog.text


def test_results_outlast_later_calls_and_the_pipeline(device):
    frames = noise((6, 20, 30, 3))
    with open_records([{"gray": {"into": "gray"}}], device, send=["data", "gray"]) as run:
        reused, rows = np.empty_like(frames[0]), []
        for frame in frames:
            reused[:] = frame
            rows += run(reused)
    for row, frame in zip(rows, frames, strict=True):
        assert np.array_equal(row["data"], frame)
        assert np.array_equal(row["gray"], cv2.cvtColor(frame, cv2.COLOR_BGR2GRAY))
        row["data"][:] = row["gray"][:] = 0
    assert np.array_equal(reused, frames[-1])


def test_results_do_not_follow_the_callers_columns_or_lists():
    column, tags = np.array([1.0, 2.0]), ["a"]
    with open_records() as run:
        rows = run.columns({"value": column, "tags": [tags, tags]})
    column[:], tags[0] = 0, "changed"
    assert values(rows, "value", "tags") == [(1, ["a"]), (2, ["a"])]


def test_a_closed_pipeline_says_so():
    with open_records() as run:
        pass
    with pytest.raises(sg.Error, match="closed"):
        run({"value": 1})
