from typing import Self

from pydantic import Field, model_validator

from streamgpu.compiler.scope import Scope
from streamgpu.compiler.settings import FromColumn, Varying
from streamgpu.compiler.step import Step
from streamgpu.steps.records.rolling import MOST_ROWS
from streamgpu.steps.records.rolling_work import MAD, RollingWork, write_statistic

_MADS_IN_A_SIGMA = 1.482602218505602  # for a normal distribution


class Anomaly(Step):
    """Scores how far a value lies from its stream's earlier ones, as the column `anomaly`.

    The score is the distance from their median, over their median absolute deviation, scaled to be
    standard deviations for normal noise. Outliers among them hardly move it. An array is scored
    element by element.

    ```yaml
    - anomaly: {column: value, rows: 500}
    ```
    """

    main = "rows"

    rows: int = Field(default=256, ge=2, le=MOST_ROWS)
    """How many earlier rows are its past."""
    min_count: int | None = Field(default=None, ge=1)
    """With fewer earlier values, the score is null. Default: 30, or `rows` if that is less."""
    min_spread: Varying[float] = 1e-9
    """The least deviation to divide by. Set it to the resolution of a sensor that is often flat."""

    @model_validator(mode="after")
    def _is_coherent(self) -> Self:
        if (self.min_count or 0) > self.rows:
            raise ValueError("`min_count` is more than `rows`")
        return self

    def writes(self, column: str) -> tuple[str, ...]:
        return (self.into or self.name(),)

    def build(self, scope: Scope) -> None:
        work = RollingWork(("median", MAD), self.rows, 0, self.min_count or min(30, self.rows))
        past = work.run(scope, scope.remember("previous", scope.nullable()))
        inputs = {"x": scope.read(), "median": past["median"], "mad": past[MAD]}
        least = repr(self.min_spread)
        if isinstance(self.min_spread, FromColumn):
            least, inputs["least"] = "least", scope.read(self.min_spread.column)
        text = f"abs(x - median) / max({_MADS_IN_A_SIGMA} * mad, {least})"
        write_statistic(scope, scope.compute(text, **inputs), scope.writes[0])
