"""What the live page shows of one pipeline. Nothing here runs unless the page asks."""

import time
from collections import deque
from typing import Any

import cv2
import numpy as np

from streamgpu.engine.assembly import Assembly
from streamgpu.engine.timeline import as_cuda
from streamgpu.engine.viewer import Picture, Table, View
from streamgpu.model.errors import Rejected
from streamgpu.model.image_file import ImageFile
from streamgpu.model.schema import Array
from streamgpu.service.stages import Sample, stages, take_sample

_SPAN = 2  # seconds that rates are taken over
_WIDEST = 640
_BOX = ("x", "y", "width", "height")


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
        """As a JPEG file."""
        views = list(self._assembly.core.viewer.views.items())
        found = next((view.latest.get(column) for name, view in views if repr(name) == key), None)
        if not isinstance(found, Picture):
            return None
        try:
            pixels = found.pixels.pixels() if isinstance(found.pixels, ImageFile) else found.pixels
        except Rejected:
            return None
        shown = _to_bytes(pixels if pixels.ndim == 2 else pixels[..., :3])
        if (scale := _WIDEST / max(shown.shape[:2])) < 1:
            size = [max(round(side * scale), 1) for side in shown.shape[1::-1]]
            shown = cv2.resize(shown, size, interpolation=cv2.INTER_AREA)
        shown = shown[..., ::-1] if found.is_rgb and shown.ndim == 3 else shown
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
            if cell.shape and set(_BOX) <= set(cell.items.dtype.names or ()):
                boxes = np.stack([cell.items[field] for field in _BOX], 1)
                kinds["boxes"][name] = (boxes / np.tile(cell.shape[1::-1], 2)).tolist()
        elif isinstance(cell, np.ndarray):
            kinds["arrays"][name] = cell.tolist()
        else:
            kinds["numbers"][name] = cell
    return {**kinds, "age": time.monotonic() - view.seen}


def _to_bytes(pixels: Array) -> Array:
    """Any other type is stretched over its own range."""
    if pixels.dtype == np.uint8:
        return np.ascontiguousarray(pixels)
    values = (np.abs(pixels) if pixels.dtype.kind == "c" else pixels).astype(np.float64)
    finite = values[np.isfinite(values)]
    low, high = (finite.min(), finite.max()) if finite.size else (0, 0)
    with np.errstate(all="ignore"):
        stretched = np.nan_to_num((values - low) * (255 / ((high - low) or 1)))
    return np.asarray(stretched.clip(0, 255).round(), np.uint8)
