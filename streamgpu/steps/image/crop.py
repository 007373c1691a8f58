from dataclasses import replace
from typing import Annotated, Self

import numpy as np
from pydantic import Field, model_validator

from streamgpu.compiler.graph import Value
from streamgpu.compiler.operation import Operation, View
from streamgpu.compiler.scope import Scope
from streamgpu.compiler.settings import FromColumn, Varying
from streamgpu.compiler.step import Step
from streamgpu.model.errors import Rejected
from streamgpu.model.schema import Array

Edge = Varying[Annotated[int, Field(ge=0)]]


class Crop(Step):
    """Cuts out a rectangle. An image that doesn't hold all of it is rejected.

    An edge from a column is rounded, and moved as far as it takes to keep the rectangle inside.

    ```yaml
    - crop: {x: 8, y: 4, width: 32, height: 24}
    ```
    """

    x: Edge = 0
    """The left edge."""
    y: Edge = 0
    """The top edge."""
    width: int | None = Field(default=None, gt=0)
    """Default: up to the right edge."""
    height: int | None = Field(default=None, gt=0)
    """Default: down to the bottom."""

    @model_validator(mode="after")
    def _has_one_size(self) -> Self:
        for edge, size in ("x", "width"), ("y", "height"):
            if isinstance(getattr(self, edge), FromColumn) and not getattr(self, size):
                raise ValueError(f"`{edge}` from a column needs a `{size}`")
        return self

    def build(self, scope: Scope) -> None:
        image = scope.read_image()
        rows, columns, _ = image.type.extent
        x, y = (edge if isinstance(edge, int) else 0 for edge in (self.x, self.y))
        width, height = self.width or max(columns - x, 1), self.height or max(rows - y, 1)
        if x + width > columns or y + height > rows:
            need = f"at least {x + width} wide and {y + height} high"
            raise Rejected("shape", f"needs an image {need}, got {columns} x {rows}")
        output = replace(image.type, shape=(height, width, *image.type.shape[2:]))

        def cut(frames: Array, left: int = x, top: int = y) -> Array:
            return frames[:, top : top + height, left : left + width].copy()

        def cut_each(frames: Array, lefts: Array, tops: Array) -> Array:
            return np.concatenate(list(map(cut, frames[:, None], lefts, tops)))

        if isinstance(self.x, int) and isinstance(self.y, int):
            view = View("resample.cuh", "crop", output, numbers=(x, y))
            scope.write(scope.run(Operation.of_views(cut, view), image)["result"])
            return
        edges = _edge(scope, "x", self.x, columns - width), _edge(scope, "y", self.y, rows - height)
        moving = Operation.of_views(cut_each, View("resample.cuh", "crop_at", output))
        scope.write(scope.run(moving, image, *edges)["result"])


def _edge(scope: Scope, name: str, edge: int | FromColumn, most: int) -> Value:
    """For each row."""
    if isinstance(edge, int):
        return scope.compute(str(edge), np.dtype(np.int32), seq=scope.read("seq"))
    given = scope.parameter(name, edge)
    assert isinstance(given, Value)
    return scope.compute(f"clip(int32(x), 0, {most})", np.dtype(np.int32), x=given)
