"""A pretrained detector on photographs, against the way that transformers has with it."""

import json
from pathlib import Path

import cv2
import numpy as np
import pytest
from skimage import data as photographs

from tests.steps.models import pretrained_detr
from tests.steps.running import open_steps
from tests.steps.test_infer import MEAN, STD, onnx_device  # noqa: F401

# ruff: noqa: F811 (the fixture above is used as a parameter)

HEIGHT, WIDTH = 320, 480
SHOWN = {"chelsea": "cat", "coffee": "cup", "astronaut": "person"}
SURE, LIKELY = 0.95, 0.7
GREEN = 0, 255, 0

pytestmark = pytest.mark.filterwarnings("ignore::DeprecationWarning", "ignore:(Convert|Export)ing")


@pytest.fixture(scope="module")
def detr(tmp_path_factory):
    """Its file, its labels' file, and for each photograph the name, score and corners of boxes."""
    network, processor, folder = pretrained_detr()
    torch, labels, expected = pytest.importorskip("torch"), Path(folder, "config.json"), {}
    names = json.loads(labels.read_text())["id2label"]
    for name in SHOWN:
        image, size = getattr(photographs, name)(), {"max_height": HEIGHT, "max_width": WIDTH}
        height, width, _ = image.shape
        bar = max(height * WIDTH // HEIGHT - width, 0) // 2
        image = np.pad(image, [(0, 0), (bar, bar), (0, 0)], constant_values=114)
        inputs = processor(images=image, size=size, return_tensors="pt")
        with torch.no_grad():
            outputs = network(**inputs)
        [found] = processor.post_process_object_detection(outputs, LIKELY, [image.shape[:2]])
        found["boxes"][:, ::2] = (found["boxes"][:, ::2] - bar).clip(0, width)
        boxes = zip(*(found[key].tolist() for key in ("labels", "scores", "boxes")), strict=True)
        expected[name] = [(names[str(label)], *rest) for label, *rest in boxes]

    from examples.export_detr import export

    export(network, model := tmp_path_factory.mktemp("detr") / "detr.onnx")
    return model, labels, expected


def overlap(a, b):
    both = np.prod(np.maximum(np.minimum(a[2:], b[2:]) - np.maximum(a[:2], b[:2]), 0))
    return both / (np.prod(np.subtract(a[2:], a[:2])) + np.prod(np.subtract(b[2:], b[:2])) - both)


def test_it_finds_names_and_draws_what_photographs_show(detr, onnx_device):
    model, labels, expected = detr
    steps = [
        {"infer": {"model": model, "mean": MEAN, "std": STD, "method": "area"}},
        {"nms": {"column": "pred_boxes", "logits": "logits", "score": LIKELY, "into": "boxes"}},
        {"names": labels},
        {"draw": {"column": "boxes", "color": GREEN}},
    ]
    with open_steps(steps, onnx_device) as run:
        for name, shown in SHOWN.items():
            frame = np.ascontiguousarray(getattr(photographs, name)()[..., ::-1])
            [row] = run(frame)
            boxes = row["boxes"]
            x, y = boxes["x"], boxes["y"]
            corners = np.stack([x, y, x + boxes["width"], y + boxes["height"]], axis=1)
            found = list(zip(row["names"], boxes["score"], corners, strict=True))
            assert shown in row["names"]
            for some, others in (found, expected[name]), (expected[name], found):
                for label, _, box in (each for each in some if each[1] > SURE):
                    alike = [overlap(box, other) for own, _, other in others if own == label]
                    assert max(alike, default=0) > 0.95, (name, label)
            for left, top, right, bottom in np.rint(corners).astype(int).tolist():
                cv2.rectangle(frame, (left, top, right - left, bottom - top), GREEN, 2)
            np.testing.assert_array_equal(row["data"], frame)
