"""The parameters from which SciPy designs filters and windows."""

from functools import lru_cache
from typing import Annotated, Any, Literal

import scipy
from pydantic import AfterValidator, Field

from streamgpu.compiler.settings import OneOrMore
from streamgpu.model.errors import Rejected
from streamgpu.model.schema import Array
from streamgpu.steps.signal.signal import RunningStep, Signal


@lru_cache(maxsize=16)
def window_of(window: Any, size: int) -> Array:
    """The periodic form, as for spectra."""
    return scipy.signal.get_window(window, size)  # type: ignore[no-any-return]


def _known(window: Any) -> Any:
    try:
        scipy.signal.get_window(window, 8)
    except (ValueError, TypeError) as error:
        like = "one of SciPy's windows, such as hann or [kaiser, 8]"
        raise ValueError(f"must be {like}, got {window!r}: {error}") from None
    return window


Window = Annotated[str | tuple[str, float], AfterValidator(_known)]


class Filter(RunningStep):
    """A filter that is either designed for a band, or given."""

    main = "cutoff"

    cutoff: OneOrMore[Annotated[float, Field(gt=0)]] = ()
    """In hertz: one frequency, or the two edges of a band."""
    kind: Literal["lowpass", "highpass", "bandpass", "bandstop"] | None = None
    """Default: `lowpass` for one cutoff, and `bandpass` for two."""

    @property
    def band(self) -> str:
        return self.kind or ("lowpass" if len(self.cutoff) == 1 else "bandpass")

    def check_band(self, given: str, *for_design: str) -> None:
        """`given` names the parameter that takes the place of a design."""
        if getattr(self, given) is not None:
            fields = type(self).model_fields
            for name in "cutoff", "kind", *for_design:
                if getattr(self, name) != fields[name].default:
                    raise ValueError(f"`{given}` takes the place of `{name}`; give only one")
        elif not self.cutoff:
            raise ValueError(f"needs either `cutoff` or `{given}`")
        elif not self.band.startswith("band"):
            if len(self.cutoff) != 1:
                raise ValueError(f"a {self.band} has one cutoff, got {len(self.cutoff)}")
        elif len(self.cutoff) != 2 or self.cutoff[0] >= self.cutoff[1]:
            raise ValueError(f"a {self.band} needs `cutoff: [low, high]`, got {[*self.cutoff]}")

    def design_rate(self, signal: Signal) -> float | None:
        """The rate to design for, if there is a design."""
        if not self.cutoff:
            return None
        if signal.axis.unit != "s":
            raise Rejected("rate", f"`cutoff` needs a signal in time, but {signal.name} is not")
        if self.cutoff[-1] >= (rate := signal.known_rate("`cutoff`")) / 2:
            most = f"half the sample rate, {rate / 2:g} Hz"
            raise Rejected("rate", f"`cutoff` must be below {most}, got {self.cutoff[-1]:g}")
        return rate
