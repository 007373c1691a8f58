"""Choosing rows: "filter", `when`, and nulls."""

import cv2
import numpy as np
import pytest

import streamgpu as sg
from tests.steps.running import noise, open_steps


def test_filters_count_what_each_removes(device):
    steps = [{"filter": "value > -50"}, {"filter": {"condition": "value < 80", "id": "hot"}}]
    values = [-60, 1, None, 90.5, 79.5, float("nan"), 2]
    with open_steps(steps, device) as run:
        rows = run([{"value": value} for value in values] + [{"other": 1}])
        assert [(row["seq"], row["value"]) for row in rows] == [(1, 1), (4, 79.5), (6, 2)]
        assert run.stats()["reasons"] == {"filtered": {"filter": 4, "hot": 1}}


def test_text_is_compared_on_the_host(device):
    steps = [{"filter": {"condition": "status != 'bad'", "when": "stream in ('a', 'b')"}}]
    records = [{"stream": s, "status": t} for s in "ac" for t in ("ok", "bad", None)]
    with open_steps(steps, device) as run:
        kept = [(row["stream"], row["status"]) for row in run(records)]
    assert kept == [("a", "ok"), ("c", "ok"), ("c", "bad"), ("c", None)]


def test_when_keeps_an_old_column_and_gives_null_in_a_new_one(device):
    steps = [
        {"expr": {"expression": "value * 2", "when": "flag"}},
        {"expr": {"expression": "extra = value + 1", "when": "not flag"}},
        {"expr": "later = extra * 10"},
    ]
    records = [{"value": 1, "flag": True}, {"value": 2, "flag": False}, {"value": 3}, {"flag": 1}]
    with open_steps(steps, device) as run:
        found = [(row["value"], row["extra"], row["later"]) for row in run(records)]
    assert found == [(2, None, None), (2, 3, 30), (3, None, None), (None, None, None)]


def test_when_spares_frames_without_motion(device):
    steps = [
        {"threshold": {"above": {"column": "level"}, "into": "mask"}},
        "blobs",
        {"gaussian": {"column": "data", "size": 3, "when": "len(blobs) > 0"}},
        {"blobs": {"into": "again", "when": "len(blobs) > 0"}},
        {"stats": {"column": "data", "compute": "max", "when": "len(again) == 1"}},
    ]
    frames = noise((3, 20, 30)) // 2 + 1
    with open_steps(steps, device, send=["data", "again", "data_max"]) as run:
        rows = run.columns({"data": frames, "level": np.array([9, 250, 9])})
    for row, frame, moved in zip(rows, frames, [True, False, True], strict=True):
        expected = cv2.GaussianBlur(frame, (3, 3), 0) if moved else frame
        assert np.array_equal(row["data"], expected)
        assert row["data_max"] == (expected.max() if moved else None)
        assert (row["again"] is None) != moved


def test_when_cannot_give_one_column_two_shapes(device):
    with (
        open_steps([{"gray": {"when": "seq > 0"}}], device) as run,
        pytest.raises(sg.Rejected, match="write the result `into` a new column"),
    ):
        run(noise((4, 4, 3)))


def test_a_condition_must_be_one_value(device):
    with (
        open_steps([{"filter": "data > 3"}], device) as run,
        pytest.raises(sg.Rejected, match="reduce it first, with stats"),
    ):
        run(noise((4, 4)))
