"""State restarts when a row of another shape reaches its step, and for nothing else."""

import asyncio

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st

from tests.daemon.rig import running
from tests.steps import records as r
from tests.steps.records import run_cut
from tests.steps.running import open_steps

SUMS = {"window": {"column": "value", "every": "1d", "compute": ["count", "sum"]}}
SHAPES = {"a": (), "b": (2,), "c": (3,)}


def record(stream, number, **fields):
    is_null = number is None or np.isnan(number)
    value = number if is_null else np.full(SHAPES[stream], number).tolist()
    return {"stream": stream, "time": 0, "value": value, **fields}


@r.examples
@given(st.permutations("abc"), st.lists(st.tuples(st.sampled_from("abc"), r.values)), r.cuts)
def test_a_null_has_the_shape_of_its_own_stream(device, order, later, cuts):
    pairs = [*((name, 1) for name in order), *later]
    found, _ = run_cut([SUMS], [record(*pair) for pair in pairs], cuts, device)
    groups = pd.DataFrame(pairs, columns=["stream", "value"]).astype({"value": float})
    expected = groups.groupby("stream")["value"].agg(["count", "sum"])
    assert sorted(row["stream"] for row in found) == ["a", "b", "c"]
    for row in found:
        for name, total in expected.loc[row["stream"]].items():
            assert np.shape(row[f"value_{name}"]) == SHAPES[row["stream"]]
            r.assert_close(row[f"value_{name}"], total)


async def test_the_shapes_of_nulls_outlast_the_daemon(tmp_path):
    config = {"steps": [{"ewma": {"column": "value", "alpha": 0.5, "adjust": False}}]}
    config["state"] = {"path": tmp_path / "state.zip"}
    async with running(**config) as engine:
        await engine.process([record(name, 4) for name in "bac"])
    async with running(**config) as engine:
        rows = await engine.process([record(name, x) for x in (None, 8) for name in "abc"])
    lasts = {row["stream"]: np.asarray(row["value"]).tolist() for row in rows}
    assert lasts == {"a": 6, "b": [6, 6], "c": [6, 6, 6]}


def test_a_null_that_a_window_made_keeps_its_shape():
    steps = [{"window": {"column": "value", "rows": 1, "compute": "std"}}, {"ewma": 0.5}]
    found, _ = run_cut(steps, [record("b", 1), record("a", 1)], [1], "cpu")
    assert (found[0]["value_std"].shape, found[1]["value_std"]) == ((2,), None)


def test_a_rejected_shape_gives_no_null_its_type():
    with open_steps([{"filter": "value > 0 or isnan(value)"}], "cpu") as run:
        run([{"value": 1}, {"value": [1, 2]}, {"value": None}, {"value": np.nan}])
        assert run.stats()["rejected"] == 1


def alternating(count=5):
    return [
        {"time": 0, "kind": "list" if i % 2 else "number", "value": [1, 2] if i % 2 else 10 * i}
        for i in range(count)
    ]


def test_rows_that_are_filtered_out_restart_nothing(device):
    steps = [{"filter": "kind == 'number'"}, {"expr": "value = value + latest(value)"}, SUMS]
    [row], _ = run_cut(steps, alternating(), [], device)
    assert (row["value_count"], row["value_sum"]) == (3, 120)


def test_rows_that_skip_a_step_restart_nothing(device):
    step = {"column": "value", "rows": 9, "min_count": 1, "compute": "sum"}
    found, _ = run_cut(
        [{"rolling": step | {"when": "kind == 'number'"}}], alternating(), [], device
    )
    assert [row["value_sum"] for row in found] == [0, None, 20, None, 60]


@pytest.mark.parametrize("repeats", [1, 600], ids=["few keys", "keys that the back end finds"])
def test_in_one_batch_only_the_streams_that_reach_a_step_restart(repeats, device):
    keys = np.tile([5, 6], repeats)
    columns = {"stream": keys, "time": np.zeros(len(keys)), "wanted": np.ones(len(keys))}
    scalars = columns | {"value": np.ones(len(keys))}
    with open_steps([{"filter": "wanted > 0"}, SUMS], device) as run:
        assert not run.columns(scalars)
        [closed] = run.columns(columns | {"value": np.ones((len(keys), 2)), "wanted": keys - 5.0})
        assert not run.columns(scalars | {"wanted": 6.0 - keys})
        rest = {row["stream"]: np.asarray(row["value_sum"]).tolist() for row in run.flush()}
    assert (closed["stream"], closed["value_sum"]) == (6, repeats)
    assert rest == {5: 2 * repeats, 6: [repeats, repeats]}


def test_shapes_that_never_reach_a_step_leave_no_state_behind():
    limits = {"memory": "8MiB"}
    with open_steps([{"filter": "wanted > 0"}, SUMS], "cpu", limits=limits) as run:
        run({"wanted": 1, "time": 0, "value": 1})
        for length in range(2000, 2100):
            run({"wanted": 0, "time": 0, "value": [0] * length})
        run({"wanted": 1, "time": 0, "value": 2})
        assert [row["value_sum"] for row in run.flush()] == [3]
        assert run.stats()["rejected"] == 0


@pytest.mark.parametrize("silent", [{"status": "ok"}, {"value": [], "rate": 100}])
def test_a_record_without_samples_leaves_a_signal_whole(silent, device):
    messages = [{"value": [1, 2], "rate": 100}, silent, {"value": [3, 4], "rate": 100}]
    steps = [{"fir": {"column": "value", "taps": [1, 1]}}, {"chunk": 4}]
    [row], stats = run_cut(steps, messages, [1, 2], device)
    assert (row["value"].tolist(), stats["rejected"]) == ([1, 3, 5, 7], 0)


def test_an_empty_array_leaves_a_signal_whole(device):
    with open_steps([{"fir": {"taps": [1, 1]}}], device) as run:
        first, empty, last = (run(np.ones(length))[0]["data"] for length in (2, 0, 2))
    assert (first.tolist(), empty, last.tolist()) == ([1, 2], None, [2, 2])


@pytest.mark.standin
def test_a_change_of_shape_writes_over_no_neighbour_on_cuda(monkeypatch):
    """Its batch may be running, and would lose what it did between the read and the write."""
    written = []
    monkeypatch.setattr("streamgpu.backends.cuda.device.DeviceMemory.write", written.append)
    with open_steps([SUMS], "cuda") as run:
        run([{"stream": name, "time": 0, "value": 1} for name in "abc"])
        closed = run([{"stream": name, "time": 0, "value": [1, 2]} for name in "ac"])
    assert ([row["stream"] for row in closed], written) == (["a", "c"], [])


async def test_each_caller_gets_the_window_that_its_own_row_closed():
    async with running(steps=[SUMS]) as engine:
        for value in 1, [1, 2], 1, [1, 2]:
            calls = (engine.process({"stream": i, "time": 0, "value": value}) for i in range(30))
            answers = await asyncio.gather(*calls)
    assert [[row["stream"] for row in rows] for rows in answers] == [[i] for i in range(30)]
