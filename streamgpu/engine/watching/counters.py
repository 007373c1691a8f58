"""Named counts in a file's memory, so that they outlive the process that counts."""

import json
import mmap
import os
import threading

Key = tuple[str, ...]

_CELLS, _NAME_BYTES = 1 << 15, 4 << 20
_NAMES_AT = 8 * (_CELLS + 1)


def private_cell() -> memoryview:
    return memoryview(bytearray(8)).cast("q")


class Counters:
    """One process at a time writes, and any reads. Each change is one store, and so never torn.

    The file has the length of the names, the counts, and then a line of JSON with each one's name.
    """

    def __init__(self, descriptor: int) -> None:
        """Of a file that is empty, or that other counters have used."""
        os.ftruncate(descriptor, _NAMES_AT + _NAME_BYTES)
        self._file = mmap.mmap(descriptor, 0)
        self._words = memoryview(self._file)[:_NAMES_AT].cast("q")
        self._cells: dict[Key, memoryview] = {}
        self._known = 0
        self._lock = threading.Lock()

    def cells(self) -> dict[Key, memoryview]:
        """Each holds its count as its only item."""
        with self._lock:
            self._learn()
            return dict(self._cells)

    def cell(self, key: Key) -> memoryview:
        """Once the file is full, a new one is this process's own."""
        with self._lock:
            self._learn()
            name = json.dumps(key).encode() + b"\n"
            end = self._known + len(name)
            if key not in self._cells and len(self._cells) < _CELLS and end <= _NAME_BYTES:
                self._file[_NAMES_AT + self._known : _NAMES_AT + end] = name
                self._words[0] = end
                self._learn()
            return self._cells.get(key) or private_cell()

    def _learn(self) -> None:
        start, self._known = self._known, self._words[0]
        for line in self._file[_NAMES_AT + start : _NAMES_AT + self._known].splitlines():
            place = len(self._cells) + 1
            self._cells[tuple(json.loads(line))] = self._words[place : place + 1]
