"""One job's share of a batch's results, made into columns."""

from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np

from streamgpu.compiler.graph import Binding, Value
from streamgpu.compiler.plan import Outcome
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
    are_lent: bool
    """The arrays are the slot's, or are shared with other jobs."""

    def take(self, value: Value, alive: Array | None) -> Array:
        """Perhaps a view."""
        array = self.arrays[value][self.rows]
        return array if alive is None else array[alive]

    def tables(self, binding: Binding) -> Column:
        """A view of a column of tables, in which a null row's is empty."""
        assert binding.length
        length = self.arrays[binding.length][self.rows]
        if binding.valid:
            length = np.where(self.arrays[binding.valid][self.rows], length, 0)
        return Column(self.arrays[binding.values][self.rows], length=length)

    def batch(self, outcome: Outcome, alive: Array | None, ledger: Ledger) -> Batch:
        """What an output emits: the roles, what passes through, and what steps wrote."""
        route, job, written = outcome.route, self.job, outcome.written
        columns, lent, send = {}, [], route.send
        for name, column in job.batch.columns.items():
            if name in written or not (send is None or name in send or name in ROLES):
                continue
            if column.values.ndim > 1 and column.length is None:
                if name not in outcome.passed:
                    continue
                native = column.values.dtype.newbyteorder("=")
                column = Column(np.require(column.values, native, ["C", "A"]), column.valid)
                lent.append(name)
            columns[name] = column if alive is None else column.take(alive)
        for name, binding in outcome.columns.items():
            valid = self.take(binding.valid, alive).copy() if binding.valid else None
            if binding.length:
                columns |= self._table_columns(name, binding, valid, alive, ledger)
                continue
            columns[name] = Column(self.take(binding.values, alive), valid)
            if self.are_lent:
                lent.append(name)
        rows = job.batch.rows if alive is None else len(alive)
        for name in send or ():
            if name not in columns:
                columns[name] = Column.host([None] * rows)
                ledger.warn("send", f"{route.owner} sends {name!r}, which some rows don't have")
        return Batch(rows, columns, lent if alive is None else ())

    def _table_columns(
        self, name: str, binding: Binding, valid: Array | None, alive: Array | None, ledger: Ledger
    ) -> dict[str, Column]:
        found = self.tables(binding) if alive is None else self.tables(binding).take(alive)
        assert found.length is not None
        length = np.minimum(found.length, found.values.shape[1])
        overflow = found.length > length
        if cut := np.count_nonzero(overflow):
            ledger.note("overflowed", int(cut))
            ledger.warn("overflow", f"{name} was cut short; raise its step's capacity")
        tables = Column(found.values[:, : length.max()].copy(), valid, length)
        return {name: tables, f"{name}_overflow": Column(overflow)}
