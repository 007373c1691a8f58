from typing import Self

from pydantic import model_validator

from streamgpu.compiler.expression import Expression, parse
from streamgpu.compiler.scope import Scope
from streamgpu.compiler.step import Step


class Expr(Step):
    """Computes a column from others, element by element.

    Without a name, the result replaces the one column that the expression reads, or of several the
    default column; failing that it is called `expr`.

    ```yaml
    - expr: "255 - data"
    - expr: "bright = data > 200"
    ```
    """

    main = "expression"

    expression: str
    """`expression`, or `name = expression`."""

    @model_validator(mode="after")
    def _names_one_result(self) -> Self:
        if parse(self.expression).target and self.into:
            raise ValueError("name the result in the expression or with `into`, not both")
        return self

    def expressions(self) -> tuple[Expression, ...]:
        return (*super().expressions(), parse(self.expression))

    def reads(self, column: str) -> tuple[str, ...]:
        return ()

    def writes(self, column: str) -> tuple[str, ...]:
        expression = parse(self.expression)
        read = expression.columns
        replaced = column if column in read else read[0] if len(read) == 1 else self.name()
        return (expression.target or self.into or replaced,)

    def build(self, scope: Scope) -> None:
        replaced = scope.type_of(scope.writes[0])
        into = replaced.dtype if replaced and replaced.dtype.kind in "iuf" else None
        scope.write(scope.evaluate(parse(self.expression), into))
