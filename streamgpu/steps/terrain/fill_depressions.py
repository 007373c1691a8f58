import math
from dataclasses import replace
from typing import Annotated, Literal

import numpy as np
from pydantic import Field

from streamgpu.compiler.opaque import DeviceArray, Opaque, Queue
from streamgpu.compiler.operation import THREADS, Call, Kernels, Launch, Operation, c_type
from streamgpu.compiler.scope import Scope
from streamgpu.compiler.settings import Varying
from streamgpu.compiler.step import Step
from streamgpu.model.errors import Rejected
from streamgpu.model.schema import Array, Tensor
from streamgpu.steps.image.precision import real_type
from streamgpu.steps.terrain.lakes import water_levels

_SIDE = 64
_ROUNDS = 16  # between the host's looks at whether any tile is awake; an even number


class FillDepressions(Step):
    """Raises a terrain to the lowest surface from which all water drains (Planchon and Darboux).

    Water leaves at the border, and into cells without data, which stay as they are. The result is
    exact: without `epsilon` it is scikit-image's `reconstruction` by erosion, in the terrain's own
    type. With `epsilon`, integers of up to 16 bits become float32, and wider ones float64.

    ```yaml
    - fill_depressions: {neighbors: 8, ignore: -9999}
    ```
    """

    neighbors: Literal[4, 8] = 8
    """How many cells water can flow to from each."""
    epsilon: Varying[Annotated[float, Field(ge=0)]] = 0
    """The least that each cell is above one of its neighbours, so that lakes slope to their
    outlets. Where it is too small to change a float, the next float is taken."""
    ignore: Varying[Annotated[float, Field(allow_inf_nan=True)]] | None = None
    """A height that means no data, as NaN and minus infinity always do."""

    def build(self, scope: Scope) -> None:
        terrain = scope.read_image()
        if terrain.type.extent[2] > 1:
            need = f"needs one height for each cell, but {scope.column} is {terrain.type}"
            raise Rejected("shape", f"{need}; make it one channel first, as `gray` does")
        no_data = math.nan if self.ignore is None else self.ignore
        operation = self._operation(terrain.type)
        scope.write(scope.run(operation, terrain, epsilon=self.epsilon, no_data=no_data)["result"])

    def _operation(self, terrain: Tensor) -> Operation:
        (height, width, _), real, slopes = terrain.extent, real_type(terrain), self.epsilon != 0
        result = replace(terrain, dtype=real) if slopes else terrain

        def cpu(terrains: Array, epsilon: Array, no_data: Array) -> Array:
            filled = terrains.reshape(-1, height, width).astype(result.dtype)
            with np.errstate(over="ignore"):
                rises, blanks = np.fmax(epsilon, 0).astype(real), no_data.astype(real)
            for heights, rise, blank in zip(filled, rises, blanks, strict=True):
                ground = heights.astype(real)
                ground[np.isnan(ground) | (ground == blank)] = -np.inf
                water = water_levels(ground, self.neighbors, rise)
                np.copyto(heights, water, "unsafe", where=water > ground)
            return filled

        tiles = -(-height // _SIDE) * -(-width // _SIDE)
        layout = width, height, "ground", "water", "awake"
        rounds = tuple(
            Launch("depressions_drain", tiles * THREADS, (*layout, "epsilon", number % 2))
            for number in range(_ROUNDS)
        )
        launches = (
            Launch("depressions_flood", "tiles", (*layout, "no_data", "result")),
            Call(Opaque(_drain, ("awake",)), rounds),
            Launch("depressions_fill", "tiles", (*layout, "result")),
        )
        constants: dict[str, str | int] = {"Real": c_type(real), "Result": c_type(result.dtype)}
        constants |= {"SIDE": _SIDE, "NEIGHBORS": self.neighbors, "SLOPES": slopes}
        scratch = dict.fromkeys(("ground", "water"), Tensor.of(real, height, width))
        scratch["awake"] = Tensor.of(bool, 2, tiles)
        kernels = Kernels("depressions.cu", launches, constants, scratch)
        return Operation({"result": result}, cpu, kernels)


def _drain(queue: Queue, awake: DeviceArray) -> None:
    rows = queue.chosen()
    while len(rows):
        queue.launch()
        rows = rows[queue.read(awake)[rows].any(axis=(1, 2))]
