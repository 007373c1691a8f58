"""`track`, on scenes in which it is known which box is which."""

import cv2
import numpy as np
import pytest

import streamgpu as sg
from tests.steps.references.boxes import as_table, listed
from tests.steps.running import open_steps, run_as_batches


def tracked(scenes, device, **parameters):
    frames, steps = [listed(boxes) for boxes in scenes], [as_table(), {"track": parameters}]
    rows = run_as_batches(steps, frames, ["a"] * len(frames), [len(frames)], device)
    return [row["nms"] for row in rows]


def ids(scenes, device, **parameters):
    return [table["id"].tolist() for table in tracked(scenes, device, **parameters)]


def test_a_box_keeps_its_fields_and_gains_an_id_a_velocity_and_an_age(device):
    tables = tracked([[(10 + 4 * i, 50 - i, 20, 10, 7)] for i in range(4)], device)
    assert tables[0].dtype.names[-6:] == ("score", "label", "id", "vx", "vy", "age")
    assert tables[0].tolist() == [(10, 50, 20, 10, 20, 55, 1, 7, 1, 0, 0, 0)]
    assert tables[3].tolist() == [(22, 47, 20, 10, 32, 52, 1, 7, 1, 4, -1, 3)]


def test_ids_follow_boxes_through_a_crossing_in_any_order(device):
    scenes = [[(9 * i, 0, 12, 12), (94 - 9 * i, 1, 12, 12)][:: (-1) ** i] for i in range(12)]
    assert ids(scenes, device) == [[1, 2], [2, 1]] * 6


@pytest.mark.parametrize(("gap", "expected"), [(4, 1), (5, 2)])
def test_a_track_goes_on_unseen_for_max_unseen_rows(gap, expected, device):
    scenes = [[] if 3 <= i < 3 + gap else [(8 * i, 0, 10, 10)] for i in range(4 + gap)]
    assert ids(scenes, device, max_unseen=4)[-1] == [expected]


def test_distance_and_class_limit_a_match(device):
    jump, relabelled = [[(0, 0, 10, 10)], [(15, 0, 10, 10)]], [[(0, 0, 9, 9, k)] for k in (1, 2, 1)]
    assert (ids(jump, device), ids(jump, device, distance=1.5)) == ([[1], [2]], [[1], [1]])
    assert ids(relabelled, device) == [[1], [1], [1]]
    assert ids(relabelled, device, per_class=True) == [[1], [2], [1]]


def test_a_duplicate_that_was_seen_once_takes_nothing_over(device):
    here, beside = (0, 0, 20, 20), (1, 0, 20, 20)
    assert ids([[here]] * 5 + [[here, beside], [here], [beside]], device)[-2:] == [[1], [1]]


def test_the_longest_unseen_make_room_and_too_many_boxes_are_flagged(device):
    a, b, c = ((100 * i, 0, 10, 10) for i in range(3))
    assert ids([[a], [b], [c], [b], [a]], device, capacity=2) == [[1], [2], [3], [2], [4]]
    with open_steps([as_table(), {"track": {"capacity": 2}}], device) as run:
        [row] = run(listed([a, b, c]))
    assert (row["nms"]["id"].tolist(), row["nms_overflow"]) == ([1, 2], True)


def test_blobs_that_merge_and_part_keep_their_ids(device):
    masks = np.zeros((26, 40, 130), np.uint8)
    for i, mask in enumerate(masks):
        mask[5:22, 4 * i : 4 * i + 16] = mask[12:30, 110 - 4 * i : 126 - 4 * i] = 255
    rows = run_as_batches(["blobs", "track"], list(masks), ["a"] * 26, [26], device)
    assert sum(len(row["blobs"]) == 1 for row in rows) > 3
    assert rows[0]["blobs"][["y", "id"]].tolist() == [(5, 1), (12, 2)]
    assert rows[-1]["blobs"][["y", "id"]].tolist() == [(5, 1), (12, 2)]
    assert rows[-1]["blobs"]["vx"] == pytest.approx([4, -4], abs=0.1)


def crowd(count, rows, seed):
    """Boxes that wander, flicker and often tie, in a new order in each row."""
    random = np.random.default_rng(seed)
    boxes = np.hstack([random.integers(0, 300, (count, 2)), random.integers(8, 30, (count, 2))])
    velocity = random.integers(-3, 4, (count, 2))
    for _ in range(rows):
        boxes[:, :2] += velocity + random.integers(-1, 2, (count, 2))
        yield listed(random.permutation(boxes)[: random.integers(count // 2, count)], count)


def test_a_crowd_gives_the_same_on_each_back_end_in_any_batches(device):
    a, b = list(crowd(400, 8, 0)), list(crowd(400, 8, 1))
    steps = [as_table(capacity=400), {"track": {"capacity": 420}}]
    alone = [run_as_batches(steps, own, ["a"] * 8, [1] * 8, "cpu") for own in (a, b)]
    mixed = [frame for pair in zip(a, b, strict=True) for frame in pair]
    rows = run_as_batches(steps, mixed, list("ab" * 8), [1, 10, 5], device)
    for i, row in enumerate(rows):
        assert row["nms"].tolist() == alone[i % 2][i // 2]["nms"].tolist()
        assert len(set(row["nms"]["id"])) == len(row["nms"])
    assert np.mean(rows[-1]["nms"]["age"] > 0) > 0.8


def test_rows_that_skip_it_are_null_and_age_nothing(device):
    steps = [as_table(), {"track": {"when": "seq % 3 == 0", "into": "t", "max_unseen": 0}}]
    frames = [listed([(i, 0, 10, 10)]) for i in range(4)]
    rows = run_as_batches(steps, frames, ["a"] * 4, [4], device)
    assert (rows[1]["t"], rows[3]["t"][["id", "vx", "age"]].tolist()) == (None, [(1, 3, 1)])


async def test_tracks_outlast_a_restart(tmp_path, device):
    steps, found = [as_table(), "track"], []
    pipeline = sg.Pipeline(steps=steps, state={"path": tmp_path / "state"}, device=device)
    for scenes in [[(90, 90, 9, 9)], [(0, 0, 9, 9)], [(5, 0, 9, 9)]], [[], [(20, 0, 9, 9)]]:
        async with sg.Engine(pipeline) as engine:
            found = [await engine.process(listed(boxes)) for boxes in scenes]
    assert found[-1][0]["nms"][["id", "age"]].tolist() == [(2, 3)]


def test_a_real_car_keeps_one_id(data, device):
    video = cv2.VideoCapture(str(data / "video/car-detection.mp4"))
    frames = [video.read()[1][::4, ::4].copy() for _ in range(105)]
    steps = ["gray", {"threshold": 200}, {"close": 7}, {"blobs": 50}, "track"]
    rows = run_as_batches(steps, frames, ["a"] * 105, [105], device)
    cars = [row["blobs"][row["blobs"]["area"].argmax()] for row in rows[62:100]]
    assert len({car["id"] for car in cars}) == 1
    assert cars[0]["cy"] - cars[-1]["cy"] > 40


def test_it_says_what_it_needs():
    with pytest.raises(sg.Rejected, match="needs a table with x, y, width and height"):
        run_as_batches(["track"], [listed([])], ["a"], [1], "cpu")
