"""Values for each stream, and parameters that are taken from columns."""

import numpy as np
import pytest

from tests.steps.running import noise, open_steps, run_as_batches

STREAMS = {"*": {"limit": 80}, "oven-*": {"limit": 250, "site": "bakery"}, "7*": {"limit": 7}}


def test_a_row_gets_its_streams_values_unless_it_has_its_own(device):
    records = [{"stream": "oven-1"}, {"stream": "pump", "limit": None}, {"stream": 70, "limit": 1}]
    with open_steps([{"expr": "room = limit - 10"}], device, streams=STREAMS) as run:
        rows = run(records)
    assert [(row["room"], row["site"]) for row in rows] == [(240, "bakery"), (70, None), (-9, None)]


def test_many_integer_keys_get_theirs_before_and_after_a_window(device):
    keys = np.random.default_rng(0).integers(0, 100, 3000)
    window = {"column": "limit", "every": "1d", "compute": "max"}
    steps = [{"window": window}, {"expr": "twice = limit + limit_max"}]
    with open_steps(steps, device, streams=STREAMS) as run:
        for part in np.split(keys, [300, 1500]):
            assert not run.columns({"stream": part})
        found = {row["stream"]: row["twice"] for row in run.flush()}
    assert found == {key: 14 if str(key)[0] == "7" else 160 for key in range(100)}


def test_a_value_may_name_the_group_that_key_makes(device):
    steps = [{"key": "site"}, {"expr": "before = previous(seq)"}]
    with open_steps(steps, device, streams=STREAMS) as run:
        rows = run([{"stream": name} for name in ("oven-1", "pump", "oven-2")])
    found = [(row["stream"], row["before"]) for row in rows]
    assert found == [("bakery", None), ("pump", None), ("bakery", 0)]


@pytest.mark.parametrize(
    ("step", "parameter", "values", "result"),
    [
        ("background", "rate", (0.1, 0.9), "data"),
        ("background", "threshold", (30, 120), "data"),
        ("blobs", "min_area", (2, 5), "blobs"),
        ("blobs", "max_area", (1, 3), "blobs"),
        ("stats", "ignore", (0, 255), "data_mean"),
    ],
)
def test_each_stream_gets_what_a_config_of_its_own_would_give(
    step, parameter, values, result, device
):
    frames, streams = [noise((20, 30), seed=seed) for seed in range(6)], list("ababab")
    before = [{"threshold": 200}] if step == "blobs" else []
    own = {name: {"own": value} for name, value in zip("ab", values, strict=True)}
    steps = [*before, {step: {parameter: {"column": "own"}}}]
    with open_steps(steps, device, streams=own) as run:
        rows = run.columns({"data": np.stack(frames), "stream": streams})
    a, b = (
        run_as_batches([*before, {step: {parameter: value}}], frames, streams, [6], "cpu")
        for value in values
    )
    assert not np.array_equal(a[-1][result], b[-1][result])
    for i, row in enumerate(rows):
        expected = (a, b)[i % 2][i][result]
        assert np.array_equal(row[result], expected) or row[result] == pytest.approx(expected)


@pytest.mark.parametrize("blank", [None, "", float("nan")])
def test_a_blank_field_leaves_its_value_to_the_stream(blank):
    with open_steps([{"expr": "room = limit - 10"}], "cpu", streams=STREAMS) as run:
        assert [row["room"] for row in run([{"limit": blank}, {"limit": 11}])] == [70, 1]


@pytest.mark.parametrize("sites", [(2**60 + 1, 2**60 + 2), ("007", 7)])
def test_values_that_name_groups_stay_exact(sites):
    streams = {name: {"site": site} for name, site in zip("ab", sites, strict=True)}
    with open_steps([{"key": "site"}], "cpu", streams=streams) as run:
        assert tuple(row["stream"] for row in run([{"stream": "a"}, {"stream": "b"}])) == sites
