"""The built-in steps. In a config, each goes by its name in lower case."""

from streamgpu.steps.expr import Expr
from streamgpu.steps.image.background import Background
from streamgpu.steps.image.blobs import Blobs
from streamgpu.steps.image.crop import Crop
from streamgpu.steps.image.encode import Encode
from streamgpu.steps.image.gaussian import Gaussian
from streamgpu.steps.image.gray import Gray
from streamgpu.steps.image.morphology import Close, Dilate, Erode, Open
from streamgpu.steps.image.resize import Resize
from streamgpu.steps.image.stats import Stats
from streamgpu.steps.image.threshold import Threshold
from streamgpu.steps.records.filter import Filter
from streamgpu.steps.records.window import Window

__all__ = [
    "Background",
    "Blobs",
    "Close",
    "Crop",
    "Dilate",
    "Encode",
    "Erode",
    "Expr",
    "Filter",
    "Gaussian",
    "Gray",
    "Open",
    "Resize",
    "Stats",
    "Threshold",
    "Window",
]
