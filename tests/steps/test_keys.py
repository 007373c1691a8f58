"""Streams: `previous` and `latest`, the step "key", large arrays of keys, limits and expiry."""

import time
from itertools import pairwise

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st

from streamgpu.model.key_table import KeyTable
from tests.steps import records as r
from tests.steps.records import SECOND, assert_close, column, run_cut
from tests.steps.running import open_steps


@r.examples
@given(rows=r.records(st.integers(1, 3)).map(r.rising), cuts=r.cuts)
def test_previous_and_latest_in_any_batches_equal_pandas(rows, cuts, device):
    steps = [
        {"expr": "rate = (value - previous(value)) / (time - previous(time)) * 1e9"},
        {"expr": "held = latest(value)"},
        {"expr": "older = previous(latest(value * 2))"},
    ]
    found, _ = run_cut(steps, rows, cuts, device)
    table = r.as_table(rows)
    streams = table.groupby("stream")
    assert_close(column(found, "rate"), streams.value.diff() / streams.time.diff() * 1e9)
    assert_close(column(found, "held"), streams.value.ffill())
    assert_close(column(found, "older"), (streams.value.ffill() * 2).groupby(table.stream).shift())


def test_edges_frames_and_exact_counters(device):
    rows = [{"door": door} for door in ("shut", "open", "open", "shut", "open")]
    found, _ = run_cut(
        [{"filter": "door == 'open' and previous(door == 'shut')"}], rows, [2], device
    )
    assert [row["seq"] for row in found] == [1, 4]
    with open_steps([{"expr": "change = abs(data - previous(data))"}], device) as run:
        first, second = (run(np.array([[v, 9]], np.uint8))[0]["change"] for v in (200, 3))
        assert (first, second.tolist()) == (None, [[197, 0]])
    with open_steps([{"expr": "step = n - previous(n)"}], device) as run:
        assert run.columns({"n": np.array([2**62, 2**62 + 1])})[1]["step"] == 1


@r.examples
@given(rows=r.records(st.integers(0, 3), streams=6).map(r.rising), cuts=r.cuts)
def test_key_makes_groups_as_pandas_does(rows, cuts, device):
    rows = [row | {"site": f"site{row['stream'] % 2}"} for row in rows]
    steps = [
        {"expr": "rise = value - previous(value)"},
        {"key": "site"},
        {"window": {"every": 10, "compute": ["count", "sum"]}},
    ]
    found, stats = run_cut(steps, rows, cuts, device)
    table = r.as_table(rows)
    sums = (
        table.groupby("stream")
        .value.diff()
        .groupby([table.site, table.time // (10 * SECOND)])
        .sum()
    )
    found.sort(key=lambda row: (row["stream"], row["seq"]))
    assert [(row["stream"], row["start"] // (10 * SECOND)) for row in found] == list(sums.index)
    assert_close(column(found, "rise_sum"), sums)
    assert stats["received"] == stats["aggregated"] == len(rows)


def test_key_and_latest_join_a_camera_with_a_sensor(device):
    steps = [
        {"stats": {"compute": "mean", "when": "stream == 'camera'"}},
        {"key": {"to": "room"}},
        {"expr": "both = latest(data_mean) + latest(heat)"},
    ]
    with open_steps(steps, device, ["both", "data"]) as run:
        frame = np.full((4, 4), 20, np.uint8)
        rows = run({"data": frame}, stream="camera") + run({"heat": 1}, stream="probe")
        rows += run({"data": frame + 10}, stream="camera")
    assert [(row["stream"], row["both"]) for row in rows] == [
        ("room", None),
        ("room", 21),
        ("room", 31),
    ]
    assert np.array_equal(rows[2]["data"], frame + 10)


def test_a_key_that_is_null_stays_and_one_that_is_unusable_costs_its_row(device):
    rows = [{"stream": "a", "to": to} for to in (7.0, None, 1.5, "b", "c", "")]
    steps = [{"key": {"column": "to", "when": "seq != 4"}}]
    found, stats = run_cut(steps, rows, [], device)
    assert [row["stream"] for row in found] == [7, "a", "b", "a", "a"]
    assert stats["reasons"] == {"rejected": {"field": 1}}
    assert set(found[0]) == {"stream", "seq", "time", "gap", "to"}


@given(
    st.lists(
        st.sets(st.integers(-(2**63), 2**63 - 1) | st.integers(-9, 2000), max_size=700), max_size=4
    )
)
def test_the_key_table_is_a_dict(additions):
    table, known = KeyTable(), {}
    for keys in additions:
        new = [key for key in keys if key not in known]
        ids = np.arange(len(new)) + max(known.values(), default=0) + 1
        table.add(np.array(new, np.int64), ids)
        known |= zip(new, ids.tolist(), strict=True)
        table.remove(ids[::3])
        known = {key: id for key, id in known.items() if id not in ids[::3]}
        asked = [*keys, *known, -1, 0]
        assert table.find(np.array(asked)).tolist() == [known.get(key, -1) for key in asked]


@pytest.mark.parametrize("streams", [1, 300, 70_000])
def test_large_messages_of_sparse_keys_equal_pandas(streams, device, real_gpu):
    rng = np.random.default_rng(0)
    count = 900_001 if real_gpu and device == "cuda" else max(streams * 3 // 2, 5001)
    table = pd.DataFrame(
        {
            "stream": rng.integers(-(2**63), 2**63 - 1, streams)[rng.integers(0, streams, count)],
            "time": SECOND + np.arange(count) * 3 * SECOND // count,
            "value": rng.normal(size=count).astype(np.float32),
        }
    )
    names = ["count", "mean", "std", "last"]
    step = {"column": "value", "every": 2, "compute": names}
    with open_steps([{"filter": "value > -2"}, {"window": step}], device) as run:
        edges = [0, 1024, 1030, count - 2000, count]  # keys come in small messages too
        rows = [row for a, b in pairwise(edges) for row in run(table[a:b])]
        found = pd.DataFrame(rows + run.flush()).sort_values(["stream", "seq"])
    kept = table[table.value > -2].astype({"value": float})
    expected = kept.groupby(["stream", kept.time // (2 * SECOND)]).value.agg(names)
    assert list(found.stream) == [key for key, _ in expected.index]
    assert_close(found[[f"value_{name}" for name in names]].to_numpy(float), expected)


@pytest.mark.parametrize("repeats", [1, 400])
def test_past_the_limit_new_streams_are_rejected(repeats, device):
    keys = np.tile([50, 40, 30, 20], repeats)
    with open_steps([{"expr": "before = previous(seq)"}], device, limits={"streams": 2}) as run:
        rows = run.columns({"stream": keys})
        assert [row["stream"] for row in rows] == [50, 40] * repeats
        assert [row["before"] for row in rows[2:]] == [row["seq"] for row in rows[:-2]]
        assert [row["gap"] for row in rows[1:]] == [False, *[True, False] * (repeats - 1)]
        assert run.stats()["reasons"] == {"rejected": {"limit": 2 * repeats}}
        assert [row["gap"] for row in run({"stream": 50})] == [True]


def test_a_large_message_may_be_rejected_whole(device):
    steps = [{"window": {"column": "seq", "rows": 1}}]
    with open_steps(steps, device, limits={"streams": 1}) as run:
        assert len(run({"stream": "first"})) == 1
        assert not run.columns({"stream": np.arange(2000)})
        assert run.stats()["rejected"] == 2000


@pytest.mark.parametrize("repeats", [1, 600])
def test_silent_streams_expire_and_make_room(repeats, device):
    steps = [{"expr": "value = latest(x)"}, {"window": {"every": "1d", "compute": "max"}}]
    with open_steps(steps, device, limits={"streams": 2, "idle": "500ms"}) as run:
        for keys, x in ([1, 2], 5.0), ([3, 1], np.nan):
            columns = {"stream": np.tile(keys, repeats), "x": np.full(2 * repeats, x)}
            rows = run.columns(columns | {"time": np.ones(2 * repeats, int)})
            time.sleep(0.6)
        assert [(row["stream"], row["value_max"]) for row in rows] == [(1, 5), (2, 5)]
        assert sorted((row["stream"], row["value_max"]) for row in run.flush()) == [
            (1, None),
            (3, None),
        ]
        assert run.stats()["rejected"] == 0


@pytest.mark.parametrize("scale", [1, 10**3, 10**6, 10**9])
def test_large_arrays_of_times_are_read_as_small_ones_are(scale):
    times = 1_700_000_000 * scale + np.arange(2000)
    with open_steps([], "cpu", inputs=[{"python": print, "records": {"time": "at"}}]) as run:
        assert [row["time"] for row in run.columns({"at": times})] == list(
            times * (SECOND // scale)
        )
        times[5], times[6] = 1_700_000_000, 2**63 - 1
        rows = run.columns({"at": times})
        assert (rows[5]["time"], len(rows)) == (1_700_000_000 * SECOND, 1999)
