"""The checks against `MessageLimits` that several formats make."""

import math
from typing import Any

from streamgpu.model.errors import Rejected
from streamgpu.model.message import MessageLimits

CONTAINERS = frozenset({dict, list})
BYTES_PER_VALUE = 64
"""Roughly, once it is a Python object."""


def exceeded(limits: MessageLimits, key: str, what: str) -> Rejected:
    return Rejected("limit", f"{what}; raise limits.{key} (now {getattr(limits, key)}) to allow it")


class Allowance:
    """The memory for values that one message stands for, but that take none of its bytes."""

    def __init__(self, limits: MessageLimits, at_least: int = 0) -> None:
        self.limits, self.left = limits, float(max(limits.message_size, at_least))

    def take(self, size: float, what: str) -> None:
        self.left -= size
        if self.left < 0:
            raise exceeded(self.limits, "message_size", f"{what} would take too much memory")

    def take_if_empty(self, shape: tuple[int, ...]) -> None:
        """An array of a billion by 0 has no bytes, yet is a billion lists in JSON."""
        if 0 in shape:
            lists = math.prod(shape[: shape.index(0)])
            self.take(lists * BYTES_PER_VALUE, f"as lists, an empty array of {list(shape)}")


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
