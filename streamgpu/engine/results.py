"""One job's share of a batch's results, made into columns that own their memory."""

from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np

from streamgpu.compiler.graph import Binding, Value
from streamgpu.compiler.plan import Outcome, is_sent
from streamgpu.engine.job import Job
from streamgpu.engine.ledger import Ledger
from streamgpu.model.batch import ROLES, Batch, Column
from streamgpu.model.schema import Array


@dataclass(slots=True)
class Results:
    """Wherever a method takes `alive`, that lists rows of the job, and None is all of them."""

    job: Job
    arrays: Mapping[Value, Array]
    rows: slice
    copy: bool
    """The arrays are lent, or are shared with other jobs."""

    def take(self, value: Value, alive: Array | None) -> Array:
        array = self.arrays[value][self.rows]
        if alive is not None:
            return array[alive]
        return array.copy() if self.copy else array

    def tables(self, binding: Binding) -> Column:
        """A view of a column of tables, in which a null row's is empty."""
        assert binding.length
        length = self.arrays[binding.length][self.rows]
        if binding.valid:
            length = np.where(self.arrays[binding.valid][self.rows], length, 0)
        return Column(self.arrays[binding.values][self.rows], length=length)

    def batch(self, outcome: Outcome, alive: Array | None, ledger: Ledger) -> Batch:
        """What an output emits: the roles, what passes through, and what steps wrote."""
        route, passing = outcome.route, self.job.batch
        columns = {
            name: column if alive is None else column.take(alive)
            for name, column in passing.columns.items()
            if name in ROLES
            or (name not in outcome.written and is_sent(route, name, column.is_array))
        }
        for name, binding in outcome.columns.items():
            valid = self.take(binding.valid, alive) if binding.valid else None
            if not binding.length:
                columns[name] = Column(self.take(binding.values, alive), valid)
                continue
            found = self.tables(binding).take(slice(None) if alive is None else alive)
            assert found.length is not None
            length = np.minimum(found.length, found.values.shape[1])
            overflow = found.length > length
            columns[name] = Column(found.values[:, : length.max()].copy(), valid, length)
            columns[f"{name}_overflow"] = Column(overflow)
            if overflow.any():
                ledger.note("overflowed", int(overflow.sum()))
                ledger.warn("overflow", f"{name} was cut short; raise its step's capacity")
        rows = passing.rows if alive is None else len(alive)
        for name in route.send or ():
            if name not in columns:
                columns[name] = Column.host([None] * rows)
                ledger.warn("send", f"{route.owner} sends {name!r}, which some rows don't have")
        return Batch(rows, columns)
