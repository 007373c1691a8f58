"""Topics as whole names or patterns, where ZeroMQ itself knows only prefixes."""

import re
from collections.abc import Iterable


class Topics:
    """Names, or patterns with `*`. None, or none at all, means every topic."""

    def __init__(self, patterns: Iterable[str] | None = None) -> None:
        pieces = [pattern.split("*") for pattern in patterns or ["*"]]
        self.prefixes = sorted({piece[0].encode() for piece in pieces})
        choices = (".*".join(map(re.escape, piece)) for piece in pieces)
        self._pattern = re.compile("|".join(choices), re.DOTALL)

    def matches(self, name: str) -> bool:
        return self._pattern.fullmatch(name) is not None
