import math
from typing import Annotated

import numpy as np
from pydantic import ConfigDict, Field

from streamgpu.compiler.expression import Expression, parse
from streamgpu.compiler.graph import Value
from streamgpu.compiler.scope import Scope
from streamgpu.compiler.settings import Condition, Duration, Varying
from streamgpu.compiler.step import Step
from streamgpu.steps.records.alerting import ALERTING, CLEARS, FAILS, HOLDS

_SIGN = np.dtype(np.uint8)


class Alert(Step):
    """Keeps only the rows at which a stream's alert changes. `alert` says whether it is now raised.

    Durations are in event time. A row changes nothing if a column of the condition is null in it,
    or is NaN and the condition doesn't ask about that. In Python, `for` is `for_`.

    ```yaml
    - alert: {condition: "value > 20", clear: "value < 15", repeat: 10m}
    ```
    """

    model_config = ConfigDict(populate_by_name=True)
    main = "condition"

    condition: Condition
    """Raises the alert."""
    clear: Condition | None = None
    """Clears it, once `condition` is false too. Default: at once."""
    for_: Varying[Duration] = Field(default=0, alias="for")
    """How long the condition must have held, in every row."""
    repeat: Varying[Annotated[Duration, Field(gt=0)]] | None = None
    """While it is raised, a row is kept this often."""

    def expressions(self) -> tuple[Expression, ...]:
        return (*super().expressions(), *map(parse, filter(None, [self.condition, self.clear])))

    def reads(self, column: str) -> tuple[str, ...]:
        return ("time",)

    def writes(self, column: str) -> tuple[str, ...]:
        return (self.into or self.name(),)

    def build(self, scope: Scope) -> None:
        failing = FAILS if self.clear else FAILS + CLEARS
        signs = _signs(scope, parse(self.condition), HOLDS, failing)
        if self.clear:
            clears = _signs(scope, parse(self.clear), CLEARS, 0)
            signs = scope.compute("a + b", _SIGN, a=signs, b=clears)
        times, repeat = scope.read("time"), self.repeat or math.inf
        result = scope.run(ALERTING, signs, times, wait=self.for_, repeat=repeat)
        scope.keep(result["is_news"])
        scope.write(result["is_raised"])


def _signs(scope: Scope, condition: Expression, if_true: int, if_false: int) -> Value:
    """0 where it can't be told."""
    truth = scope.truth(condition)
    inputs, tests = {"x": truth.values}, ["True"]
    if truth.valid:
        inputs["known"], tests = truth.valid, ["known"]
    if "isnan" not in condition.text and "isfinite" not in condition.text:
        for i, name in enumerate(condition.columns):
            if (values := scope.binding(name).values).type.dtype.kind == "f":
                inputs[f"c{i}"] = values
                tests.append(f"c{i} == c{i}")
    text = f"where({' and '.join(tests)}, where(x, {if_true}, {if_false}), 0)"
    return scope.compute(text, _SIGN, **inputs)
