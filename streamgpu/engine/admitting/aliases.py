"""Makes columns of fields that steps couldn't name: those in nested values, or like `temp-c`."""

from collections.abc import Mapping
from typing import Any

from streamgpu.model.batch import Batch, Column


def add_aliases(batch: Batch, aliases: Mapping[str, str]) -> None:
    """Where a path leads to nothing, a row keeps its own field of the alias's name."""
    columns = {name: _at(batch, path) for name, path in aliases.items()}
    for name, found in columns.items():
        if found and (own := _copy(batch, name)):
            pairs = zip(found.cells(), own.cells(), strict=True)
            found = Column.host([cell if cell is not None else kept for cell, kept in pairs])
        if found:
            batch.columns[name] = found


def _at(batch: Batch, path: str) -> Column | None:
    if whole := _copy(batch, path):
        return whole
    field, *keys = path.split(".")
    if not (outer := _copy(batch, field)):
        return None
    return Column.host([_inside(cell, keys) for cell in outer.cells()])


def _copy(batch: Batch, name: str) -> Column | None:
    """The message's own memory may be a ring's, or the caller's."""
    column = batch.columns.get(name)
    return column and Column(column.values.copy(), column.valid, column.length)


def _inside(value: Any, keys: list[str]) -> Any:
    for key in keys:
        try:
            value = value[key if isinstance(value, dict | str | bytes) else int(key)]
        except (LookupError, TypeError, ValueError):
            return None
    return value
