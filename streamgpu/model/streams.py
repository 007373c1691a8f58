"""Gives each stream's name a small number, by which state is indexed, until the stream expires."""

import threading
import time
from collections.abc import Callable, Iterable
from itertools import repeat

import numpy as np

from streamgpu.model.batch import Column
from streamgpu.model.errors import Rejected
from streamgpu.model.key_table import KeyTable
from streamgpu.model.schema import Array

Name = str | int

_MANY = 256  # keys, from which the table is quicker than the dict
_NO_KEY = -(1 << 63)


def as_index(ids: Array) -> slice | Array:
    """For distinct ids that ascend. If all sensors report they are a range, which is quicker."""
    if len(ids) >= _MANY and ids[-1] - ids[0] + 1 == len(ids):
        return slice(ids[0], ids[-1] + 1)
    return ids.astype(np.intp, copy=False)


class Streams:
    """Any thread may call it. Asking for a stream's id counts as hearing from it."""

    def __init__(self, limit: int, clock: Callable[[], float] = time.monotonic) -> None:
        self.limit, self.clock = limit, clock
        self.lock = threading.Lock()
        self.table = KeyTable()
        """Repeats `_ids` for the keys that have come in large arrays. Read it with the lock."""
        self.bound = 0
        """No id has been this high."""
        self._ids: dict[Name, int] = {}
        self._free: list[int] = []
        self._names = np.full(64, None)
        self._keys = np.zeros(64, np.int64)  # the names that fit
        self._heard = np.full(64, np.inf)  # which an unused id keeps

    def __len__(self) -> int:
        return len(self._ids)

    def too_many(self) -> Rejected:
        return Rejected("limit", f"there are {self.limit:,} streams already; raise limits.streams")

    def id(self, name: Name, *, add: bool = True) -> int:
        """-1 if its stream is new, and would be one too many or isn't to be added."""
        with self.lock:
            if (id := self._ids.get(name, -1)) < 0 and (not add or (id := self._add(name)) < 0):
                return id
            self._heard[id] = self.clock()
            return id

    def ids(self, keys: Column, *, add: bool = True) -> Array:
        """The same for each row. Where there is room for only some, the first get it."""
        values = keys.values
        with self.lock:
            if len(values) >= _MANY and np.can_cast(values.dtype, np.int64):
                ids = self._by_table(np.ascontiguousarray(values, np.int64), add)
            else:
                ids = self._by_dict(values.tolist(), add)
            self._heard[ids if ids.min() >= 0 else ids[ids >= 0]] = self.clock()
        return ids

    def known(self, names: Iterable[Name | None]) -> Array:
        """The ids of those that have one. This doesn't count as hearing from them."""
        with self.lock:
            return np.array([self._ids[name] for name in names if name in self._ids], np.int64)

    def learn(self, keys: Array) -> None:
        """Put these int64 keys in the table, as far as there is room for their streams."""
        with self.lock:
            self._by_table(keys, add=True)

    def hear(self, ids: Array) -> None:
        """From streams whose ids were read from the table. They ascend."""
        with self.lock:
            self._heard[as_index(ids)] = self.clock()

    def names(self, ids: Array) -> Column:
        """Many integers come typed, as objects cost more at every later stage."""
        if len(ids) >= _MANY and (keys := self._keys[ids]).min() > _NO_KEY:
            return Column(keys)
        return Column(self._names[ids])

    def silent(self, since: float = float("inf"), heard_after: float = float("-inf")) -> Array:
        """The streams that were last heard between these times."""
        heard = self._heard[: self.bound]
        return np.flatnonzero((heard < since) & (heard >= heard_after))

    def silences(self, ids: Array) -> Array:
        """The seconds since each was heard."""
        return self.clock() - self._heard[ids]  # type: ignore[no-any-return]

    def backdate(self, ids: Array, silences: Array) -> None:
        self._heard[ids] = self.clock() - silences

    def forget(self, ids: Array, since: float) -> None:
        """Those of them that are still silent. Their ids will be used again."""
        with self.lock:
            ids = ids[self._heard[ids] < since]
            for name in self._names[ids].tolist():
                del self._ids[name]
            self._names[ids], self._heard[ids] = None, np.inf
            self._free += ids[::-1].tolist()
            self.table.remove(ids)

    def _by_dict(self, names: list[Name], add: bool) -> Array:
        ids = np.fromiter(map(self._ids.get, names, repeat(-1)), np.int64, len(names))
        for row in np.flatnonzero(ids < 0).tolist() if add else ():
            known = self._ids.get(names[row])
            ids[row] = self._add(names[row]) if known is None else known
        return ids

    def _by_table(self, keys: Array, add: bool) -> Array:
        ids = self.table.find(keys)
        if len(missing := np.flatnonzero(ids < 0)):
            distinct, first = np.unique(keys[missing], return_index=True)
            distinct = distinct[first.argsort()]
            found = self._by_dict(distinct.tolist(), add)
            if (is_known := found >= 0).any():
                self.table.add(distinct[is_known], found[is_known])
                ids[missing] = self.table.find(keys[missing])
        return ids

    def _add(self, name: Name) -> int:
        if len(self._ids) >= self.limit:
            return -1
        id = self._ids[name] = self._free.pop() if self._free else self.bound
        self.bound = max(self.bound, id + 1)
        if id == len(self._names):
            self._names = np.concatenate([self._names, np.full(id, None)])
            self._keys = np.pad(self._keys, (0, id))
            self._heard = np.concatenate([self._heard, np.full(id, np.inf)])
        self._names[id] = name
        self._keys[id] = name if type(name) is int and abs(name) < -_NO_KEY else _NO_KEY
        return id
