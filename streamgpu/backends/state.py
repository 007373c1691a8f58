"""Per-stream state: arrays indexed by slot, and which stream has which slot.

The streams of a step whose state has the same description share a pool. A stream that changes shape
moves to another pool, and starts afresh there.
"""

import threading
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, field
from itertools import count
from typing import Generic, Protocol, TypeVar

import numpy as np

from streamgpu.compiler.operation import State
from streamgpu.model.errors import Rejected
from streamgpu.model.schema import Array

Block = TypeVar("Block")


class Memory(Protocol[Block]):
    """Bytes on a device."""

    def grow(self, old: Block | None, kept: int, size: int) -> Block:
        """A block of `size` bytes that starts with `kept` of the old one's, which it replaces."""

    def fill(self, block: Block, start: int, size: int, byte: int) -> None: ...

    def read(self, block: Block, size: int) -> Array: ...


@dataclass(eq=False)
class _Pool(Generic[Block]):
    number: int
    state: State
    blocks: dict[str, Block] = field(default_factory=dict)
    capacity: int = 0
    used: int = 0
    """Slots from here on have never been handed out."""
    free: list[int] = field(default_factory=list)


@dataclass
class _Step(Generic[Block]):
    pools: dict[State, _Pool[Block]] = field(default_factory=dict)
    places: Array = field(default_factory=lambda: np.zeros((0, 2), np.int64))
    """By stream id: the number of its pool, or 0, and its slot there."""


@dataclass(frozen=True)
class Lease(Generic[Block]):
    blocks: Mapping[str, Block]
    slots: Array
    """For each stream that was asked for."""


class StateStore(Generic[Block]):
    def __init__(self, memory: Memory[Block], budget: int, limit: str) -> None:
        self._memory, self._room, self._limit = memory, budget, limit
        self._steps: dict[str, _Step[Block]] = {}
        self._numbers = count(1)
        self._assigning = threading.Lock()
        self._idle = threading.Condition()
        self._leases = 0

    @contextmanager
    def lease(
        self, states: Mapping[str, State], streams: Array
    ) -> Iterator[dict[str, Lease[Block]]]:
        """The state of these distinct streams, by step. Nothing moves while a lease is out."""
        with self._assigning:
            leases = {step: self._assign(step, state, streams) for step, state in states.items()}
            with self._idle:
                self._leases += 1
        try:
            yield leases
        finally:
            with self._idle:
                self._leases -= 1
                self._idle.notify()

    def take(self, name: str) -> list[tuple[Array, dict[str, Array]]]:
        step, taken = self._steps.pop(name, _Step()), []
        for pool in step.pools.values():
            streams = np.flatnonzero(step.places[:, 0] == pool.number)
            arrays = {}
            for key, type in pool.state.arrays:
                raw = self._memory.read(pool.blocks[key], pool.used * type.nbytes)
                arrays[key] = raw.view(type.dtype).reshape(-1, *type.shape)[step.places[streams, 1]]
            taken.append((streams, arrays))
            self._room += pool.capacity * pool.state.nbytes
        return taken

    def clear(self) -> None:
        self._steps.clear()

    def _assign(self, name: str, state: State, streams: Array) -> Lease[Block]:
        step = self._steps.get(name) or self._steps.setdefault(name, _Step())
        if (short := int(streams.max()) + 1 - len(step.places)) > 0:
            step.places = np.pad(step.places, ((0, short + len(step.places)), (0, 0)))
        pool = step.pools.get(state) or _Pool(next(self._numbers), state)
        newcomers = streams[step.places[streams, 0] != pool.number]
        if len(newcomers):
            self._evict(step, newcomers)
            step.places[newcomers, 1] = self._allocate(name, pool, len(newcomers))
            step.places[newcomers, 0] = pool.number
            step.pools[state] = pool
        return Lease(pool.blocks, step.places[streams, 1])

    def _evict(self, step: _Step[Block], streams: Array) -> None:
        numbers, slots = step.places[streams].T
        step.places[streams] = 0
        for pool in list(step.pools.values()) if numbers.any() else ():
            pool.free += slots[numbers == pool.number].tolist()
            if len(pool.free) == pool.used:
                del step.pools[pool.state]
                self._room += pool.capacity * pool.state.nbytes

    def _allocate(self, name: str, pool: _Pool[Block], wanted: int) -> Array:
        reused = min(wanted, len(pool.free))
        first, end = pool.used, pool.used + wanted - reused
        if end > pool.capacity:
            self._grow(name, pool, end)
        pool.used = end
        slots = [pool.free.pop() for _ in range(reused)]
        for start, length in [*((slot, 1) for slot in slots), (first, end - first)]:
            for key, type in pool.state.arrays if length else ():
                size = type.nbytes
                self._memory.fill(pool.blocks[key], start * size, length * size, pool.state.fill)
        return np.concatenate([np.array(slots, np.int64), np.arange(first, end)])

    def _grow(self, name: str, pool: _Pool[Block], needed: int) -> None:
        spare = self._room // pool.state.nbytes
        if needed > pool.capacity + spare:
            size = f"{pool.state.nbytes:,} bytes of state"
            raise Rejected("limit", f"{name}: no room for a stream's {size}; raise {self._limit}")
        # Room taken ahead of need is room that other pools lack, so take little of what is left.
        capacity = max(needed, pool.capacity + min(pool.capacity, spare // 8))
        with self._idle:
            self._idle.wait_for(lambda: not self._leases)
        pool.blocks = {
            key: self._memory.grow(pool.blocks.get(key), pool.used * t.nbytes, capacity * t.nbytes)
            for key, t in pool.state.arrays
        }
        self._room -= (capacity - pool.capacity) * pool.state.nbytes
        pool.capacity = capacity
