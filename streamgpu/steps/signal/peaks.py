import math
import re
from typing import Annotated, Self

from pydantic import AfterValidator, Field, model_validator

from streamgpu.compiler.scope import Scope
from streamgpu.compiler.settings import Varying
from streamgpu.model.errors import Rejected
from streamgpu.steps.signal.peaks_work import PeakSearch
from streamgpu.steps.signal.signal import MOST_SAMPLES, RunningStep, Signal, restarts

_UNITS = {"ns": 1e-9, "us": 1e-6, "ms": 1e-3, "s": 1, "Hz": 1, "kHz": 1e3, "MHz": 1e6}
_WRITTEN = re.compile(rf"\s*(\d+\.?\d*|\.\d+)\s*({'|'.join(_UNITS)})\s*")


def _checked(span: float | str) -> float | str:
    if not (_WRITTEN.fullmatch(span) if isinstance(span, str) else span >= 1):
        raise ValueError(f"must be at least 1 sample, or written like 200ms or 5kHz, got {span!r}")
    return span


Span = Annotated[float | str, AfterValidator(_checked)]
"""In samples, or with a unit."""


class Peaks(RunningStep):
    """Finds the peaks that `scipy.signal.find_peaks` finds in all of a [signal](signals.md).

    The result, `peaks`, is a table of `index`, `seconds` or `frequency` if that is known, `height`,
    and `prominence` if it is asked for. A peak comes out with the row that decides it, which may be
    a later one than its own. Of equally high peaks within `distance`, the first stays.

    ```yaml
    - peaks: {height: 0.5, distance: 200ms}
    ```
    """

    main = "height"

    height: Varying[float] | None = None
    """The least that a peak has."""
    threshold: float | None = None
    """The least by which it is above both of its neighbours."""
    distance: Span = 1
    """A peak removes lower ones that are nearer than this: samples, or like `200ms` or `5kHz`."""
    prominence: float | None = Field(default=None, ge=0)
    """The least by which it stands out from the ground between it and anything higher."""
    wlen: Span | None = None
    """The window around a peak in which that ground is sought, written as `distance` is. A
    continuous signal needs it for `prominence`."""
    max_plateau: int = Field(default=1024, ge=1, le=1 << 20)
    """A flat top of more samples is no peak."""
    capacity: int = Field(default=256, ge=1, le=1 << 22)
    """The most for one row. Past it the first are kept, and `<name>_overflow` is true."""

    @model_validator(mode="after")
    def _is_coherent(self) -> Self:
        if self.wlen and self.prominence is None:
            raise ValueError("`wlen` needs `prominence`")
        return self

    def writes(self, column: str) -> tuple[str, ...]:
        return (self.into or self.name(),)

    def build(self, scope: Scope) -> None:
        signal = self.signal(scope, "biuf")
        if signal.channels > 1:
            raise Rejected("shape", f"needs one channel, but {signal.name} is {signal.values.type}")
        search = PeakSearch(
            signal,
            math.nan if self.threshold is None else self.threshold,
            _samples("distance", self.distance, signal),
            self.prominence,
            self._reach(signal),
            self.max_plateau,
            self.capacity,
        )
        others = () if signal.axis.is_whole else (restarts(scope, signal),)
        height = -math.inf if self.height is None else self.height
        result = scope.run(search.operation(), signal.values, *others, height=height)
        scope.write(result["table"], length=result["found"])

    def _reach(self, signal: Signal) -> int:
        if self.prominence is None:
            return 0
        if self.wlen:
            if (samples := _samples("wlen", self.wlen, signal)) < 2:
                raise Rejected("rate", f"`wlen` must be more than 1 sample, got {self.wlen}")
            return samples // 2
        if not signal.axis.is_whole:
            fix = "give `wlen`, or `continuous: false` if each row stands alone"
            raise Rejected("shape", f"`prominence` can't search an endless signal; {fix}")
        return signal.length


def _samples(name: str, span: float | str, signal: Signal) -> int:
    samples = span
    if written := isinstance(span, str) and _WRITTEN.fullmatch(span):
        if not written[2].endswith(unit := signal.axis.unit):
            raise Rejected("rate", f"`{name}` is {span}, but {signal.name} runs along {unit}")
        rate = signal.known_rate(f"`{name}: {span}`")
        samples = round(float(written[1]) * _UNITS[written[2]] * rate, 6)  # 0.07 * 100 is over 7
    if float(samples) > MOST_SAMPLES:
        raise Rejected("limit", f"`{name}` may be at most {MOST_SAMPLES:,} samples, got {span}")
    return max(math.ceil(float(samples)), 1)
