from streamgpu.compiler.expression import Expression, parse
from streamgpu.compiler.scope import Scope
from streamgpu.compiler.settings import Condition
from streamgpu.compiler.step import Step


class Filter(Step):
    """Keeps the rows in which a condition is true. The others are counted as filtered.

    ```yaml
    - filter: "value > -50"
    ```
    """

    main = "condition"

    condition: Condition
    """An expression. Where it is null, the row is left out."""

    def expressions(self) -> tuple[Expression, ...]:
        return (*super().expressions(), parse(self.condition))

    def reads(self, column: str) -> tuple[str, ...]:
        return ()

    def writes(self, column: str) -> tuple[str, ...]:
        return ()

    def build(self, scope: Scope) -> None:
        scope.keep(scope.condition(parse(self.condition)))
