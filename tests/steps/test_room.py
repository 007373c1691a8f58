"""When state or streams run out, new streams pay, and those that are there lose nothing."""

import asyncio

import numpy as np
import pytest

import streamgpu as sg
from tests.daemon.rig import Rows, running
from tests.steps.running import open_steps

LIMITS = {"memory": "48MiB", "gpu_memory": "48MiB"}
MEDIANS = {"window": {"column": "value", "every": "1d", "compute": ["count", "median"]}}
PAST = {"rolling": {"column": "value", "rows": 8000, "compute": "median", "when": "value < 0"}}


def interleaved(count):
    """Stream 0 sends a row between any two of new streams."""
    keys = np.stack([np.zeros(count, int), np.arange(1, count + 1)], 1).ravel()
    return {"stream": keys, "time": np.zeros(len(keys)), "value": np.ones(len(keys))}


@pytest.mark.parametrize("steps", [[MEDIANS], [PAST, MEDIANS]], ids=["one state", "two"])
@pytest.mark.parametrize("count", [500, 1200], ids=["few keys", "keys that the back end finds"])
def test_only_the_rows_of_streams_without_room_are_rejected(steps, count, device, caplog):
    with open_steps(steps, device, limits=LIMITS) as run:
        for _ in range(2):
            assert not run.columns(interleaved(count))
        counts = {row["stream"]: row["value_count"] for row in run.flush()}
        stats = run.stats()
    assert 100 < len(counts) < count
    assert counts == {0: 2 * count} | dict.fromkeys(range(1, len(counts)), 2)
    assert stats["reasons"]["rejected"] == {"limit": 2 * (count + 1 - len(counts))}
    assert "no room for a stream's" in caplog.text


async def test_that_holds_for_messages_that_share_a_batch(device):
    rows, keys = Rows(), interleaved(600)["stream"].tolist()
    async with running(device=device, steps=[MEDIANS], limits=LIMITS, outputs=[rows.output]) as run:
        calls = [run.process({"stream": key, "time": 0, "value": 1}) for key in keys]
        answers = await asyncio.gather(*calls, return_exceptions=True)
    refused = {key for key, one in zip(keys, answers, strict=True) if isinstance(one, sg.Rejected)}
    assert refused
    assert rows.of("value_count", 0) == [600]
    assert set(rows.of("stream")) == set(keys) - refused


def test_rejected_records_use_up_no_streams():
    with open_steps([MEDIANS], "cpu", limits={"streams": 2}) as run:
        run([*({"stream": i, "value": "broken"} for i in range(9)), {"stream": "a", "value": 1}])
        run({"stream": "b", "value": 1})
        assert [row["stream"] for row in run.flush()] == ["a", "b"]
        assert run.stats()["reasons"]["rejected"] == {"field": 9}


SMALL = {"memory": "8MiB", "gpu_memory": "8MiB"}
SUMS = {"rolling": {"column": "value", "rows": 1000, "min_count": 1, "compute": "sum"}}
HUGE = [0] * 2000


async def test_a_caller_gets_the_rows_that_had_room(device):
    async with running(device=device, steps=[SUMS], limits=SMALL) as engine:
        [row] = await engine.process([{"stream": "a", "value": 2}, {"stream": "b", "value": HUGE}])
        with pytest.raises(sg.Rejected, match="no room"):
            await engine.process({"stream": "b", "value": HUGE})
    assert row["value_sum"] == 2


@pytest.mark.parametrize("before", [[], [{"filter": "wanted > 0"}]], ids=["reaching", "filtered"])
def test_a_shape_without_room_leaves_the_old_state(before, device):
    rows = [{"value": 1, "wanted": 1}, {"value": HUGE, "wanted": 0}, {"value": 2, "wanted": 1}]
    with open_steps([*before, SUMS], device, limits=SMALL) as run:
        assert [row["value_sum"] for row in run(rows)] == [1, 3]


def test_a_shape_that_fits_only_in_place_of_the_old_one_is_served():
    with open_steps([{"filter": "wanted > 0"}, SUMS], "cpu", limits=SMALL) as run:
        for length in 300, 301:
            [row] = run({"value": [1] * length, "wanted": 1})
            assert row["value_sum"].tolist() == [1] * length


def test_the_room_of_a_shape_that_was_filtered_out_goes_to_new_streams():
    steps = [{"filter": "wanted > 0"}, SUMS, {"rolling": SUMS["rolling"] | {"column": "wanted"}}]
    with open_steps(steps, "cpu", limits=SMALL) as run:
        run([{"value": 1, "wanted": 1}, {"value": [0] * 390, "wanted": 0}])
        assert len(run([{"stream": key, "value": 1, "wanted": 1} for key in range(100)])) == 100
