"""The CPU back end: each operation's OpenCV or NumPy version, a batch to a core."""

import os
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from streamgpu.backends.base import Budget, Slot, Work
from streamgpu.backends.state import Lease, StateStore
from streamgpu.compiler.graph import Node, Value
from streamgpu.compiler.plan import Plan
from streamgpu.model.errors import Rejected
from streamgpu.model.image_file import ImageFile, Piece
from streamgpu.model.schema import Array

_BATCH_BYTES = 4 << 20  # past this, a batch saves no overhead and only falls out of cache


def cores() -> int:
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


class _HostMemory:
    def grow(self, old: Array | None, kept: int, size: int) -> Array:
        block = np.empty(size, np.uint8)
        if old is not None:
            block[:kept] = old[:kept]
        return block

    def fill(self, block: Array, start: int, size: int, byte: int) -> None:
        block[start : start + size] = byte

    def read(self, block: Array, size: int) -> Array:
        return block[:size]


@dataclass
class CpuProgram:
    plan: Plan
    max_rows: int
    phases: tuple[Sequence[Node], Sequence[Node], Sequence[Node]]
    """The nodes before the first with state, those up to the last, and the rest."""
    is_compiled: bool = True

    def compile(self) -> None:
        """There is nothing to compile."""


class CpuBackend:
    """It is its own slots, as a run keeps nothing."""

    lends = False

    def __init__(self, budget: Budget, description: str = "cpu") -> None:
        self.description = description
        self.width = min(cores(), 32)
        self.slots: Sequence[Slot] = [self] * self.width
        self._budget = budget
        self._states = StateStore(_HostMemory(), budget.state, "limits.memory")

    def prepare(self, plan: Plan, pinned: Sequence[Value]) -> CpuProgram:
        values = [*plan.inputs, *(value for node in plan.nodes for value in node.outputs)]
        row_bytes = sum(value.type.nbytes for value in values) or 1
        if row_bytes > self._budget.slots:
            raise Rejected("limit", f"one row needs {row_bytes:,} bytes; raise limits.memory")
        batch_bytes = min(_BATCH_BYTES, self._budget.slots // self.width)
        stateful = [i for i, node in enumerate(plan.nodes) if node.operation.state]
        first, end = (stateful[0], stateful[-1] + 1) if stateful else (0, 0)
        phases = plan.nodes[:first], plan.nodes[first:end], plan.nodes[end:]
        return CpuProgram(plan, max(1, batch_bytes // row_bytes), phases)

    def pin(self, memory: Array) -> Callable[[], None]:
        return lambda: None

    def is_pinned(self, piece: Array) -> bool:
        return False

    def run(self, program: CpuProgram, work: Work) -> Mapping[Value, Array]:
        plan = program.plan
        arrays = {value: _joined(pieces) for value, pieces in work.inputs.items()}
        given = list(arrays.values())
        before, using_state, after = program.phases
        for node in before:
            _run(node, arrays, {}, work.rows)
        if using_state:
            streams, by_row = np.unique(_joined(work.streams), return_inverse=True)
            with work.turn, self._states.lease(plan.states, streams) as leases:
                for node in using_state:
                    _run(node, arrays, _state(node, leases, by_row), work.rows)
        for node in after:
            _run(node, arrays, {}, work.rows)
        for value in plan.results:
            for array in given:
                if np.may_share_memory(arrays[value], array):  # which is the sender's
                    arrays[value] = arrays[value].copy()
        return arrays

    def take_state(self, step: str) -> list[tuple[Array, dict[str, Array]]]:
        return self._states.take(step)

    def close(self) -> None:
        self._states.clear()


def _joined(pieces: Sequence[Piece]) -> Array:
    arrays = [p.pixels()[None] if isinstance(p, ImageFile) else p for p in pieces]
    if len(arrays) > 1:
        return np.ascontiguousarray(np.concatenate(arrays))
    flags = arrays[0].flags
    return arrays[0] if flags.c_contiguous and flags.aligned else arrays[0].copy()


def _state(node: Node, leases: Mapping[str, Lease[Array]], by_row: Array) -> dict[str, Array]:
    if not node.operation.state:
        return {}
    lease = leases[node.step]
    state = {"slots": lease.slots[by_row]}
    for name, type in node.operation.state.arrays:
        state[name] = lease.blocks[name].view(type.dtype).reshape(-1, *type.shape)
    return state


def _run(node: Node, arrays: dict[Value, Array], state: dict[str, Array], rows: int) -> None:
    """Adds the node's outputs to `arrays`."""
    inputs = [arrays[value] for value in node.inputs]
    if not node.active or arrays[node.active].all():
        _call(node, inputs, state, arrays)
        return
    chosen = np.flatnonzero(arrays[node.active])
    for value in node.outputs:
        arrays[value] = np.zeros((rows, *value.type.shape), value.type.dtype)
    if len(chosen):
        if state:
            state["slots"] = state["slots"][chosen]
        results: dict[Value, Array] = {}
        _call(node, [array[chosen] for array in inputs], state, results)
        for value, result in results.items():
            arrays[value][chosen] = result


def _call(
    node: Node, inputs: list[Array], state: dict[str, Array], outputs: dict[Value, Array]
) -> None:
    results = node.operation.cpu(*inputs, **state)
    listed = results if isinstance(results, tuple) else (results,)
    for value, result in zip(node.outputs, listed, strict=True):
        # OpenCV drops a last axis of one channel.
        outputs[value] = result.reshape(len(result), *value.type.shape)
