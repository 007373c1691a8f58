"""The values and operations that steps build, from which a plan is made."""

from dataclasses import dataclass
from typing import Literal, NamedTuple

from streamgpu.compiler.operation import Operation
from streamgpu.model.schema import Tensor


@dataclass(frozen=True, eq=False)
class Value:
    """One tensor for each row of a batch."""

    type: Tensor


@dataclass(frozen=True)
class Binding:
    """The values behind a column; they mirror `Column`."""

    values: Value
    valid: Value | None = None
    length: Value | None = None
    """How many items were found, which may be more than the table holds."""

    @property
    def parts(self) -> list[Value]:
        return [part for part in (self.values, self.valid, self.length) if part]


@dataclass(frozen=True, eq=False)
class Node:
    step: str
    """The id of the step that it belongs to."""
    operation: Operation
    inputs: tuple[Value, ...]
    outputs: tuple[Value, ...]
    active: Value | None = None
    """True in the rows to work on. The outputs of other rows are undefined."""
    fuses: bool = True

    @property
    def needs(self) -> tuple[Value, ...]:
        return (*self.inputs, self.active) if self.active else self.inputs


class Fate(NamedTuple):
    """Where a row ends, in the ledger's words."""

    kind: Literal["filtered", "aggregated", "dropped"]
    reason: str
