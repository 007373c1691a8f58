import math
from itertools import pairwise
from typing import Self

import numpy as np
from pydantic import Field, model_validator

from streamgpu.compiler.operation import THREADS, Kernels, Launch, Operation, each_row
from streamgpu.compiler.scope import Scope
from streamgpu.compiler.step import Step
from streamgpu.model.errors import Rejected
from streamgpu.model.schema import Array, Axis, Tensor

_MOST_BINS = 1 << 20
_BLOCK_ELEMENTS = 32 * THREADS


class Histogram(Step):
    """Counts an array's elements by bin, exactly as `numpy.histogram` does.

    The result, `histogram`, is an int64 array. The last bin includes its upper edge. NaN, and what
    is outside the bins, is not counted.

    ```yaml
    - histogram: {bins: 16, range: [0, 256]}
    ```
    """

    bins: int = Field(default=10, ge=1, le=_MOST_BINS)
    """How many, all of one width."""
    range: tuple[float, float] | None = None
    """From the first bin's lower edge to the last one's upper edge."""
    edges: tuple[float, ...] | None = Field(default=None, min_length=2, max_length=_MOST_BINS)
    """In place of `bins` and `range`: all of the edges."""

    @model_validator(mode="after")
    def _is_coherent(self) -> Self:
        if (self.range is None) == (self.edges is None) or (self.edges and self.bins != 10):
            raise ValueError("needs either `bins` and `range`, or `edges`")
        if any(low >= high for low, high in pairwise(self.range or self.edges or ())):
            raise ValueError(f"`{'range' if self.range else 'edges'}` must go up")
        return self

    def writes(self, column: str) -> tuple[str, ...]:
        return (self.into or self.name(),)

    def build(self, scope: Scope) -> None:
        values = scope.read()
        if values.type.dtype.kind == "b":
            values = scope.cast(values, "uint8")
        given = np.array(self.edges) if self.edges else self.bins
        try:
            with np.errstate(over="raise", invalid="raise"):
                edges = np.histogram_bin_edges(np.zeros(0, values.type.dtype), given, self.range)
        except (ValueError, FloatingPointError):
            cause = f"{values.type.dtype} can't hold {self.bins} different bins in this `range`"
            raise Rejected("dtype", f"{cause}; convert {scope.column}, or use fewer") from None

        def count(row: Array) -> Array:
            return np.histogram(row, given, self.range)[0].astype(np.int64)

        bins, elements = len(edges) - 1, math.prod(values.type.shape)
        blocks = -(-elements // _BLOCK_ELEMENTS)
        counting = bins, "result", "input0", elements, "edges", blocks
        launches = (
            Launch("histogram_clear", bins, (bins, "result")),
            Launch("histogram_count", blocks * THREADS, counting),
        )
        tables = {"edges": edges.astype(np.float64).tobytes()}
        kernels = Kernels("histogram.cu", launches, fused=False, tables=tables)
        result = Tensor(np.dtype(np.int64), (bins,), axis=Axis(None, is_whole=True))
        operation = Operation({"result": result}, each_row(count), kernels)
        scope.write(scope.run(operation, values)["result"])
