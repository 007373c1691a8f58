from dataclasses import replace

from pydantic import Field

from streamgpu.compiler.operation import Operation, View
from streamgpu.compiler.step import ImageStep
from streamgpu.model.errors import Rejected
from streamgpu.model.schema import Tensor


class Crop(ImageStep):
    """Cuts out a rectangle. An image that doesn't hold all of it is rejected.

    ```yaml
    - crop: {x: 8, y: 4, width: 32, height: 24}
    ```
    """

    x: int = Field(default=0, ge=0)
    """The left edge."""
    y: int = Field(default=0, ge=0)
    """The top edge."""
    width: int | None = Field(default=None, gt=0)
    """Default: up to the right edge."""
    height: int | None = Field(default=None, gt=0)
    """Default: down to the bottom."""

    def describe(self, image: Tensor) -> Operation:
        rows, columns, _ = image.extent
        right = self.x + self.width if self.width else max(columns, self.x + 1)
        bottom = self.y + self.height if self.height else max(rows, self.y + 1)
        if right > columns or bottom > rows:
            need = f"at least {right} wide and {bottom} high"
            raise Rejected("shape", f"needs an image {need}, got {columns} x {rows}")
        output = replace(image, shape=(bottom - self.y, right - self.x, *image.shape[2:]))
        return Operation.of_views(
            lambda frames: frames[:, self.y : bottom, self.x : right].copy(),
            View("resample.cuh", "crop", output, numbers=(self.x, self.y)),
        )
