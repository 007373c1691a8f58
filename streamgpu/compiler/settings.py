"""The base of every config model, and the kinds of value that configs share."""

import re
from collections.abc import Mapping
from datetime import timedelta
from functools import partial
from numbers import Real
from typing import Annotated, Any, TypeVar

from pydantic import (
    AfterValidator,
    BaseModel,
    BeforeValidator,
    ConfigDict,
    Discriminator,
    Field,
    Tag,
)

from streamgpu.compiler.expression import parse

_SECONDS = {"ns": 1e-9, "us": 1e-6, "ms": 1e-3, "s": 1, "m": 60, "min": 60, "h": 3600, "d": 86400}
_BYTES = {"B": 1, "kB": 1e3, "KB": 1e3, "MB": 1e6, "GB": 1e9}
_BYTES |= {"KiB": 2**10, "MiB": 2**20, "GiB": 2**30, "TiB": 2**40}

T = TypeVar("T")


class Settings(BaseModel):
    model_config = ConfigDict(
        extra="forbid", frozen=True, use_attribute_docstrings=True, allow_inf_nan=False
    )


def _quantity(units: Mapping[str, float], example: str, value: Any) -> Any:
    if isinstance(value, timedelta):
        value = value.total_seconds()
    if isinstance(value, Real) and not isinstance(value, bool) and not value < 0:
        return value
    written = re.fullmatch(r"\s*(\d+\.?\d*|\.\d+)\s*([A-Za-z]*)\s*", str(value))
    if not written or (written[2] and written[2] not in units):
        raise ValueError(f"must be written like {example}, got {value!r}")
    amount = float(written[1]) * units.get(written[2], 1)
    return round(amount) if units is _BYTES else amount


def _listed(value: Any) -> Any:
    return value if isinstance(value, list | tuple) else [value]


def _condition(text: str) -> str:
    if parse(text).target:
        raise ValueError(f"{text!r} assigns; to compare, write ==")
    return text


# It has no `ge` of its own, which would replace that of a field.
Duration = Annotated[
    float,
    Field(json_schema_extra={"format": "duration"}),
    BeforeValidator(partial(_quantity, _SECONDS, "5ms, 10s or 1h")),
]
"""In seconds."""
Size = Annotated[int, Field(gt=0), BeforeValidator(partial(_quantity, _BYTES, "64MiB or 2GiB"))]
"""In bytes."""
OneOrMore = Annotated[tuple[T, ...], BeforeValidator(_listed)]
Condition = Annotated[str, AfterValidator(_condition)]
Name = Annotated[str, Field(min_length=1)]


class FromColumn(Settings):
    """A parameter that each row has its own value for. Rows where it is null skip the step."""

    column: Name


Varying = Annotated[
    Annotated[T, Tag("[value]")] | Annotated[FromColumn, Tag("[column]")],
    Discriminator(lambda given: "[column]" if isinstance(given, dict | FromColumn) else "[value]"),
]
"""A number, or `{column: name}`."""
