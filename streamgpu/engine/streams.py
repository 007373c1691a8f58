"""Gives each stream's name a small number, by which state is indexed."""

import threading

import numpy as np

from streamgpu.model.batch import Column
from streamgpu.model.schema import Array


class Streams:
    def __init__(self, limit: int) -> None:
        self.limit = limit
        self.names: list[str | int] = []
        self._ids: dict[str | int, int] = {}
        self._lock = threading.Lock()

    def ids(self, keys: Column) -> Array:
        """Each row's id, or -1 where its stream would be one too many."""
        if keys.is_host:
            return np.array([self.id(key) for key in keys.values.tolist()])
        distinct, first, by_row = np.unique(keys.values, return_index=True, return_inverse=True)
        ids, by_arrival = np.empty(len(distinct), np.int64), np.argsort(first)
        ids[by_arrival] = [self.id(key) for key in distinct[by_arrival].tolist()]
        return ids[by_row]

    def id(self, name: str | int) -> int:
        if (known := self._ids.get(name)) is not None:
            return known
        with self._lock:
            if name not in self._ids and len(self.names) < self.limit:
                self.names.append(name)
                self._ids[name] = len(self.names) - 1
            return self._ids.get(name, -1)
