"""The view that the filters of `stencil.cuh` share."""

from typing import Literal

from streamgpu.compiler.operation import WIDE, View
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
    margins = -(-(width // 2) // WIDE) * WIDE + (width - 1) // 2
    return View(
        "stencil.cuh",
        f"{function}<{width}, {height}, {options}>",
        output,
        (table,),
        reach=lambda across, down: (across + margins, down + height - 1),
        border=border,
        rereads=True,
    )
