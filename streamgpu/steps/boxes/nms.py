from functools import partial
from typing import Annotated, Self

import numpy as np
from pydantic import Field, model_validator

from streamgpu.compiler.operation import THREADS, Kernels, Launch, Operation
from streamgpu.compiler.scope import Scope
from streamgpu.compiler.settings import Name, Varying
from streamgpu.compiler.step import Step
from streamgpu.model.errors import Rejected
from streamgpu.model.schema import Array, Tensor, Viewport
from streamgpu.steps.boxes.detectors import Detector, Layout, from_arrays, from_table

_FLOATS = ("x", "y", "width", "height", "cx", "cy", "score")
_DETECTION = np.dtype([*((name, "f4") for name in _FLOATS), ("label", "i4")])
_CANDIDATE_BYTES = 32


class Nms(Step):
    """Picks the best of a detector's overlapping boxes, as `cv2.dnn.NMSBoxesBatched` does.

    The result, `nms`, is a table of `x`, `y`, `width`, `height`, the centre `cx`, `cy`, `score` and
    `label`, best first. After `infer`, boxes are in the frame's pixels, and clipped to it. Those
    that are empty or not finite are left out. It computes in float32, so an overlap within 1e-6 of
    the limit may be judged otherwise than by OpenCV.

    | `layout` | the column | for each box |
    |---|---|---|
    | `yolov8` | [4 + classes, boxes] | cx, cy, width, height, and a score for each class |
    | `yolov5` | [boxes, 5 + classes] | the same, with a factor on the scores before them |
    | `corners` | [boxes, 6] | x1, y1, x2, y2, score, label |
    | `detr` | [boxes, 4] | cx, cy, width, height, as shares of the model's input; needs `logits` |

    It also takes a table of boxes, in which a missing `score` is 1, and a missing `label` 0.

    ```yaml
    - nms: {layout: yolov8, score: 0.4, into: boxes}
    ```
    """

    main = "layout"

    layout: Layout | None = None
    """Default: `detr` with `logits`; `corners` for up to 1000 boxes of 6 numbers; else `yolov8` or
    `yolov5`, whichever has the boxes along the longer axis."""
    logits: Name | None = None
    """For `detr`: a column of [boxes, classes + 1], before softmax. The last class is no object."""
    score: Varying[Annotated[float, Field(ge=0)]] = 0.25
    """A box needs a higher score than this, in its best class."""
    iou: Varying[Annotated[float, Field(ge=0, le=1)]] = 0.45
    """A box is left out if its intersection over union with a better one is more than this."""
    per_class: bool = True
    """Only boxes of the same label suppress each other."""
    capacity: int = Field(default=300, ge=1, le=1 << 14)
    """The most for one row. Past it the best are kept, and `<name>_overflow` is true."""

    @model_validator(mode="after")
    def _has_logits_for_detr(self) -> Self:
        if self.layout and (self.layout == "detr") != bool(self.logits):
            raise ValueError("the layout detr needs `logits`, and the others take none")
        return self

    def reads(self, column: str) -> tuple[str, ...]:
        return (column, self.logits) if self.logits else (column,)

    def writes(self, column: str) -> tuple[str, ...]:
        return (self.into or self.name(),)

    def build(self, scope: Scope) -> None:
        given = scope.binding().values.type
        if given.is_table and (self.layout or self.logits):
            raise Rejected("dtype", f"{scope.column} is a table; leave out `layout` and `logits`")
        detector = (
            from_table(scope) if given.is_table else from_arrays(scope, self.layout, self.logits)
        )
        mapping = _mapping(given.view, is_relative=bool(self.logits))
        candidates = "lists", "counts", detector.count, "mapping", "least"
        selection = "overlap", int(self.per_class), "table", "found", self.capacity
        launches = (
            Launch("nms_clear", 1, ("counts",)),
            Launch("nms_offer", detector.count, (*candidates, *detector.arguments)),
            Launch("nms_select", THREADS, (*candidates, *selection)),
        )
        lists = Tensor.of(np.uint8, detector.count, _CANDIDATE_BYTES)
        scratch = {"lists": lists, "counts": Tensor.of(np.int32)}
        tables = {"mapping": mapping.tobytes()}
        operation = Operation(
            {"table": Tensor.of(_DETECTION, self.capacity), "found": Tensor.of(np.int32)},
            partial(self._cpu, detector, mapping),
            Kernels(detector.file, launches, detector.constants, scratch, False, tables),
        )
        result = scope.run(operation, *detector.inputs, least=self.score, overlap=self.iou)
        scope.write(result["table"], length=result["found"])

    @np.errstate(all="ignore")
    def _cpu(
        self, detector: Detector, mapping: Array, *inputs: Array, least: Array, overlap: Array
    ) -> tuple[Array, Array]:
        tables = np.zeros((len(least), self.capacity), _DETECTION)
        found = np.zeros(len(least), np.int32)
        scale, offset, low, high = np.tile(mapping, (2, 1)).T[..., None]
        for row, score in enumerate(np.maximum(least, 0).astype(np.float32)):
            corners, scores, labels = detector.decode(score, *(given[row] for given in inputs))
            mapped = np.clip(corners * scale + offset, low, high)
            is_real = np.isfinite(_area(corners)) & (mapped[2:] > mapped[:2]).all(axis=0)
            order = np.flatnonzero(is_real & (scores > score))
            order = order[np.argsort(-scores[order], kind="stable")]
            kept = order[self._select(corners[:, order], labels[order], np.float32(overlap[row]))]
            found[row], kept = len(kept), kept[: self.capacity]
            start, end = mapped[:2, kept], mapped[2:, kept]
            fields = *start, *(end - start), *(start + end) / 2, scores[kept], labels[kept]
            for name, values in zip((*_FLOATS, "label"), fields, strict=True):
                tables[name][row, : len(kept)] = values
        return tables, found

    def _select(self, corners: Array, labels: Array, overlap: np.float32) -> list[int]:
        """Of boxes that are best first. It stops one past the capacity."""
        kept: list[int] = []
        left, areas = np.arange(len(labels)), _area(corners)
        while len(left) and len(kept) <= self.capacity:
            best, left = left[0], left[1:]
            kept.append(best)
            rivals = np.flatnonzero(labels[left] == labels[best]) if self.per_class else slice(None)
            own, others = corners[:, best, None], corners[:, left[rivals]]
            sides = np.minimum(own[2:], others[2:]) - np.maximum(own[:2], others[:2])
            both, stays = sides[0] * sides[1], np.ones(len(left), bool)
            is_close = both / (areas[best] + areas[left[rivals]] - both) > overlap
            stays[rivals] = ~(is_close & (sides > 0).all(axis=0))
            left = left[stays]
        return kept


def _area(corners: Array) -> Array:
    return np.asarray((corners[2] - corners[0]) * (corners[3] - corners[1]))


def _mapping(view: Viewport | None, is_relative: bool) -> Array:
    """For x and for y: a scale and an offset to the frame's pixels, and its two edges."""
    if not view:
        return np.array([[1, 0, -np.inf, np.inf]] * 2, np.float32)
    x = view.width, view.scale_x, view.offset_x, view.frame_width
    y = view.height, view.scale_y, view.offset_y, view.frame_height
    sides = [
        [(model if is_relative else 1) / scale, -offset / scale, 0, frame]
        for model, scale, offset, frame in (x, y)
    ]
    return np.array(sides, np.float32)
