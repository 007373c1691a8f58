"""The functions of expressions that look back along a stream: `previous` and `latest`."""

import math
from typing import Literal, TypeAlias

import numpy as np

from streamgpu.compiler.operation import Kernels, Launch, Operation, State
from streamgpu.compiler.runs import Runs
from streamgpu.model.schema import Array, Tensor

Memory: TypeAlias = Literal["previous", "latest"]


def remembering(function: Memory, type: Tensor, *, is_nullable: bool) -> Operation:
    """From values, and where they aren't null, to the same for the row that is remembered."""

    def cpu(
        values: Array, valid: Array | None = None, *, slots: Array, held: Array, is_held: Array
    ) -> tuple[Array, Array]:
        runs, flags = Runs(slots), is_held.reshape(len(is_held), -1)
        valid = np.ones(len(values), bool) if valid is None else valid
        # Each run gets what its stream remembered as one more row in front.
        heads = runs.starts + np.arange(len(runs.starts))
        line = np.insert(values[runs.order], runs.starts, held[runs.slots], axis=0)
        known = np.insert(valid[runs.order], runs.starts, flags[runs.slots, 0])
        places = np.arange(len(line))
        rows = np.delete(places, heads)
        if function == "latest":
            counts = known.copy()
            counts[heads] = True
            places = np.maximum.accumulate(places * counts)
        last = places[heads + runs.lengths]
        held[runs.slots], flags[runs.slots] = line[last], known[last, None]
        chosen = runs.restore(places[rows if function == "latest" else rows - 1])
        return line[chosen], known[chosen]

    elements = math.prod(type.shape)
    inputs = "input0", "input1" if is_nullable else 0
    arguments = elements, *inputs, "result", "known", "held", "is_held"
    launch = Launch("remember", elements, arguments, per="stream")
    kernels = Kernels("remember.cu", (launch,), {"LATEST": function == "latest"}, fused=False)
    state = State((("held", type), ("is_held", Tensor.of(bool, *type.shape))))
    return Operation({"result": type, "known": Tensor.of(bool)}, cpu, kernels, state)
