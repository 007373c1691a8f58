"""Durations of event time, as the steps on records count them."""

from decimal import Decimal

LONGEST = 366 * 86400
"""In seconds. Three times this still fits an int64 beside any accepted time."""

LEAST_JUMP = 600 * 10**9


def nanoseconds(seconds: float) -> int:
    """From the number as it was written, so that 0.1 s goes into a day a whole number of times."""
    return round(Decimal(f"{seconds:.15g}") * 10**9)


def usual_jump(length: int) -> int:
    """How far a time may be from its stream's, for a step that looks this far, and be believed."""
    return min(max(10 * length, LEAST_JUMP), 3 * LONGEST * 10**9)
