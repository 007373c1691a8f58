import numpy as np

from streamgpu.compiler.expression import parse
from streamgpu.compiler.scope import Scope
from streamgpu.compiler.settings import FromColumn, Varying
from streamgpu.compiler.step import Step


class Threshold(Step):
    """Gives a uint8 mask: 255 where a value is above the level, and 0 elsewhere. It is exact.

    ```yaml
    - threshold: {above: 128}
    ```
    """

    main = "above"

    above: Varying[float]
    """The level."""

    def build(self, scope: Scope) -> None:
        inputs = {"x": scope.read()}
        if isinstance(self.above, FromColumn):
            level, inputs["level"] = "level", scope.read(self.above.column)
        elif inputs["x"].type.dtype.kind == "f":
            level = repr(self.above)
        else:
            level = str(int(self.above // 1))  # which keeps the comparison in integers
        mask = parse(f"where(x > {level}, uint8(255), uint8(0))")
        scope.write(scope.evaluate(mask, np.dtype(np.uint8), **inputs))
