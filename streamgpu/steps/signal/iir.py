from dataclasses import replace
from decimal import Decimal, localcontext
from functools import lru_cache
from typing import Literal, Self

import numpy as np
import scipy
from pydantic import Field, model_validator

from streamgpu.compiler.operation import Kernels, Launch, Operation, State, c_type
from streamgpu.compiler.scope import Scope
from streamgpu.model.schema import Array, Tensor
from streamgpu.steps.signal.design import Filter
from streamgpu.steps.signal.history import unbroken
from streamgpu.steps.signal.signal import Signal, restarts

_MOST_SECTIONS = 16
_LENGTH_BITS = 32
_NEEDS = {"ripple": ("cheby1", "ellip"), "attenuation": ("cheby2", "ellip")}

Section = tuple[float, float, float, float, float, float]


class Iir(Filter):
    """Filters a [signal](signals.md) as `scipy.signal.sosfilt` does on all of it, from rest.

    The sections are given, or are those of `scipy.signal.iirfilter`. It works in float64, within
    1e-9 of the signal's size for cutoffs down to a thousandth of the rate. A NaN or an infinity
    gives NaN in its place, and goes into the filter as 0.

    ```yaml
    - iir: {kind: bandpass, cutoff: [5, 15], order: 2}
    ```
    """

    order: int = Field(default=4, ge=1, le=_MOST_SECTIONS)
    """As in SciPy, a band has twice as many poles."""
    design: Literal["butter", "bessel", "cheby1", "cheby2", "ellip"] = "butter"
    """SciPy's name for it."""
    ripple: float | None = Field(default=None, ge=1e-6, le=100)
    """Decibels in the pass band, for `cheby1` and `ellip`."""
    attenuation: float | None = Field(default=None, ge=1e-6, le=300)
    """Decibels in the stop band, for `cheby2` and `ellip`."""
    sections: tuple[Section, ...] | None = Field(
        default=None, min_length=1, max_length=_MOST_SECTIONS
    )
    """In place of a design: `[b0, b1, b2, a0, a1, a2]` for each."""

    @model_validator(mode="after")
    def _is_coherent(self) -> Self:
        self.check_band("sections", "order", "design", *_NEEDS)
        for name, designs in _NEEDS.items():
            if (getattr(self, name) is None) == (self.design in designs):
                verb = "needs" if self.design in designs else "takes no"
                raise ValueError(f"the design {self.design} {verb} `{name}`")
        if self.ripple and self.attenuation and self.attenuation <= self.ripple:
            raise ValueError("`attenuation` must be more than `ripple`")
        for number, (*_, a0, a1, a2) in enumerate(self.sections or (), 1):
            if not a0:
                raise ValueError(f"section {number} has 0 for a0")
            if abs(a2 / a0) > 1 or abs(a1 / a0) > 1 + a2 / a0 + 1e-15:
                raise ValueError(f"section {number} is unstable: a pole is outside the unit circle")
        return self

    def build(self, scope: Scope) -> None:
        signal = self.signal(scope)
        operation = _operation(signal, *_designed(self, self.design_rate(signal)))
        scope.write(scope.run(operation, signal.values, restarts(scope, signal))["result"])


@lru_cache(maxsize=64)
def _designed(step: Iir, rate: float | None) -> tuple[Array, bytes]:
    if step.sections:
        sections = np.array(step.sections)
    else:
        cutoff, bounds = np.squeeze(step.cutoff), (step.ripple, step.attenuation)
        options = {"btype": step.band, "ftype": step.design, "output": "sos", "fs": rate}
        sections = scipy.signal.iirfilter(step.order, cutoff, *bounds, **options)
    sections = sections / sections[:, 3:4]
    return sections, _decays(sections).tobytes()


def _decays(sections: Array) -> Array:
    """What 1, 2, 4, ... samples of silence do to the delays, as matrices.

    Squaring in float64 would lose most digits for poles near 1.
    """
    with localcontext(prec=60):
        before = np.identity(2 * len(sections), object)
        matrix, x, powers = before.copy(), 0 * before[0], []
        for s, section in enumerate(sections.tolist()):
            b0, b1, b2, _, a1, a2 = map(Decimal, section)
            y = b0 * x + before[2 * s]
            matrix[2 * s], matrix[2 * s + 1] = b1 * x - a1 * y + before[2 * s + 1], b2 * x - a2 * y
            x = y
        for _ in range(_LENGTH_BITS):
            powers.append(matrix.astype(np.float64))
            matrix = matrix @ matrix if powers[-1].any() else matrix
    return np.array(powers)


def _operation(signal: Signal, sections: Array, decays: bytes) -> Operation:
    length, lanes = signal.length, signal.channels * (1 + signal.is_complex)
    part = signal.real if signal.is_complex else signal.dtype
    result = replace(signal.values.type, dtype=signal.floating, axis=signal.axis)

    def cpu(values: Array, restarts: Array, *, slots: Array, delays: Array) -> Array:
        values = np.ascontiguousarray(values).reshape(len(values), -1).view(part)
        results = np.empty(values.shape, signal.real)
        for rows in unbroken(slots, restarts):
            own, samples = slots[rows[:, 0]], values[rows].reshape(len(rows), -1, lanes)
            delays[own[restarts[rows[:, 0]]]] = 0
            samples[(is_bad := ~np.isfinite(samples))] = 0
            before = delays[own].transpose(2, 0, 3, 1)
            filtered, after = scipy.signal.sosfilt(sections, samples, axis=1, zi=before)
            filtered[is_bad] = np.nan
            results[rows], delays[own] = (
                filtered.reshape(*rows.shape, -1),
                after.transpose(1, 3, 0, 2),
            )
        return results.view(result.dtype)

    # A thread goes through one piece's samples, and another through one row's pieces.
    size = max(1 << (length.bit_length() + 1) // 2, 32)
    count, state = -(-length // size), Tensor.of(np.float64, lanes, len(sections), 2)
    pieces, filtering = (length, lanes, size, count, "pieces", "decays"), ("input0", "sections")
    kernels = Kernels(
        "iir.cu",
        (
            Launch("iir_drive", count * lanes, (*pieces, *filtering)),
            Launch("iir_join", lanes, (*pieces, "rows")),
            Launch("iir_carry", lanes, (*pieces, "rows", "input1", "delays"), "stream"),
            Launch("iir_spread", lanes, (*pieces, "rows")),
            Launch("iir_filter", count * lanes, (*pieces, *filtering, "result")),
        ),
        {"Part": c_type(part), "Real": c_type(signal.real), "SECTIONS": len(sections)},
        {"pieces": Tensor.of(np.float64, count, *state.shape), "rows": state},
        fused=False,
        tables={"sections": sections.tobytes(), "decays": decays},
    )
    kept = State((("delays", state),), bound_to=replace(signal.sample, dtype=result.dtype))
    return Operation({"result": result}, cpu, kernels, kept)
