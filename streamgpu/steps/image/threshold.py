import numpy as np

from streamgpu.compiler.expression import parse
from streamgpu.compiler.scope import Scope
from streamgpu.compiler.settings import Name, Settings
from streamgpu.compiler.step import Step


class FromColumn(Settings):
    """A parameter that each row has its own value for."""

    column: Name


class Threshold(Step):
    """Gives a uint8 mask: 255 where a value is above the level, and 0 elsewhere. It is exact.

    ```yaml
    - threshold: {above: 128}
    ```
    """

    main = "above"

    above: float | FromColumn
    """The level, or `{column: name}` to read it from each row."""

    def reads(self, column: str) -> tuple[str, ...]:
        return (column, self.above.column) if isinstance(self.above, FromColumn) else (column,)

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
