"""What the live page shows of one pipeline. Nothing here runs unless the page asks."""

import time
from collections import deque
from typing import Any, TypeGuard

import cv2
import numpy as np

from streamgpu.engine.assembly import Assembly
from streamgpu.engine.watching.timeline import as_cuda
from streamgpu.engine.watching.viewer import Picture, Table, View
from streamgpu.model.errors import Rejected
from streamgpu.model.image_file import ImageFile
from streamgpu.model.schema import Array
from streamgpu.service.stages import Sample, stages, take_sample

_SPAN = 2  # seconds that rates are taken over
_WIDEST = 640
_BOX, _BOX_COLOR = ("x", "y", "width", "height"), (158, 255, 61)


class Live:
    def __init__(self, assembly: Assembly) -> None:
        self._assembly = assembly
        self._samples: deque[Sample] = deque(maxlen=64)
        self._gpu: dict[str, float] | None = None

    def look(self) -> dict[str, Any]:
        assembly, samples = self._assembly, self._samples
        assembly.core.viewer.look()
        samples.append(now := take_sample(assembly))
        while len(samples) > 2 and samples[1].time < now.time - _SPAN:
            samples.popleft()
        self._time_a_batch()
        routes = assembly.core.route.walk()
        steps = [(placed.id, route.owner) for route in routes for placed in route.steps]
        views = [(name, v) for name, v in list(assembly.core.viewer.views.items()) if v.latest]
        return {
            **stages(assembly, samples[0], now),
            "steps": steps,
            "gpu": self._gpu,
            "streams": [{"key": repr(name), "name": str(name), **_plain(v)} for name, v in views],
        }

    def picture(self, key: str, column: str) -> bytes | None:
        """As a JPEG file, with the boxes of its row."""
        views = list(self._assembly.core.viewer.views.items())
        latest = next((view.latest for name, view in views if repr(name) == key), {})
        if not isinstance(found := latest.get(column), Picture):
            return None
        try:
            pixels = found.pixels.pixels() if isinstance(found.pixels, ImageFile) else found.pixels
        except Rejected:
            return None
        shown, scale = _to_bytes(np.atleast_3d(pixels)[..., :3]), _WIDEST / max(pixels.shape[:2])
        size = [max(round(side * scale), 1) for side in pixels.shape[1::-1]]
        shown = cv2.resize(shown, size, interpolation=cv2.INTER_AREA)
        if shown.ndim == 2 or found.is_rgb:
            shown = cv2.cvtColor(
                shown, cv2.COLOR_GRAY2BGR if shown.ndim == 2 else cv2.COLOR_RGB2BGR
            )
        for table in filter(_has_boxes, latest.values()):
            boxes = np.stack([table.items[field] for field in _BOX], 1)
            boxes = np.nan_to_num(boxes * np.tile(np.divide(size, table.shape[1::-1]), 2))
            for box in boxes.clip(-_WIDEST, 2 * _WIDEST).round().astype(int).tolist():
                cv2.rectangle(shown, box, _BOX_COLOR, 3)
        return cv2.imencode(".jpg", shown, [cv2.IMWRITE_JPEG_QUALITY, 85])[1].tobytes()

    def _time_a_batch(self) -> None:
        """Only one for each look, as timing slows a small batch down."""
        if not (cuda := as_cuda(self._assembly.core.backend)):
            return

        def note(timing: Any) -> None:
            cuda.trace(None)
            spans = {stage: getattr(timing, stage) for stage in ("upload", "kernels", "download")}
            self._gpu = {stage: (end - start) / 1000 for stage, (start, end) in spans.items()}

        cuda.trace(note)


def _plain(view: View) -> dict[str, Any]:
    kinds: dict[str, dict[str, Any]] = {"numbers": {}, "pictures": {}, "boxes": {}, "arrays": {}}
    for name, cell in list(view.latest.items()):
        if isinstance(cell, Picture):
            kinds["pictures"][name] = {"number": cell.number, "shape": cell.shape}
        elif isinstance(cell, Table):
            kinds["numbers"][name] = len(cell.items)
            if _has_boxes(cell):
                kinds["boxes"][name] = len(cell.items)
        elif isinstance(cell, np.ndarray):
            kinds["arrays"][name] = cell.tolist()
        else:
            kinds["numbers"][name] = cell
    return {**kinds, "age": time.monotonic() - view.seen}


def _has_boxes(cell: object) -> TypeGuard[Table]:
    return (
        isinstance(cell, Table)
        and bool(cell.shape)
        and {*_BOX} <= {*(cell.items.dtype.names or ())}
    )


def _to_bytes(pixels: Array) -> Array:
    """Any other type is stretched over its own range. That leaves out an unsigned type's greatest
    value, with which detectors fill the gaps between their modules.
    """
    if pixels.dtype == np.uint8:
        return np.ascontiguousarray(pixels)
    values = (np.abs(pixels) if pixels.dtype.kind == "c" else pixels).astype(np.float64)
    is_unsigned = pixels.dtype.kind == "u"
    usual = values[pixels != np.iinfo(pixels.dtype).max if is_unsigned else np.isfinite(values)]
    low, high = (usual.min(), usual.max()) if usual.size else (0, 0)
    with np.errstate(all="ignore"):
        stretched = np.nan_to_num((values - low) * (255 / ((high - low) or 1)))
    return np.asarray(stretched.clip(0, 255).round(), np.uint8)
