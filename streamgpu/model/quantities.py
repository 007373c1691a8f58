"""Durations and sizes, as configs and options write them. A number is seconds or bytes."""

import re
from collections.abc import Mapping
from datetime import timedelta
from numbers import Real
from typing import Any

_SECONDS = {"ns": 1e-9, "us": 1e-6, "ms": 1e-3, "s": 1, "m": 60, "min": 60, "h": 3600, "d": 86400}
_BYTES = {"B": 1, "kB": 1e3, "KB": 1e3, "MB": 1e6, "GB": 1e9}
_BYTES |= {"KiB": 2**10, "MiB": 2**20, "GiB": 2**30, "TiB": 2**40}


def to_seconds(value: Any) -> Any:
    if isinstance(value, timedelta):
        value = value.total_seconds()
    return value if _is_amount(value) else _parse(value, _SECONDS, "5ms, 10s or 1h")


def to_bytes(value: Any) -> Any:
    return value if _is_amount(value) else round(_parse(value, _BYTES, "64MiB or 2GiB"))


def _is_amount(value: Any) -> bool:
    return isinstance(value, Real) and not isinstance(value, bool) and not value < 0


def _parse(value: Any, units: Mapping[str, float], example: str) -> float:
    written = re.fullmatch(r"\s*(\d+\.?\d*|\.\d+)\s*([A-Za-z]*)\s*", str(value))
    if not written or (written[2] and written[2] not in units):
        raise ValueError(f"must be written like {example}, got {value!r}")
    return float(written[1]) * units.get(written[2], 1)
