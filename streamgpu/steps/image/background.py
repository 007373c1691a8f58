from typing import Annotated

import numpy as np
from pydantic import Field

from streamgpu.compiler.operation import Kernels, Launch, Operation, State, c_type
from streamgpu.compiler.scope import Scope
from streamgpu.compiler.settings import Varying
from streamgpu.compiler.step import Step
from streamgpu.model.schema import Array, Tensor
from streamgpu.steps.image.precision import real_type


class Background(Step):
    """Marks with 255 the pixels that differ from their stream's running average, in any channel.

    Each frame is compared first and averaged in afterwards. A stream's first frame becomes the
    average, as does the first after a change of size or type. Both back ends give identical masks.

    ```yaml
    - background: {rate: 0.02, threshold: 25, into: mask}
    ```
    """

    main = "rate"

    rate: Varying[Annotated[float, Field(ge=0, le=1)]] = 0.02
    """The weight of each new frame in the average."""
    threshold: Varying[Annotated[float, Field(ge=0)]] = 25
    """A pixel is marked if it differs by more than this."""

    def build(self, scope: Scope) -> None:
        image = scope.read_image()
        operation = self._operation(image.type)
        scope.write(scope.run(operation, image, rate=self.rate, level=self.threshold)["result"])

    def _operation(self, image: Tensor) -> Operation:
        real = real_type(image)
        arguments = "result", "model", "rate", "level"
        launch = Launch("background", "tiles", arguments, per="stream")
        return Operation(
            {"result": Tensor.of(np.uint8, *image.shape[:2])},
            self._cpu,
            Kernels("background.cu", (launch,), {"Real": c_type(real)}),
            # Bytes of 255 are NaN, which marks what hasn't been seen.
            State((("model", Tensor(real, image.shape)),), fill=255, bound_to=image),
        )

    def _cpu(self, frames: Array, rate: Array, level: Array, slots: Array, model: Array) -> Array:
        masks = np.empty(frames.shape[:3], np.uint8)
        weights = np.fmin(np.fmax(rate, 0), 1)
        for row, (frame, mask) in enumerate(zip(frames, masks, strict=True)):
            mean = model[slots[row]]
            with np.errstate(all="ignore"):
                difference = frame - mean
                moved = np.abs(difference) > float(level[row])
                if frame.dtype.kind == "f" or np.isnan(mean.flat[0]):
                    unusable = ~np.isfinite(difference)
                    np.copyto(mean, frame, where=unusable & np.isfinite(frame))
                    difference[unusable] = 0
            difference *= float(weights[row])
            mean += difference
            np.multiply(moved.any(axis=2) if moved.ndim == 3 else moved, np.uint8(255), out=mask)
        return masks
