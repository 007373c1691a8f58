"""The view that the filters of `stencil.cuh` share."""

from typing import Literal

from streamgpu.compiler.operation import View
from streamgpu.model.schema import Tensor


def stencil(
    function: str,
    size: tuple[int, int],
    options: str,
    table: str,
    output: Tensor,
    border: Literal["Reflect", "Replicate"],
) -> View:
    """`function<width, height, options>(table)`, over a neighbourhood of `size`."""
    width, height = size
    return View(
        "stencil.cuh",
        f"{function}<{width}, {height}, {options}>",
        output,
        (table,),
        reach=lambda across, down: (across + width - 1, down + height - 1),
        border=border,
        rereads=True,
    )
