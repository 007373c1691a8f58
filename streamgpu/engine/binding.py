"""Picks out the columns that a route's steps read, and finds the plan for their types."""

from collections.abc import Mapping
from dataclasses import dataclass, field

import numpy as np

from streamgpu.backends.base import Backend
from streamgpu.compiler.route import Route
from streamgpu.engine.fields import to_numbers
from streamgpu.engine.job import Job, Source
from streamgpu.engine.plans import Plans
from streamgpu.model.batch import ROLES, Batch, Column
from streamgpu.model.errors import Rejected, suggest
from streamgpu.model.schema import Array, Color, Tensor

CALLER = "caller"
"""The name of the output that is the Python program itself."""

_JOB_BYTES = 2048


@dataclass(slots=True)
class Arrival:
    """What the jobs made from one message have in common."""

    source: Source
    direct: bool
    records: bool = False
    color: Color = "bgr"
    borrowed: bool = False
    """Its arrays are the caller's, who may change them."""
    host_bytes_per_row: int = 0
    held: Mapping[str, Array] = field(default_factory=dict)
    """Arrays that the back end holds already."""


class Binder:
    def __init__(self, backend: Backend, plans: Plans) -> None:
        self._backend, self._plans = backend, plans

    def hold(self, values: Array, *, copy: bool) -> Array:
        """An array as steps take it: in native byte order, with times as integers."""
        dtype = values.dtype
        if not dtype.isnative:
            values = values.astype(dtype.newbyteorder("="))
        if dtype.kind == "M":
            values = values.view(np.int64)
        elif dtype.kind == "b":
            values = values.view(np.uint8) != 0  # the wire may hold any byte
        elif dtype.char == "e":
            values = values.astype(np.float32)
        return self._backend.hold(values, copy=copy)

    def bind(self, route: Route, batch: Batch, streams: Array, arrival: Arrival) -> Job:
        """Raises `Rejected` if the steps can't take these rows."""
        inputs, schema = {}, []
        for name, is_needed in route.reads.items():
            if column := self._input(route, name, is_needed, batch, arrival):
                inputs[name] = column
                type = Tensor(column.values.dtype, column.values.shape[1:], arrival.color)
                schema.append((name, type, column.valid is not None))
        prepared = self._plans.get(route, tuple(schema), None if arrival.direct else CALLER)

        host_bytes = arrival.host_bytes_per_row * batch.rows
        nbytes = _JOB_BYTES + host_bytes + sum(column.values.nbytes for column in inputs.values())
        passing, has_array = {}, False
        for name, column in batch.columns.items():
            if column.is_array:
                has_array = True
                if name not in prepared.passed:
                    continue
                native = column.values.dtype.newbyteorder("=")
                column = Column(np.require(column.values, native, ["C", "A", "W"]), column.valid)
            if arrival.borrowed and name not in ROLES:
                column = Column(column.values.copy(), column.valid)
            passing[name] = column
            nbytes += column.values.nbytes
        is_frame = has_array and not arrival.records
        return Job(
            arrival.source, prepared, Batch(batch.rows, passing), inputs, streams,
            nbytes, host_bytes, is_frame, arrival.direct,
        )  # fmt: skip

    def _input(
        self, route: Route, name: str, is_needed: bool, batch: Batch, arrival: Arrival
    ) -> Column | None:
        test = route.tests.get(name)
        column = batch.columns.get(test.column if test else name)
        if column is None:
            if not is_needed:
                return None
            if not arrival.records:
                missing = test.column if test else name
                hint = suggest(missing, batch.columns)
                raise Rejected("column", f"the message has no column {missing!r}; {hint}")
            column = Column.host([None] * batch.rows)
        if test:
            cells = column.cells()
            found = [isinstance(cell, str) and cell in test.choices for cell in cells]
            return Column(np.array(found), np.array([cell is not None for cell in cells]))
        if name in arrival.held:
            return Column(arrival.held[name], column.valid, column.length)
        if column.is_host:
            column = to_numbers(name, column)
        return Column(self.hold(column.values, copy=arrival.borrowed), column.valid, column.length)
