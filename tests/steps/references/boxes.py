import numpy as np


def detections(count, classes=5, seed=0):
    """Boxes (cx, cy, width, height) that crowd round a few objects, and scores for each class."""
    random = np.random.default_rng(seed)
    objects = np.hstack([random.uniform(0, 640, (25, 2)), random.uniform(30, 200, (25, 2))])
    boxes = objects[random.integers(0, 25, count)] + random.normal(0, 5, (count, 4))
    return boxes.astype(np.float32), random.random((count, classes), np.float32) ** 8


def as_table(column="data", capacity=300):
    """A step that makes a table of all the boxes from `listed`, in their order."""
    return {"nms": {"layout": "corners", "column": column, "iou": 1, "capacity": capacity}}


def listed(boxes, room=8):
    """From boxes of x, y, width, height and perhaps a label."""
    rows = np.zeros((room, 6), np.float32)
    for row, (x, y, width, height, *label) in zip(rows, boxes, strict=False):
        row[:] = x, y, x + width, y + height, 1, sum(label)
    return rows


OWN_FILES = {"nms": "test_nms.py", "track": "test_track.py", "draw": "test_draw.py"}
EXAMPLES = {"nms": lambda: np.hstack(detections(200)).T}
