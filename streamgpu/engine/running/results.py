"""One job's share of a batch's results, made into columns."""

from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np

from streamgpu.compiler.graph import Binding, Value
from streamgpu.compiler.plan import Outcome, Plan
from streamgpu.engine.job import Job
from streamgpu.engine.watching.ledger import Ledger
from streamgpu.model.batch import ROLES, Batch, Column
from streamgpu.model.schema import Array

_MANY_ROWS = 1 << 16


def tidied(plan: Plan, arrays: Mapping[Value, Array], rows: int) -> Mapping[Value, Array]:
    """Does what needs no turn at the outputs, so that batches do it side by side.

    Items are put in order, and a large batch's flags are left out if none is set.
    """
    if not plan.items and rows < _MANY_ROWS:
        return arrays
    tidy = {**arrays, **{value: _in_order(arrays[value]) for value in plan.items}}
    for value in plan.flags if rows >= _MANY_ROWS else ():
        if not arrays[value].view(np.uint8).max():
            del tidy[value]
    return tidy


def _in_order(items: Array) -> Array:
    """By `row`. Sorting numbers that end in their own place is quicker than a stable argsort."""
    keys = items["row"].astype(np.int64) << 32 | np.arange(len(items))
    keys.sort()
    return items.take(keys & 0xFFFFFFFF)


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

    def flags(self, value: Value | None, among: Array | None) -> Array | None:
        """For all of the job's rows, and 0 where `among` is false. None if none is set."""
        if not value or value not in self.arrays:
            return None
        flags = self.arrays[value][self.rows]
        flags = flags if among is None else np.where(among, flags, flags.dtype.type(0))
        return flags if np.count_nonzero(flags) else None

    def items(self, value: Value) -> Array:
        """Those that the job's rows completed. The batch's are in order of `row`."""
        items = self.arrays[value]
        if (
            not len(items)
            or self.rows.start <= items["row"][0] <= items["row"][-1] < self.rows.stop
        ):
            return items
        return items[slice(*items["row"].searchsorted([self.rows.start, self.rows.stop]))]

    def batch(self, outcome: Outcome, alive: Array | None, ledger: Ledger) -> Batch:
        """What an output emits: the roles, what passes through, and what steps wrote."""
        route, job, written = outcome.route, self.job, outcome.written
        columns, lent, send = {}, [], route.send
        for name, column in job.batch.columns.items():
            if name in written or not (send is None or name in send or name in ROLES):
                continue
            if column.values.ndim > 1 and column.length is None:
                if not outcome.passes(name):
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
        assert binding.length
        found = self.take(binding.length, alive)
        found = found if valid is None else np.where(valid, found, 0)
        length = np.minimum(found, binding.values.type.shape[0])
        overflow = found > length
        note_overflow(ledger, f"{name}_overflow", overflow)
        tables = self.arrays[binding.values][self.rows, : length.max()]
        tables = tables.copy() if alive is None else tables[alive]
        return {name: Column(tables, valid, length), f"{name}_overflow": Column(overflow)}


def note_overflow(ledger: Ledger, name: str, flags: Array) -> None:
    if rows := int(np.count_nonzero(flags)):
        ledger.note("overflowed", rows)
        ledger.warn("overflow", f"{name}: a result was cut short; raise its step's capacity")
