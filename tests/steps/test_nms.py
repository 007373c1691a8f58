"""`nms`, held to OpenCV's for each layout."""

from dataclasses import replace

import cv2
import numpy as np
import pytest
from scipy.special import softmax

import streamgpu as sg
from streamgpu.compiler.operation import Operation, View
from streamgpu.compiler.step import Step
from streamgpu.model.schema import Viewport
from tests.steps.references.boxes import detections
from tests.steps.running import open_steps, photograph, run_once


def expected_of(boxes, scores, labels, score=0.25, iou=0.45, per_class=True):
    """From boxes of cx, cy, width and height."""
    rects = np.hstack([boxes[:, :2] - boxes[:, 2:] / 2, boxes[:, 2:]]).astype(float)
    if per_class:  # OpenCV moves the classes apart, which holds only for positive coordinates
        moved = rects + np.array([1000, 1000, 0, 0])
        kept = cv2.dnn.NMSBoxesBatched(moved, scores, labels.tolist(), score, iou)
    else:
        kept = cv2.dnn.NMSBoxes(rects, scores, score, iou)
    return np.column_stack([rects, boxes[:, :2], scores, labels])[list(kept)]


def assert_boxes(table, expected):
    assert table.dtype.names == ("x", "y", "width", "height", "cx", "cy", "score", "label")
    found = np.array(table.tolist()).reshape(-1, 8)
    np.testing.assert_allclose(found[:, :6], expected[:, :6], atol=2e-4)
    np.testing.assert_allclose(found[:, 6:], expected[:, 6:], rtol=1e-6)


def as_corners(boxes, scores, labels):
    half = boxes[:, 2:] / 2
    return np.column_stack([boxes[:, :2] - half, boxes[:, :2] + half, scores, labels])


def in_layout(layout, count, seed):
    """A detector's columns, and the boxes, scores and labels that they mean."""
    boxes, scores = detections(count, seed=seed)
    columns = {"data": np.hstack([boxes, scores]).T}
    if layout == "yolov5":
        factor = np.random.default_rng(seed).random((count, 1), np.float32)
        columns, scores = {"data": np.hstack([boxes, factor, scores])[None]}, scores * factor
    elif layout == "corners":
        columns = {"data": as_corners(boxes, scores.max(axis=1), scores.argmax(axis=1))}
    elif layout == "detr":
        columns = {"data": boxes, "classes": scores * 9}
        scores = softmax(columns["classes"].astype(float), axis=1)[:, :-1].astype(np.float32)
    return columns, (boxes, scores.max(axis=1), scores.argmax(axis=1))


@pytest.mark.parametrize("per_class", [True, False])
@pytest.mark.parametrize(
    ("layout", "count"), [("yolov8", 3001), ("yolov5", 700), ("corners", 300), ("detr", 100)]
)
def test_each_layout_is_recognised_and_gives_opencvs_boxes(layout, count, per_class, device):
    given = [in_layout(layout, count, seed) for seed in range(3)]
    columns = {name: np.stack([own[name] for own, _ in given]) for name in given[0][0]}
    step = {"per_class": per_class, "logits": "classes" if layout == "detr" else None}
    with open_steps([{"nms": step}], device) as run:
        for row, (_, meant) in zip(run.columns(columns), given, strict=True):
            assert 10 < len(row["nms"]) < np.count_nonzero(meant[1] > 0.25)
            assert_boxes(row["nms"], expected_of(*meant, per_class=per_class))


def test_limits_may_differ_by_row_and_the_capacity_keeps_the_best(device):
    columns, meant = in_layout("yolov8", 500, 0)
    limits = [(0.5, 0.1), (0.1, 0.9), (1, 0.5), (0.9, 0.3)]
    expected = [expected_of(*meant, *pair) for pair in limits]
    capacity = len(expected[0])
    step = {"score": {"column": "least"}, "iou": {"column": "most"}, "capacity": capacity}
    least, most = zip(*limits, strict=True)
    with open_steps([{"nms": step}], device) as run:
        rows = run.columns({"data": np.stack([columns["data"]] * 4), "least": least, "most": most})
    assert [row["nms_overflow"] for row in rows] == [False, True, False, False]
    for row, boxes in zip(rows, expected, strict=True):
        assert_boxes(row["nms"], boxes[:capacity])


def test_equal_scores_keep_their_order_and_unusable_boxes_are_left_out(device):
    nan, inf = np.nan, np.inf
    unusable = [[nan, 0, 9, 9, 1, 0], [0, 0, inf, 9, 1, 0], [9, 9, 0, 0, 1, 0], [3, 0, 3, 9, 1, 0]]
    equal = [[x, 0, x + 4, 9, 0.5, 0] for x in (20, 21, 0, 40)]
    given = np.array([*unusable, [0, 0, 9, 9, nan, 0], *equal], np.float32)
    assert run_once(["nms"], given, device)["nms"]["x"].tolist() == [20, 0, 40]
    scores = np.array([[5, 5, 2, 2, nan, 0.5, 0.5], [50, 5, 2, 2, nan, nan, nan]], np.float32)
    assert run_once([{"nms": "yolov8"}], scores.T, device)["nms"]["label"].tolist() == [1]


def test_it_takes_the_tables_of_other_steps(device):
    columns, meant = in_layout("yolov8", 400, 1)
    steps = [{"nms": {"iou": 1, "score": 0.1, "capacity": 400}}, {"nms": {"into": "again"}}]
    assert_boxes(run_once(steps, columns["data"], device)["again"], expected_of(*meant))

    steps = [{"threshold": 150}, "blobs", {"nms": {"iou": 0}}]
    row = run_once(steps, photograph((90, 120)), device)
    rects = row["blobs"][["x", "y", "width", "height"]].tolist()
    kept = cv2.dnn.NMSBoxes(rects, [1.0] * len(rects), 0.25, 0)
    assert 1 < len(kept) < len(rects)
    assert row["nms"][["x", "y", "width", "height"]].tolist() == [rects[i] for i in kept]


class Letterboxed(Step):
    """Marks its column as the result of a model that saw a 1280x720 frame in a square of 640."""

    def build(self, scope):
        given = scope.read()
        seen = replace(given.type, view=Viewport(640, 640, 1280, 720, 0.5, 0.5, 0, 140))
        same = View("picture.cuh", "pointwise", seen, ("[](auto pixel) { return pixel; }",))
        scope.write(scope.run(Operation.of_views(np.copy, same), given)["result"])


@pytest.mark.parametrize("layout", ["yolov8", "detr"])
def test_boxes_are_mapped_to_the_frame_and_clipped(layout, device):
    inside, across, in_padding = [100, 300, 40, 20], [630, 150, 40, 60], [300, 50, 40, 40]
    boxes = np.array([inside, across, in_padding], np.float32)
    scores = np.array([[0.9, 0], [0.8, 0], [0.7, 0]], np.float32)
    columns = {"data": np.hstack([boxes, scores]).T[None]}
    if layout == "detr":
        columns = {"data": boxes[None] / 640, "classes": scores[None]}
    nms = sg.steps.Nms(layout, logits="classes" if layout == "detr" else None)
    with open_steps([Letterboxed(), nms], device) as run:
        [row] = run.columns(columns)
    expected = [(160, 300, 80, 40, 200, 320), (1220, 0, 60, 80, 1250, 40)]
    np.testing.assert_allclose(np.array(row["nms"].tolist())[:, :6], expected, atol=1e-3)


@pytest.mark.parametrize(
    ("step", "shape", "message"),
    [
        ("corners", (9, 7), r"the layout corners needs \[boxes, 6\], but data is float32\[9, 7\]"),
        ({}, (48, 64, 3), "set `layout` or `column`"),
        ({}, (9,), "set `layout` or `column`"),
        ({"logits": "seq"}, (9, 4), r"needs logits of \[9, classes \+ 1\], but seq is int64"),
    ],
)
def test_a_wrong_shape_is_explained(step, shape, message):
    with pytest.raises(sg.Rejected, match=message):
        run_once([{"nms": step}], np.zeros(shape, np.float32), "cpu")


def test_detr_needs_logits():
    with pytest.raises(ValueError, match="the layout detr needs `logits`"):
        sg.steps.Nms("detr")
