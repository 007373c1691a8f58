"""The CPU back end: each operation's OpenCV or NumPy version, a batch to a core."""

import os
from collections.abc import Mapping, Sequence
from contextlib import ExitStack
from dataclasses import dataclass

import numpy as np

from streamgpu.backends.base import Budget, Slot, Work
from streamgpu.backends.state import Lease, StateStore
from streamgpu.compiler.graph import Node, Value
from streamgpu.compiler.plan import Plan
from streamgpu.model.errors import Rejected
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
    last_stateful: Node | None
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

    def prepare(self, plan: Plan) -> CpuProgram:
        values = [*plan.inputs, *(value for node in plan.nodes for value in node.outputs)]
        row_bytes = sum(value.type.nbytes for value in values) or 1
        if row_bytes > self._budget.slots:
            raise Rejected("limit", f"one row needs {row_bytes:,} bytes; raise limits.memory")
        batch_bytes = min(_BATCH_BYTES, self._budget.slots // self.width)
        stateful = (node for node in reversed(plan.nodes) if node.operation.state)
        return CpuProgram(plan, max(1, batch_bytes // row_bytes), next(stateful, None))

    def hold(self, array: Array, *, copy: bool) -> Array:
        return (
            array.copy()
            if copy or not (array.flags.c_contiguous and array.flags.aligned)
            else array
        )

    def run(self, program: CpuProgram, work: Work) -> Mapping[Value, Array]:
        plan = program.plan
        arrays = {value: _joined(pieces) for value, pieces in work.inputs.items()}
        leases: dict[str, Lease[Array]] = {}
        with ExitStack() as using_state:
            for node in plan.nodes:
                state = {}
                if node.operation.state:
                    if not leases:
                        streams, by_row = np.unique(_joined(work.streams), return_inverse=True)
                        using_state.enter_context(work.turn)
                        leases = using_state.enter_context(self._states.lease(plan.states, streams))
                    lease = leases[node.step]
                    state["slots"] = lease.slots[by_row]
                    for name, type in node.operation.state.arrays:
                        state[name] = lease.blocks[name].view(type.dtype).reshape(-1, *type.shape)
                arrays.update(zip(node.outputs, _run(node, arrays, state, work.rows), strict=True))
                if node is program.last_stateful:
                    using_state.close()
        return arrays

    def take_state(self, step: str) -> list[tuple[Array, dict[str, Array]]]:
        return self._states.take(step)

    def close(self) -> None:
        self._states.clear()


def _joined(pieces: Sequence[Array]) -> Array:
    return pieces[0] if len(pieces) == 1 else np.concatenate(pieces)


def _run(
    node: Node, arrays: Mapping[Value, Array], state: dict[str, Array], rows: int
) -> list[Array]:
    inputs = [arrays[value] for value in node.inputs]
    if not node.active or arrays[node.active].all():
        return _call(node, inputs, state)
    chosen = np.flatnonzero(arrays[node.active])
    outputs = [np.zeros((rows, *value.type.shape), value.type.dtype) for value in node.outputs]
    if len(chosen):
        if state:
            state["slots"] = state["slots"][chosen]
        results = _call(node, [array[chosen] for array in inputs], state)
        for output, result in zip(outputs, results, strict=True):
            output[chosen] = result
    return outputs


def _call(node: Node, inputs: list[Array], state: dict[str, Array]) -> list[Array]:
    results = node.operation.cpu(*inputs, **state)
    listed = results if isinstance(results, tuple) else (results,)
    # OpenCV drops a last axis of one channel.
    return [
        result.reshape(len(result), *value.type.shape)
        for result, value in zip(listed, node.outputs, strict=True)
    ]
