"""Makes columns of fields that steps couldn't name: those in nested values, or like `temp-c`."""

import logging
from collections.abc import Iterable, Mapping
from typing import Any

import numpy as np

from streamgpu.engine.admitting.absences import PATIENCE
from streamgpu.model.batch import Batch, Column

log = logging.getLogger("streamgpu")


class Aliases:
    """For one input, and one thread."""

    def __init__(self, paths: Mapping[str, str]) -> None:
        self._paths = paths
        self._lacking = dict.fromkeys(paths, 0)
        """The rows so far, for those that no row has had a value for."""

    def add_to(self, batch: Batch) -> None:
        found = {name: _find(batch, name, path) for name, path in self._paths.items()}
        batch.columns.update({name: column for name, column in found.items() if column})
        for name in list(self._lacking):
            self._look_for(name, found[name], batch.rows)

    def _look_for(self, name: str, column: Column | None, rows: int) -> None:
        """A misspelt path gives nulls without a word, and as a key makes one stream of all."""
        self._lacking[name] += rows
        if column and _has_any(column):
            del self._lacking[name]
        elif self._lacking[name] >= PATIENCE:
            del self._lacking[name]
            log.warning("the alias %r is null, since no record has had %r", name, self._paths[name])


def _find(batch: Batch, name: str, path: str) -> Column | None:
    """In each row, the first that has a value: the whole name, the path, and the alias's name."""
    field, *keys = path.split(".")
    choices = [_copy(batch, path)]
    if keys and (outer := _copy(batch, field)):
        choices.append(Column.host([_inside(cell, keys) for cell in outer.cells()]))
    own = _copy(batch, name) if name != path else None
    if own and name == field and own.is_host:  # the map that the path goes into is no value
        own = Column.host([None if isinstance(cell, dict) else cell for cell in own.cells()])
    there = [column for column in (*choices, own) if column]
    if len(useful := [*filter(_has_any, there)]) < 2:
        return next(iter(useful or there), None)
    return Column.host([*map(_first, zip(*(column.cells() for column in useful), strict=True))])


def _has_any(column: Column) -> bool:
    if column.is_host:
        return _first(column.values) is not None
    return column.valid is None or bool(column.valid.any())


def _first(cells: Iterable[Any]) -> Any:
    return next((cell for cell in cells if cell is not None), None)


def _copy(batch: Batch, name: str) -> Column | None:
    """The message's own memory may be a ring's, or the caller's."""
    column = batch.columns.get(name)
    return column and column.owned()


def _inside(value: Any, keys: list[str]) -> Any:
    for key in keys:
        try:
            value = value[key if isinstance(value, dict | str | bytes) else int(key)]
        except (LookupError, TypeError, ValueError):
            return None
        if isinstance(value, np.generic):  # as it would be in JSON
            names = value.dtype.names
            value = dict(zip(names, value.item(), strict=True)) if names else value.item()
    return value
