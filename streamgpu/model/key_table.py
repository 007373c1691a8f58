"""A hash table from int64 keys to ids, in one array, so that a GPU can read it too."""

import secrets

import numpy as np

from streamgpu.model.schema import Array

_ENTRY = np.dtype([("key", "i8"), ("id", "i8")])
_FEWEST_BITS = 10
_PIECE = 1 << 15  # keys whose temporaries stay in cache


class KeyTable:
    """Open addressing with linear probing, at most half full. `grouping.cu` has the same hash."""

    def __init__(self) -> None:
        self.factor = secrets.randbits(62) | 1 | 1 << 62
        """Secret, so that no sender can choose keys that collide."""
        self.version = 0
        self._fill(np.zeros(0, _ENTRY))

    def find(self, keys: Array) -> Array:
        """Each key's id, or -1."""
        if len(keys) > _PIECE:
            pieces = range(0, len(keys), _PIECE)
            return np.concatenate([self.find(keys[at : at + _PIECE]) for at in pieces])
        places = self._homes(keys)
        found = self.entries.take(places)
        ids = found["id"].copy()
        left = np.flatnonzero((found["key"] != keys) & (ids >= 0))
        while len(left):
            places[left] = (places[left] + 1) % len(self.entries)
            found = self.entries.take(places[left])
            ids[left] = found["id"]
            left = left[(found["key"] != keys[left]) & (found["id"] >= 0)]
        return ids

    def add(self, keys: Array, ids: Array) -> None:
        """The keys are distinct, and new."""
        new = np.empty(len(keys), _ENTRY)
        new["key"], new["id"] = keys, ids
        if 2 * (self._count + len(new)) > len(self.entries):
            self._fill(np.concatenate([self.entries[self.entries["id"] >= 0], new]))
        else:
            self._insert(new)

    def remove(self, ids: Array) -> None:
        known = self.entries[self.entries["id"] >= 0]
        self._fill(known[~np.isin(known["id"], ids)])

    def _homes(self, keys: Array) -> Array:
        mixed = keys.view(np.uint64) * np.uint64(self.factor)
        mixed ^= mixed >> np.uint64(32)
        mixed *= np.uint64(self.factor)
        mixed >>= np.uint64(64 - self.bits)
        return mixed.view(np.int64)

    def _fill(self, entries: Array) -> None:
        self.bits, self._count = max((2 * len(entries)).bit_length(), _FEWEST_BITS), 0
        self.entries = np.full(2 << self.bits, -1, np.int64).view(_ENTRY)
        self._insert(entries)

    def _insert(self, new: Array) -> None:
        self._count, self.version = self._count + len(new), self.version + 1
        places, ids = self._homes(np.ascontiguousarray(new["key"])), self.entries["id"]
        while len(new):
            is_free = ids[places] < 0
            self.entries[places[is_free]] = new[is_free]  # of several that want a place, one wins
            has_lost = self.entries["key"][places] != new["key"]
            new, places = new[has_lost], (places[has_lost] + 1) % len(self.entries)
