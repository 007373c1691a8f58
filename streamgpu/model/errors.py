"""The errors that streamgpu raises, and the wording that they share."""

from collections.abc import Callable, Iterable
from difflib import get_close_matches
from typing import Any, TypeVar

_Result = TypeVar("_Result")


class Error(Exception):
    """The base of streamgpu's errors."""


class ConfigError(Error, ValueError):
    """A pipeline can't run as it is written."""


class DeviceError(Error):
    """The GPU is missing or has failed."""


class Rejected(Error, ValueError):
    """Input that can't be served.

    `reason` is a fixed word, under which the ledger counts it. The text names the cause.
    """

    def __init__(self, reason: str, cause: str) -> None:
        super().__init__(reason, cause)
        self.reason = reason

    def __str__(self) -> str:
        return str(self.args[1])


def or_fault(function: Callable[..., _Result], *arguments: Any) -> _Result | Rejected:
    """Its result, or a copy of what it raised, as a traceback would keep the arguments alive."""
    try:
        return function(*arguments)
    except Rejected as error:
        return Rejected(*error.args)


def suggest(name: str, choices: Iterable[str]) -> str:
    """What to say after an unknown name: the closest choice, or else the choices."""
    known = sorted(choices)
    if close := get_close_matches(name, known, n=1):
        return f"did you mean {close[0]!r}?"
    return f"choose from {', '.join(known[:30])}" if known else "there is none"
