import math
from collections.abc import Mapping
from typing import Literal, Self

import numpy as np
from pydantic import Field, model_validator

from streamgpu.compiler.graph import Fate
from streamgpu.compiler.operation import Kernels, Launch, Operation, State
from streamgpu.compiler.scope import Scope
from streamgpu.compiler.settings import Duration, OneOrMore
from streamgpu.compiler.step import RegroupingStep
from streamgpu.model.batch import Column
from streamgpu.model.errors import Rejected
from streamgpu.model.schema import TIME, Array, Tensor

# The structs of window.cu.
_WINDOW = np.dtype(
    [(name, "i8") for name in ("seq", "start", "rows", "count")]
    + [(name, "f8") for name in ("sum", "min", "max")]
)
_CLOCK = np.dtype([(name, "i8") for name in ("started", "oldest_open", "emitted")])
_MOST_OPEN = 4096
_LONGEST = 366 * 86400


class Window(RegroupingStep):
    """Sums up each stream's values over tumbling windows of event time, aligned to 1970.

    A window comes out once its stream has reached its end plus `lateness`, or at drain, as a row of
    `start`, `end` and `<column>_<statistic>`. Its `time` is its start, and `seq` counts the
    stream's windows. Rows for a window that has come out are dropped as late. Null and NaN values
    are skipped. Both back ends give identical results.

    ```yaml
    - window: {column: value, every: 1m, lateness: 10s, compute: [count, mean, max]}
    ```
    """

    main = "every"

    every: Duration = Field(ge=1e-6, le=_LONGEST)
    """The length of a window."""
    lateness: Duration = Field(default=0, le=_LONGEST)
    """How long a window waits for rows that are out of order."""
    compute: OneOrMore[Literal["count", "sum", "mean", "min", "max"]] = Field(
        default=("count", "mean", "max"), min_length=1
    )
    """Which statistics."""

    @model_validator(mode="after")
    def _is_bounded(self) -> Self:
        if self._open > _MOST_OPEN:
            raise ValueError(f"lateness may be at most {_MOST_OPEN - 1} times `every`")
        return self

    @property
    def _nanoseconds(self) -> tuple[int, int]:
        return round(self.every * 1e9), round(self.lateness * 1e9)

    @property
    def _open(self) -> int:
        """How many windows a stream can have open."""
        every, lateness = self._nanoseconds
        return 1 + -(-lateness // every)

    def reads(self, column: str) -> tuple[str, ...]:
        return column, "time"

    def writes(self, column: str) -> tuple[str, ...]:
        return tuple(f"{self.into or column}_{statistic}" for statistic in self.compute)

    def build(self, scope: Scope) -> None:
        column = scope.binding()
        if column.values.type.shape or column.values.type.dtype.kind not in "biuf":
            raise Rejected("shape", f"needs a number, but {scope.column} is {column.values.type}")
        values = scope.compute("float64(x)", x=column.values)
        if column.valid:  # a null still moves the stream's clock
            values = scope.compute("where(valid, x, nan)", valid=column.valid, x=values)
        windows = Tensor.of(_WINDOW, self._open)
        outputs = {"closed": windows, "length": Tensor.of(np.int32), "late": Tensor.of(bool)}
        names = "input1", *outputs, "rings", "clocks"
        launch = Launch("window", 1, (*names, *self._nanoseconds), per="stream")
        kernels = Kernels("window.cu", (launch,), {"OPEN": self._open})
        state = State((("rings", windows), ("clocks", Tensor(_CLOCK))))
        result = scope.run(
            Operation(outputs, self._cpu, kernels, state), values, scope.read("time")
        )
        scope.regroup(result["closed"], result["length"], result["late"], Fate("dropped", "late"))

    def _cpu(
        self, values: Array, times: Array, slots: Array, rings: Array, clocks: Array
    ) -> tuple[Array, ...]:
        (every, lateness), size = self._nanoseconds, self._open
        closed = np.zeros((len(values), size), _WINDOW)
        lengths, late = np.zeros(len(values), np.int32), np.zeros(len(values), bool)
        rows = zip(values.tolist(), times.tolist(), slots.tolist(), strict=True)
        for row, (value, time, slot) in enumerate(rows):
            ring, (started, oldest, emitted) = rings[slot], clocks[slot].item()
            index, now_oldest = time // every, (time - lateness) // every
            if not started or now_oldest > oldest:
                for old in range(oldest, min(now_oldest, oldest + size)):
                    if ring[old % size]["rows"]:
                        closed[row, lengths[row]] = emitted, *ring[old % size].item()[1:]
                        ring[old % size], emitted = 0, emitted + 1
                        lengths[row] += 1
                clocks[slot] = 1, now_oldest, emitted
            elif index < oldest:
                late[row] = True
                continue
            _, _, seen, count, total, least, most = ring[index % size].item()
            if not math.isnan(value):
                least, most = (min(least, value), max(most, value)) if count else (value, value)
                count, total = count + 1, total + value
            ring[index % size] = 0, index * every, seen + 1, count, total, least, most
        return closed, lengths, late

    def held(self, state: Mapping[str, Array]) -> Column:
        rings = state["rings"]
        order = np.lexsort((rings["start"], rings["rows"] == 0))
        windows = np.take_along_axis(rings, order, axis=1)
        windows["seq"] = state["clocks"]["emitted"][:, None] + np.arange(self._open)
        return Column(windows, length=np.count_nonzero(rings["rows"], axis=1))

    def columns(self, items: Array, names: tuple[str, ...]) -> dict[str, Column]:
        start, count = items["start"].astype(TIME), items["count"]
        columns = {
            "seq": Column(items["seq"].copy()),
            "time": Column(start),
            "start": Column(start),
        }
        columns["end"] = Column(start + np.timedelta64(self._nanoseconds[0], "ns"))
        for statistic, name in zip(self.compute, names, strict=True):
            values = (
                items["sum"] / np.maximum(count, 1) if statistic == "mean" else items[statistic]
            )
            columns[name] = Column(
                values.copy(), None if statistic in ("count", "sum") else count > 0
            )
        return columns
