"""Picks out the columns that a route's steps read, and finds the plan for their types."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from streamgpu.compiler.route import Route
from streamgpu.engine.fields import to_numbers
from streamgpu.engine.job import Job, Source
from streamgpu.engine.plans import Plans
from streamgpu.model.batch import Batch, Column
from streamgpu.model.errors import Rejected, suggest
from streamgpu.model.image_file import ImageFile, Piece
from streamgpu.model.schema import Array, Color

CALLER = "caller"
"""The name of the output that is the Python program itself."""

_JOB_BYTES = 2048
_CELL_BYTES = 64
_USABLE = frozenset(map(np.dtype, "BbHhIiLlQqfd"))


@dataclass(slots=True)
class Arrival:
    """What the jobs made from one message have in common."""

    source: Source
    direct: bool
    records: bool = False
    color: Color = "bgr"
    image: ImageFile | None = None
    """The column `data`, if it came compressed."""
    wire_bytes_per_row: int = 0


def bind(plans: Plans, route: Route, batch: Batch, streams: Array, arrival: Arrival) -> Job:
    """Raises `Rejected` if the steps can't take these rows."""
    columns, image = batch.columns, arrival.image
    read: dict[str, Column] = {}
    layout: list[Any] = [("data", image.dtype, image.shape, False, False)] if image else []
    pinned_bytes = 0
    for name, is_needed in route.reads.items():
        column = columns.get(name)
        if image and name == "data":
            continue
        if column is None or column.values.dtype not in _USABLE:
            column = _as_numbers(route, name, is_needed, batch, arrival)
        if column:
            read[name] = column
            values = column.values
            is_nullable, is_pinned = column.valid is not None, plans.is_pinned(values)
            layout.append((name, values.dtype, values.shape[1:], is_nullable, is_pinned))
            pinned_bytes += values.nbytes * is_pinned
    skip = None if arrival.direct else CALLER
    prepared = plans.get(route, tuple(layout), arrival.color, skip, image is not None)

    inputs: dict[Any, Piece] = {}
    for value, (name, part) in prepared.plan.inputs.items():
        inputs[value] = image if image and name == "data" else getattr(read[name], part)
    passing, typed_bytes, cells, has_array = {}, image.nbytes if image else 0, 0, bool(image)
    for name, column in columns.items():
        values = column.values
        typed_bytes += values.nbytes
        if values.ndim == 1:
            cells += values.dtype.hasobject
        elif column.length is None:
            has_array = True
            if name not in prepared.passed:
                continue
        passing[name] = column
    # What isn't typed was parsed into objects, which take about twice the room of their text.
    text_bytes = max(arrival.wire_bytes_per_row * batch.rows - typed_bytes, 0)
    host_bytes = 2 * text_bytes + _CELL_BYTES * cells * batch.rows
    nbytes = _JOB_BYTES + host_bytes + typed_bytes - pinned_bytes  # which are their sender's
    return Job(
        arrival.source, prepared, Batch(batch.rows, passing), inputs, streams,
        nbytes, host_bytes, has_array and not arrival.records, arrival.direct,
    )  # fmt: skip


def _as_numbers(
    route: Route, name: str, is_needed: bool, batch: Batch, arrival: Arrival
) -> Column | None:
    """A column that steps can't take as it is, or the answers to a test of text."""
    test = route.tests.get(name)
    column = batch.columns.get(test.column if test else name)
    if column is None:
        if not is_needed:
            return None
        if not arrival.records:
            missing = test.column if test else name
            hint = suggest(missing, [*batch.columns, *["data"] * bool(arrival.image)])
            raise Rejected("column", f"the message has no column {missing!r}; {hint}")
        column = Column.host([None] * batch.rows)
    if test:
        cells = column.cells()
        found = [isinstance(cell, str) and cell in test.choices for cell in cells]
        return Column(np.array(found), np.array([cell is not None for cell in cells]))
    if column.is_host:
        column = to_numbers(name, column)
    values = column.values.astype(column.values.dtype.newbyteorder("="), copy=False)
    if values.dtype.kind == "M":
        values = values.view(np.int64)
    elif values.dtype.kind == "b":
        values = values.view(np.uint8) != 0  # the wire may hold any byte
    elif values.dtype.char == "e":
        values = values.astype(np.float32)
    return Column(values, column.valid, column.length)
