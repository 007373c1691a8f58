"""The checks against `MessageLimits` that several formats make."""

from typing import Any

from streamgpu.model.errors import Rejected
from streamgpu.model.message import MessageLimits

CONTAINERS = frozenset({dict, list})


def exceeded(limits: MessageLimits, key: str, what: str) -> Rejected:
    return Rejected("limit", f"{what}; raise limits.{key} (now {getattr(limits, key)}) to allow it")


def too_deep(limits: MessageLimits) -> Rejected:
    return exceeded(limits, "nesting", "lists and maps are nested too deeply")


def check_pixels(height: int, width: int, limits: MessageLimits) -> None:
    if height * width > limits.pixels:
        raise exceeded(limits, "pixels", f"an image of {width}x{height} has too many pixels")


def check_rows(rows: int, limits: MessageLimits) -> None:
    if rows > limits.rows:
        raise exceeded(limits, "rows", f"the message has {rows} rows")


def check_nesting(value: Any, limits: MessageLimits) -> None:
    """Go down a level at a time."""
    children = value.values() if type(value) is dict else value if type(value) is list else ()
    for _ in range(limits.nesting):
        if CONTAINERS.isdisjoint(map(type, children)):
            return
        children = [
            child
            for parent in children
            if type(parent) in CONTAINERS
            for child in (parent.values() if type(parent) is dict else parent)
        ]
    raise too_deep(limits)
