"""The interface that every step implements."""

import re
from collections.abc import Mapping
from typing import Any, ClassVar

from streamgpu.compiler.expression import Expression, parse
from streamgpu.compiler.operation import Operation
from streamgpu.compiler.scope import Scope
from streamgpu.compiler.settings import Condition, Name, Settings
from streamgpu.model.batch import Column
from streamgpu.model.schema import Array, Tensor


class Step(Settings):
    """A step names the columns that it reads and writes, and then builds its work for their types.

    In `reads` and `writes`, `column` is the step's own or else the default.
    """

    main: ClassVar[str | None] = None
    """The parameter that `name: value` sets."""

    column: Name | None = None
    """What it reads. Default: the last single column written, at first `data`."""
    into: Name | None = None
    """What it writes. Default: over its input if the result is of the same kind."""
    when: Condition | None = None
    """An expression. Other rows skip the step, and get null in a new column."""
    id: Name | None = None
    """A stable name for its state and its counts."""

    def __init__(self, value: Any = None, /, **parameters: Any) -> None:
        if value is not None:
            if self.main is None:
                raise TypeError(f"{type(self).__name__} takes its parameters by name")
            parameters[self.main] = value
        super().__init__(**parameters)

    @classmethod
    def name(cls) -> str:
        """What configs call it."""
        return re.sub(r"(?<!^)(?=[A-Z])", "_", cls.__name__).lower()

    def expressions(self) -> tuple[Expression, ...]:
        return (parse(self.when),) if self.when else ()

    def reads(self, column: str) -> tuple[str, ...]:
        """Apart from what its expressions read."""
        return (column,)

    def writes(self, column: str) -> tuple[str, ...]:
        return (self.into or column,)

    def build(self, scope: Scope) -> None:
        """Read from the scope, run operations and write. Raises `Rejected` for unusable types."""
        raise NotImplementedError


class ImageStep(Step):
    """A step that makes one image from another."""

    def describe(self, image: Tensor) -> Operation | None:
        """The work for an image of this type, or None if it stays as it is."""
        raise NotImplementedError

    def build(self, scope: Scope) -> None:
        image = scope.read_image()
        operation = self.describe(image.type)
        scope.write(image if operation is None else scope.run(operation, image)["result"])


class RegroupingStep(Step):
    """A step that takes rows in and gives others out.

    It calls `scope.regroup` with a table in each row: the new rows that this row completed. They
    start a batch of their own, in the same streams.
    """

    def columns(self, items: Array, names: tuple[str, ...]) -> dict[str, Column]:
        """The new rows' columns, `seq` and `time` first, from their items and what it `writes`."""
        raise NotImplementedError

    def held(self, state: Mapping[str, Array]) -> Column:
        """A table for each stream in `state`: the rows that it is holding back."""
        raise NotImplementedError
