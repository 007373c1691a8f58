"""The operation behind `alert` and `throttle`. `alert.cu` has the same logic."""

import numpy as np

from streamgpu.compiler.operation import Kernels, Launch, Operation, State
from streamgpu.compiler.runs import Runs
from streamgpu.model.schema import Array, Tensor
from streamgpu.steps.records.durations import LEAST_JUMP, LONGEST

HOLDS, FAILS, CLEARS = 1, 2, 4
"""What a row's sign may say of the condition."""

_DOUBTED = 2  # as `is_holding`: and the last row's time was wild
_YEAR = LONGEST * 10**9
_WATCH = np.dtype([(name, "i8") for name in ("is_raised", "is_holding", "since", "told")])


def _cpu(
    signs: Array, times: Array, wait: Array, repeat: Array, slots: Array, watches: Array
) -> tuple[Array, Array]:
    runs, news, raised, stored = Runs(slots), [], [], []
    columns = signs, times, np.rint(wait * 1e9), np.rint(repeat * 1e9)
    rows = list(zip(*(column[runs.order].tolist() for column in columns), strict=True))
    each = zip(runs.starts.tolist(), runs.ends.tolist(), watches[runs.slots].tolist(), strict=True)
    for start, end, (is_raised, is_holding, since, told) in each:
        for sign, now, patience, period in rows[start:end]:
            was_raised = is_raised
            if sign & FAILS:
                is_holding = 0
            behind, ahead = max(LEAST_JUMP, 10 * patience), max(_YEAR, 10 * patience)
            is_wild = not -behind <= now - since <= ahead
            if sign & HOLDS and is_wild and is_holding == 1:
                is_holding = _DOUBTED
            elif sign & HOLDS:
                since, is_holding = min(now, since) if is_holding and not is_wild else now, 1
                is_raised = is_raised or now - since >= patience
            elif sign & CLEARS:
                is_raised = False
            # An earlier time is just disorder, unless it is so much earlier that `told` was wild.
            if now < told and period > 0:
                period = max(period, LEAST_JUMP)
            if is_news := is_raised != was_raised or (is_raised and abs(now - told) >= period):
                told = now
            news.append(is_news)
            raised.append(is_raised)
        stored.append((is_raised, is_holding, since, told))
    watches[runs.slots] = stored
    return runs.restore(np.array(news, bool)), runs.restore(np.array(raised, bool))


_ARGUMENTS = "input0", "input1", "wait", "repeat", float(LEAST_JUMP), float(_YEAR), "watches"
ALERTING = Operation(
    dict.fromkeys(("is_news", "is_raised"), Tensor.of(bool)),
    _cpu,
    Kernels(
        "alert.cu",
        (Launch("alert", 1, (*_ARGUMENTS, "is_news", "is_raised"), "stream"),),
        fused=False,
    ),
    State((("watches", Tensor(_WATCH)),)),
)
"""Takes signs and times, and the parameters `wait` and `repeat` in seconds."""
