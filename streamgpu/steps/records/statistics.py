"""The statistics of `window` and `rolling`: their names, and what it takes to compute them."""

import re
from collections.abc import Iterable
from typing import Annotated

from pydantic import AfterValidator, WithJsonSchema

from streamgpu.compiler.settings import OneOrMore
from streamgpu.model.errors import suggest

MOMENTS = ("count", "sum", "mean", "min", "max", "std", "var", "first", "last")
_PERCENTILE = re.compile(r"p(100|\d?\d(?:[._]\d+)?)")


def _check(name: str) -> str:
    if name not in MOMENTS and name != "median" and not _PERCENTILE.fullmatch(name):
        hint = suggest(name.lower(), [*MOMENTS, "median", "p99", "p99_9"])
        raise ValueError(f"there is no {name!r}; {hint}")
    return name.replace(".", "_")  # so that expressions can name the column


def _distinct(names: tuple[str, ...]) -> tuple[str, ...]:
    if not names:
        raise ValueError("needs at least one statistic")
    return tuple(dict.fromkeys(names))


Statistic = Annotated[
    str,
    AfterValidator(_check),
    WithJsonSchema({"type": "string", "examples": [*MOMENTS, "median", "p99", "p99_9"]}),
]
Statistics = Annotated[OneOrMore[Statistic], AfterValidator(_distinct)]


def shares(statistics: Iterable[str]) -> dict[str, float]:
    """Those that are quantiles, each with its share of the values."""
    named = [name for name in statistics if name == "median" or _PERCENTILE.fullmatch(name)]
    return {n: 0.5 if n == "median" else float(n[1:].replace("_", ".")) / 100 for n in named}
