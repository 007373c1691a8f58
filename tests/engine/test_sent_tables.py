"""Tables that come from a sender or an earlier plan, whose room differs in every message."""

import numpy as np
import pytest

from streamgpu.engine.admitting import plans
from streamgpu.model.batch import Batch, Column
from streamgpu.model.message import Message
from tests.steps.running import open_steps

POINT = np.dtype([("z", "f4"), ("ring", "u1"), ("normal", "f4", 3)])


@pytest.fixture
def made(monkeypatch):
    """The plans, as they are made."""
    made, make_plan = [], plans.make_plan

    def counted(*arguments, **options):
        made.append(make_plan(*arguments, **options))
        return made[-1]

    monkeypatch.setattr(plans, "make_plan", counted)
    return made


def cloud(count, seed=0):
    points, chance = np.zeros(count, POINT), np.random.default_rng([count, seed])
    points["z"], points["ring"] = chance.integers(-9, 9, count), chance.integers(0, 4, count)
    points["normal"] = chance.integers(-9, 9, (count, 3))
    return points


def tables(*rows):
    """With just the room that the longest needs, as results have."""
    values = np.zeros((len(rows), max(map(len, rows))), POINT)
    for table, items in zip(values, rows, strict=True):
        table[: len(items)] = items
    return Column(values, length=np.array([len(items) for items in rows], np.int32))


def message(**columns):
    return Message(Batch(len(next(iter(columns.values())).values), columns))


@pytest.mark.parametrize("form", [tables, lambda points: Column(points[None])])
def test_clouds_of_any_size_share_a_few_plans(form, device, made):
    steps = [{"expr": "low = points[points.z < 1]"}, {"expr": "depth = sum(low.z) + len(points)"}]
    with open_steps(steps, device, ["points", "low", "depth"]) as run:
        for points in map(cloud, range(33, 129)):
            [row] = run._run(message(points=form(points)))
            low = points[points["z"] < 1]
            assert np.array_equal(row["points"], points) and np.array_equal(row["low"], low)
            assert row["depth"] == low["z"].sum() + len(points)
    assert len(made) == 2


def test_so_do_a_steps_tables_after_key(made):
    steps = [{"blobs": {"into": "dots"}}, {"key": "site"}, {"expr": "right = max(dots.x)"}]
    with open_steps(steps, "cpu") as run:
        for count in range(17, 33):
            frame = np.zeros((3, 80), np.uint8)
            frame[1, : 2 * count : 2] = 255
            [row] = run(frame, site="yard")
            assert (len(row["dots"]), row["right"]) == (count, 2 * count - 2)
    assert len(made) == 2


@pytest.mark.parametrize(("first", "second"), [(3, 3), (20, 3), (3, 20), (0, 9)])
def test_two_tables_go_together_whatever_the_other_rows_hold(first, second, device):
    a, b = cloud(3), cloud(3, seed=1)
    texts = {
        "rise": "a.z - b.z",
        "turn": "a.normal - b.normal",
        "above": "a[b.z > 0]",
        "by": "bincount(a.ring, b.z, minlength=4)",
    }
    steps = [{"expr": f"{name} = {text}"} for name, text in texts.items()]
    with open_steps(steps, device, list(texts)) as run:
        row, other = run._run(message(a=tables(a, cloud(first)), b=tables(b, cloud(second))))
    assert row["rise"]["value"].tolist() == (a["z"] - b["z"]).tolist()
    assert row["turn"]["value"].tolist() == (a["normal"] - b["normal"]).tolist()
    assert np.array_equal(row["above"], a[b["z"] > 0])
    assert row["by"].tolist() == np.bincount(a["ring"], b["z"], 4).tolist()
    assert {other[name] is None for name in texts} == {first != second}


def test_a_padded_table_counts_as_waiting_memory():
    points = cloud((1 << 16) + 1)
    with open_steps([{"expr": "n = sum(points.z)"}], "cpu") as run:
        [job] = run._admission.admit(message(points=tables(points)), "lidar", direct=True).jobs
    held = [*job.inputs.values(), job.batch.columns["points"].values]
    assert 0 < job.nbytes - sum(array.nbytes for array in held) < 4096
