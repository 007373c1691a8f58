"""What the steps on signals share: reading a column as samples, and saying where they restart."""

import math
from dataclasses import dataclass, replace
from importlib import import_module
from typing import Any

import numpy as np
from pydantic import Field

from streamgpu.compiler.expression import parse
from streamgpu.compiler.graph import Value
from streamgpu.compiler.scope import Scope
from streamgpu.compiler.step import Step
from streamgpu.model.errors import Rejected
from streamgpu.model.schema import Axis, DType, Tensor

MOST_SAMPLES = 1 << 24
"""In a chunk or a transform."""


@dataclass(frozen=True)
class Signal:
    """A column whose first axis is its samples, and whose others are channels.

    A scalar is one sample.
    """

    name: str
    values: Value
    axis: Axis

    @property
    def dtype(self) -> DType:
        return self.values.type.dtype

    @property
    def length(self) -> int:
        return math.prod(self.values.type.shape[:1])

    @property
    def sample(self) -> Tensor:
        """State is bound to this, and not to a message's length."""
        return Tensor(self.dtype, self.values.type.shape[1:], axis=self.axis)

    @property
    def channels(self) -> int:
        return math.prod(self.sample.shape)

    @property
    def is_complex(self) -> bool:
        return self.dtype.kind == "c"

    @property
    def real(self) -> DType:
        """The precision of results."""
        return np.dtype(np.float32 if self.dtype.char in "fF" else np.float64)

    @property
    def floating(self) -> DType:
        """The type of filtered samples."""
        return self.dtype if self.is_complex else self.real

    def known_rate(self, purpose: str) -> float:
        if self.axis.rate is None:
            others = "the input, the message or " if self.values.type.shape else ""
            fix = f"give {others}the step a `rate`"
            raise Rejected("rate", f"{purpose} needs the sample rate of {self.name}; {fix}")
        return self.axis.rate


def gaps(scope: Scope) -> Value:
    """True in the rows that follow a loss. Those that `window` makes have no such column."""
    gap = scope.binding("gap")
    if gap.values.type.dtype.kind == "b" and not gap.valid:
        return gap.values
    return scope.condition(parse("gap"))


def restarts(scope: Scope, signal: Signal) -> Value:
    """True in the rows that don't go on from their stream's last."""
    return scope.compute("True", x=gaps(scope)) if signal.axis.is_whole else gaps(scope)


class SignalStep(Step):
    """A step that reads its column as a signal."""

    is_sampled = True

    rate: float | None = Field(default=None, gt=0)
    """Samples a second, in place of the input's `rate`."""

    def model_post_init(self, context: Any) -> None:
        import_module("scipy.signal")  # takes a second, which a message shouldn't wait for

    def signal(self, scope: Scope, kinds: str = "biufc") -> Signal:
        values = scope.read(kinds=kinds)
        axis = values.type.axis or Axis(None)
        if self.rate and axis.unit != "s":
            raise Rejected("rate", f"{scope.column} is a spectrum, and so takes no `rate`")
        return Signal(scope.column, values, replace(axis, rate=self.rate or axis.rate))


class RunningStep(SignalStep):
    """One whose state goes on from each row of a stream to the next."""

    continuous: bool = True
    """If not, each row is a signal of its own, as spectra and overlapping chunks always are."""

    def reads(self, column: str) -> tuple[str, ...]:
        return column, "gap"

    def signal(self, scope: Scope, kinds: str = "biufc") -> Signal:
        signal = super().signal(scope, kinds)
        is_whole = signal.axis.is_whole or not self.continuous
        return replace(signal, axis=replace(signal.axis, is_whole=is_whole))
