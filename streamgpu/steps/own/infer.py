import re
from collections.abc import Callable
from dataclasses import replace
from functools import cached_property, lru_cache
from pathlib import Path
from typing import Annotated, Literal, Self

import numpy as np
from pydantic import Field, model_validator

from streamgpu.compiler.graph import Value
from streamgpu.compiler.scope import Scope
from streamgpu.compiler.settings import Name, OneOrMore
from streamgpu.compiler.step import Step
from streamgpu.model.errors import Rejected, suggest
from streamgpu.model.schema import Color, DType, Tensor, Viewport, need_colors
from streamgpu.steps.own.calling import call
from streamgpu.steps.own.halves import BITS, HALF, from_half, to_half
from streamgpu.steps.own.model import Model, ModelFile, Port, Saved
from streamgpu.steps.own.model_input import Canvas, Fit
from streamgpu.steps.own.onnx_model import OnnxModel
from streamgpu.steps.own.torch_model import TorchModel

_KINDS: dict[str, Callable[[Path], Model]]
_KINDS = {".onnx": OnnxModel, ".ort": OnnxModel, ".pt2": TorchModel}


class Infer(Step):
    """Runs an ONNX model or an exported PyTorch program, on rows of all streams at once.

    If the model takes images, each frame is resized, placed, scaled and laid out for it. Any other
    column goes in as it is. One output is called `infer`, and several keep the model's names.
    See [models](own-code.md#infer).

    ```yaml
    - infer: {model: classifier.onnx, fit: crop, mean: 0.5, std: 0.5}
    - softmax
    - top_k: 5
    ```
    """

    main = "model"

    model: ModelFile
    """A `.onnx` file, or a `.pt2` from `torch.export.save`. Its first axis is the batch."""
    width: int | None = Field(default=None, gt=0, le=1 << 14)
    """For a model that takes any size. Default: the frame's."""
    height: int | None = Field(default=None, gt=0, le=1 << 14)
    """The same."""
    fit: Fit = "letterbox"
    """`letterbox` pads the frame's sides or ends, and `crop` cuts them off."""
    method: Literal["nearest", "linear", "cubic", "area"] = "linear"
    """As for `resize`."""
    fill: float = 114
    """The value of the bars, as a frame's pixel."""
    color: Color = "rgb"
    """The order that the model takes."""
    scale: float | None = Field(default=None, gt=0)
    """Each pixel becomes `(pixel * scale - mean) / std`. Default: what gives 0 to 1, if the frame
    has integers and the model floats; else 1."""
    mean: OneOrMore[float] = Field(default=(0,), min_length=1, max_length=3)
    """One, or one for each of the model's channels."""
    std: OneOrMore[Annotated[float, Field(gt=0)]] = Field(default=(1,), min_length=1, max_length=3)
    """The same."""
    outputs: dict[Name, str | int] | None = Field(default=None, min_length=1)
    """For each column to write, the model's output, by name or number. Default: all."""

    @model_validator(mode="after")
    def _fits_its_model(self) -> Self:
        if self.into and (self.outputs or len(self._written) > 1):
            names = ", ".join(self._loaded.outputs)
            raise ValueError(
                f"name the results in `outputs`, without `into`; the model has {names}"
            )
        ports = self._loaded.inputs.values()
        if self._written and all(None not in port.shape for port in ports):
            _results(self._loaded, *(Tensor.of(p.dtype, *filter(None, p.shape)) for p in ports))
        return self

    @cached_property
    def _loaded(self) -> Model:
        return _load(self.model)

    @cached_property
    def _written(self) -> dict[str, int]:
        """Each column's place among the model's outputs."""
        names = list(self._loaded.outputs)
        if not self.outputs:
            if len(names) == 1:
                return {self.into or self.name(): 0}
            return {_column_name(name): i for i, name in enumerate(names)}
        places: dict[str | int, int] = {key: i for i, name in enumerate(names) for key in (name, i)}
        if unknown := [given for given in self.outputs.values() if given not in places]:
            hint = suggest(str(unknown[0]), names)
            raise ValueError(f"the model has no output {unknown[0]!r}; {hint}")
        return {column: places[given] for column, given in self.outputs.items()}

    def reads(self, column: str) -> tuple[str, ...]:
        return column, *list(self._loaded.inputs)[1:]

    def writes(self, column: str) -> tuple[str, ...]:
        return tuple(self._written)

    def files(self) -> tuple[Path, ...]:
        return self.model.files

    def build(self, scope: Scope) -> None:
        model, ports = self._loaded, list(self._loaded.inputs.values())
        view, inputs = None, list[Value]()
        for name, port in zip(self.reads(scope.column), ports, strict=True):
            given = scope.read(name)
            if not inputs and given.type.is_image and (canvas := self._canvas(port, given.type)):
                view = canvas.viewport(given.type, self.fit)
                given = self._painted(scope, canvas, view)
            elif not inputs and (self.scale or any(self.mean) or {*self.std} != {1}):
                problem = f"{name} is {given.type} and goes in as it is, for a model of {port}"
                fix = "`scale`, `mean` and `std` are for images, so use expr"
                raise Rejected("shape", f"{problem}; {fix}")
            inputs.append(_as_input(scope, name, given, port))
        pairs = zip(ports, inputs, strict=True)
        types = _results(model, *(Tensor(port.dtype, value.type.shape) for port, value in pairs))
        held = [replace(t, dtype=BITS if t.dtype == HALF else t.dtype, view=view) for t in types]
        results = call(scope, model, inputs, held)
        for name, i in self._written.items():
            scope.write(
                from_half(scope, results[i]) if types[i].dtype == HALF else results[i], name
            )

    def _canvas(self, port: Port, frame: Tensor) -> Canvas | None:
        """If the model takes images."""
        if len(port.shape) != 3 or not {port.shape[0], port.shape[2]} & {1, 3}:
            return None
        if (is_planar := port.shape[0] in (1, 3)) and port.shape == frame.shape:
            return None  # it has its planes first already
        planes, height, width = port.shape if is_planar else (port.shape[2], *port.shape[:2])
        for name, own, given in ("width", width, self.width), ("height", height, self.height):
            if own and given and own != given:
                raise Rejected("shape", f"the {name} is {given}, but the model takes {port}")
        width, height = (
            width or self.width or frame.shape[1],
            height or self.height or frame.shape[0],
        )
        return Canvas(width, height, planes or 3, is_planar, _plain(port.dtype), self.color)

    def _painted(self, scope: Scope, canvas: Canvas, view: Viewport) -> Value:
        image = scope.read_image()
        need_colors(image.type, scope.column)
        if canvas.planes < max(len(self.mean), len(self.std)) or 2 in map(
            len, (self.mean, self.std)
        ):
            raise Rejected("shape", f"`mean` and `std` need 1 or {canvas.planes} numbers each")
        is_narrowed = image.type.dtype.kind in "iu" and canvas.dtype.kind == "f"
        scale = self.scale or (1 / np.iinfo(image.type.dtype).max if is_narrowed else 1)
        mean, std = (np.broadcast_to(each, canvas.planes) for each in (self.mean, self.std))
        terms = np.array([scale / std, -mean / std], np.float32)
        return canvas.paint(scope, image, view, self.method, terms, self.fill)


@lru_cache(maxsize=4)
def _load(saved: Saved) -> Model:
    """A reload finds an unchanged file here."""
    if (path := saved.path).suffix.lower() not in _KINDS:
        raise ValueError(f"{path.name} must be a .onnx file, or a .pt2 from torch.export.save")
    return _KINDS[path.suffix.lower()](path)


@lru_cache(maxsize=4)
def _results(model: Model, *inputs: Tensor) -> list[Tensor]:
    """It runs the model, and frames of all sizes usually come to the same input."""
    return model.results(inputs)


def _plain(dtype: DType) -> DType:
    return np.dtype(np.float32) if dtype == HALF else dtype


def _column_name(output: str) -> str:
    """One that an expression can read."""
    return re.sub(r"\W", "_", f"infer_{output}" if output[:1].isdigit() else output)


def _as_input(scope: Scope, name: str, given: Value, port: Port) -> Value:
    if not port.fits(given.type.shape):
        raise Rejected("shape", f"{name} is {given.type}, but the model takes {port} for each row")
    given = scope.cast(given, _plain(port.dtype).name)
    return to_half(scope, given) if port.dtype == HALF else given
