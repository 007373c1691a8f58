from typing import Self

from pydantic import Field, model_validator

from streamgpu.compiler.scope import Scope
from streamgpu.compiler.settings import Duration
from streamgpu.compiler.step import Step
from streamgpu.steps.records.durations import LONGEST, nanoseconds
from streamgpu.steps.records.rolling_work import RollingWork, write_statistic
from streamgpu.steps.records.statistics import Statistics

MOST_ROWS = 1 << 24
_CAPACITY = 1024


class Rolling(Step):
    """Adds to each row `<column>_<statistic>`, over that row and its stream's last ones.

    The results are those of pandas' `rolling`, and element by element for an array.
    [Records](records.md) has the statistics, and says what times out of order do.

    ```yaml
    - rolling: {column: value, rows: 60, min_count: 1, compute: [mean, std]}
    ```
    """

    main = "rows"

    rows: int | None = Field(default=None, ge=1, le=MOST_ROWS)
    """In a window, nulls included."""
    over: Duration | None = Field(default=None, ge=1e-6, le=LONGEST)
    """In place of `rows`. The oldest rows leave once they are this far from the row's time."""
    min_count: int | None = Field(default=None, ge=0, le=MOST_ROWS)
    """With fewer values, results are null. Default: `rows`, or 1."""
    compute: Statistics = ("mean",)
    """Which statistics."""
    capacity: int | None = Field(default=None, ge=1, le=MOST_ROWS)
    """The most rows for `over`. Past it the oldest go, and `<column>_overflow` is true.
    Default: 1024."""

    @model_validator(mode="after")
    def _is_coherent(self) -> Self:
        if (self.rows is None) == (self.over is None):
            raise ValueError("needs either `rows` or `over`")
        if self.rows and self.capacity:
            raise ValueError("`capacity` needs `over`")
        if (self.min_count or 0) > self._capacity:
            raise ValueError(f"`min_count` is more than the {self._capacity} rows of a window")
        return self

    @property
    def _capacity(self) -> int:
        return self.rows or self.capacity or _CAPACITY

    def reads(self, column: str) -> tuple[str, ...]:
        return (column, "time") if self.over else (column,)

    def writes(self, column: str) -> tuple[str, ...]:
        return tuple(f"{self.into or column}_{statistic}" for statistic in self.compute)

    def overflow(self, column: str) -> str | None:
        return f"{self.into or column}_overflow" if self.over else None

    def build(self, scope: Scope) -> None:
        fewest = (self.rows or 1) if self.min_count is None else self.min_count
        work = RollingWork(self.compute, self._capacity, nanoseconds(self.over or 0), fewest)
        results = work.run(scope, scope.nullable())
        for statistic, name in zip(self.compute, scope.writes, strict=True):
            dtype = "int64" if statistic == "count" else "float64"
            write_statistic(scope, results[statistic], name, dtype)
        if overflow := self.overflow(scope.column):
            scope.write(results["overflow"], overflow)
