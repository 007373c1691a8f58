import numpy as np
from pydantic import Field

from streamgpu.compiler.operation import Kernels, Launch, Operation, State, c_type
from streamgpu.compiler.step import ImageStep
from streamgpu.model.schema import Array, Tensor
from streamgpu.steps.image.precision import real_type


class Background(ImageStep):
    """Marks with 255 the pixels that differ from their stream's running average, in any channel.

    Each frame is compared first and averaged in afterwards. A stream's first frame becomes the
    average, as does the first after a change of size or type. Both back ends give identical masks.

    ```yaml
    - background: {rate: 0.02, threshold: 25, into: mask}
    ```
    """

    main = "rate"

    rate: float = Field(default=0.02, ge=0, le=1)
    """The weight of each new frame in the average."""
    threshold: float = Field(default=25, ge=0)
    """A pixel is marked if it differs by more than this."""

    def describe(self, image: Tensor) -> Operation:
        real = real_type(image)
        arguments = "result", "model", float(self.rate), float(self.threshold)
        launch = Launch("background", "tiles", arguments, per="stream")
        return Operation(
            {"result": Tensor.of(np.uint8, *image.shape[:2])},
            self._cpu,
            Kernels("background.cu", (launch,), {"Real": c_type(real)}),
            # Bytes of 255 are NaN, which marks what hasn't been seen.
            State((("model", Tensor(real, image.shape)),), fill=255, bound_to=image),
        )

    def _cpu(self, frames: Array, slots: Array, model: Array) -> Array:
        masks = np.empty(frames.shape[:3], np.uint8)
        for frame, slot, mask in zip(frames, slots, masks, strict=True):
            mean = model[slot]
            with np.errstate(all="ignore"):
                difference = frame - mean
                moved = np.abs(difference) > self.threshold
                if frame.dtype.kind == "f" or np.isnan(mean.flat[0]):
                    unusable = ~np.isfinite(difference)
                    np.copyto(mean, frame, where=unusable & np.isfinite(frame))
                    difference[unusable] = 0
            difference *= self.rate
            mean += difference
            np.multiply(moved.any(axis=2) if moved.ndim == 3 else moved, np.uint8(255), out=mask)
        return masks
