from collections.abc import Iterator
from typing import Self

import numpy as np
from pydantic import model_validator

from streamgpu.compiler.scope import Scope
from streamgpu.compiler.settings import Name
from streamgpu.compiler.step import Placed, RelayStep
from streamgpu.model.batch import Batch, Column, is_blank
from streamgpu.model.errors import Rejected

_CHOSEN = "(chosen)"


class Key(RelayStep):
    """Moves each row to the stream that `column` names, so that later steps see a group as one.

    A row in which the column is null or empty stays in its stream. With `latest`, this joins
    streams: see [records](records.md).

    ```yaml
    - key: site
    ```
    """

    main = "column"
    mixes_streams = True

    to: Name | None = None
    """In place of `column`: one stream for all rows."""

    @model_validator(mode="after")
    def _is_coherent(self) -> Self:
        if (self.column is None) == (self.to is None) or self.into:
            raise ValueError("needs either `column` or `to`, and takes no `into`")
        return self

    def reads(self, column: str) -> tuple[str, ...]:
        return ()

    def writes(self, column: str) -> tuple[str, ...]:
        return ()

    def build(self, scope: Scope) -> None:
        if self.column and (type := scope.type_of(self.column)) and type.shape:
            raise Rejected("shape", f"needs an integer or text, but {self.column} is {type}")
        if scope.when:
            scope.write(scope.when, _CHOSEN)

    def relay(self, batch: Batch, placed: Placed) -> Iterator[Batch]:
        columns, chosen = batch.columns, batch.columns.pop(_CHOSEN, None)
        new = Column.host([self.to] * batch.rows) if self.to else columns.get(placed.column)
        if new and (chosen or new.is_host or new.valid is not None or new.values.dtype.kind == "f"):
            moves = np.ones(batch.rows, bool) if chosen is None else chosen.values
            cells = zip(new.cells(), columns["stream"].cells(), moves, strict=True)
            new = Column.host([old if not move or is_blank(to) else to for to, old, move in cells])
        columns["stream"] = new or columns["stream"]
        yield batch
