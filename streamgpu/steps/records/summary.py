"""What is kept of some values to give their statistics; `summary.cuh` has the same fields."""

from collections.abc import Collection
from dataclasses import dataclass
from typing import TypeAlias

import numpy as np

from streamgpu.model.schema import Array

Summaries: TypeAlias = dict[str, Array]
"""By field, arrays of summaries x elements. All are 0 in a summary of nothing."""

_GROUPS = {
    "SPREAD": ("shift", "offsets", "squares"),
    "EXTREMES": ("min", "max"),
    "ENDS": ("first", "first_at", "last", "last_at"),
    "ROWS": ("rows",),
}


@dataclass(frozen=True)
class Fields:
    """Those that some statistics need."""

    constants: dict[str, bool]
    names: tuple[str, ...]

    @classmethod
    def of(cls, statistics: Collection[str], *, rows: bool = False) -> "Fields":
        needs = [("std", "var"), ("min", "max"), ("first", "last")]
        wanted = [*(a in statistics or b in statistics for a, b in needs), rows]
        constants = dict(zip(_GROUPS, wanted, strict=True))
        names = (name for group, names in _GROUPS.items() if constants[group] for name in names)
        return cls(constants, ("count", "sum", *names))

    def each(self, values: Array, at: Array | float = 0) -> Summaries:
        """A summary of each value by itself."""
        known = values == values
        fixed = {"count": known.astype(np.float64), "rows": 1.0, "offsets": 0.0, "squares": 0.0}
        fixed |= {"first_at": at, "last_at": at}
        values = np.where(known, values, np.float64(0))
        return {name: np.broadcast_to(fixed.get(name, values), known.shape) for name in self.names}

    def unpack(self, stored: Array) -> Summaries:
        """From an array of summaries x fields x elements."""
        return {name: stored[:, i] for i, name in enumerate(self.names)}

    def pack(self, summaries: Summaries) -> Array:
        return np.stack([summaries[name] for name in self.names], axis=1)


def take(summaries: Summaries, chosen: slice | Array) -> Summaries:
    return {name: field[chosen] for name, field in summaries.items()}


def joined(a: Summaries, b: Summaries) -> Summaries:
    """Of each of `a` and then the same of `b`."""
    both: Summaries = {name: a[name] + b[name] for name in ("count", "sum", "rows") if name in a}
    if len(both) == len(a):
        return both
    only_b, has_b = a["count"] == 0, b["count"] > 0

    def choose(prefers_b: Array | bool, *names: str) -> None:
        from_b = only_b | (has_b & prefers_b)
        both.update({name: np.where(from_b, b[name], a[name]) for name in names})

    if "shift" in a:
        choose(False, "shift")
        apart = np.where(has_b, b["shift"] - both["shift"], 0)
        moved = b["offsets"] + b["count"] * apart
        both["offsets"] = a["offsets"] + moved
        both["squares"] = a["squares"] + b["squares"] + apart * (b["offsets"] + moved)
    if "min" in a:
        choose(b["min"] < a["min"], "min")
        choose(b["max"] > a["max"], "max")
    if "first" in a:
        choose(b["first_at"] < a["first_at"], "first", "first_at")
        choose(b["last_at"] >= a["last_at"], "last", "last_at")
    return both


@np.errstate(all="ignore")
def over_ranges(level: Summaries, starts: Array, ends: Array) -> Summaries:
    """One summary of each range. They may overlap: a tree makes each cost its logarithm."""
    shape = len(starts), level["count"].shape[1]
    left, right = ({name: np.zeros(shape) for name in level} for _ in range(2))
    starts, ends = starts.copy(), ends.copy()

    def put(target: Summaries, chosen: Array, source: Summaries) -> None:
        for name, field in source.items():
            target[name][chosen] = field

    while True:
        odd = np.flatnonzero((starts < ends) & (starts % 2 == 1))
        put(left, odd, joined(take(left, odd), take(level, starts[odd])))
        starts[odd] += 1
        odd = np.flatnonzero((starts < ends) & (ends % 2 == 1))
        ends[odd] -= 1
        put(right, odd, joined(take(level, ends[odd]), take(right, odd)))
        if not (starts < ends).any():
            return joined(left, right)
        paired = len(level["count"]) // 2 * 2
        level = joined(take(level, slice(0, paired, 2)), take(level, slice(1, paired, 2)))
        starts, ends = starts // 2, ends // 2


@np.errstate(all="ignore")
def statistic(summaries: Summaries, name: str) -> Array:
    """NaN where there are too few values for it."""
    count = summaries["count"]
    if name in ("count", "sum"):
        return np.array(summaries[name])
    if name == "mean":
        return np.asarray(summaries["sum"] / count)
    if name in ("std", "var"):
        deviations = np.maximum(summaries["squares"] - summaries["offsets"] ** 2 / count, 0)
        variance = np.where(count > 1, deviations / (count - 1), np.nan)
        return np.sqrt(variance) if name == "std" else variance
    return np.where(count > 0, summaries[name], np.nan)
