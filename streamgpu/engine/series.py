"""Follows a detector's series: what its start said, and which streams start afresh after it."""

from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from streamgpu.model.batch import Batch, Column
from streamgpu.model.errors import Rejected, or_fault
from streamgpu.model.image_file import ImageFile
from streamgpu.model.streams import Name


@dataclass(slots=True)
class OpenSeries:
    id: int
    values: dict[str, Any] | None
    """None if its start was missed."""
    streams: set[Name] = field(default_factory=set)
    """That have had its rows."""

    def add_values(self, batch: Batch, names: Iterable[str]) -> None:
        """As columns, where there are values of these names. Raises `Rejected`."""
        if not (values := self.values):
            return
        given = batch.columns.get("channel")
        channels = given.cells() if given else [None]
        for name in names:
            keys = [name] if name in values else [f"{name}_{channel}" for channel in channels]
            if name not in batch.columns and all(key in values for key in keys):
                batch.columns[name] = _column(values, keys, batch.rows)

    def saved(self) -> list[Any]:
        """As JSON, which leaves arrays out."""
        values = self.values and {k: v for k, v in self.values.items() if _is_json(v)}
        return [self.id, values, list(self.streams)]


def _column(values: dict[str, Any], keys: list[str], rows: int) -> Column:
    """`keys` has one for each row, or one for all."""
    for key in set(keys):
        if isinstance(value := values[key], ImageFile):
            values[key] = value = or_fault(value.pixels)
        if isinstance(value, Rejected):
            raise Rejected(value.reason, f"the series' `{key}` can't be read: {value}")
    cells = [values[key] for key in (keys[:1] if len(set(keys)) == 1 else keys)]
    if len(cells) > 1:
        return Column.host(cells)
    if type(cells[0]) in (float, np.ndarray):
        return Column(np.broadcast_to(cells[0], (rows, *np.shape(cells[0]))))
    return Column.constant(cells[0], rows)


def _is_json(value: Any) -> bool:
    if type(value) in (list, dict):
        return all(map(_is_json, value.values() if type(value) is dict else value))
    return value is None or type(value) in (bool, int, float, str)
