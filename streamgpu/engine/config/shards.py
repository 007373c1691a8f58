"""Which share of a pipeline's addresses a process serves, and what its files are called."""

import hashlib
import re
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Self

from streamgpu.model.errors import ConfigError

_MOST = 4096
_MARK = re.compile(r"(.+)\.shard((?:-\d+-of-\d+)+)")


@dataclass(frozen=True)
class Shard:
    """A share that may itself be shared out, as a machine's is among its GPUs."""

    levels: tuple[tuple[int, int], ...] = ()
    """Each is a number from 0, and of how many. With none, it is the whole."""

    @classmethod
    def parse(cls, text: str) -> Self:
        match = re.fullmatch(r"(\d{1,9})/(\d{1,9})", text)
        if not match or not int(match[1]) < int(match[2]) <= _MOST:
            form = f"I/N, with I from 0 to N - 1 and N up to {_MOST}, such as 0/4"
            raise ConfigError(f"--shard must be {form}; got {text!r}")
        return cls().part(int(match[1]), int(match[2]))

    def part(self, index: int, count: int) -> Self:
        return type(self)((*self.levels, (index, count))) if count > 1 else self

    def __str__(self) -> str:
        return ":".join(f"{index}/{count}" for index, count in self.levels) or "0/1"

    def serves(self, address: str) -> bool:
        return all(
            owner(address, count, depth) == index
            for depth, (index, count) in enumerate(self.levels)
        )

    @property
    def mark(self) -> str:
        """What its files have in their names."""
        levels = "".join(f"-{index}-of-{count}" for index, count in self.levels)
        return levels and f".shard{levels}"

    def fits_beside(self, other: "Shard") -> bool:
        """Whether one way of sharing out gives both."""
        for (index, count), (other_index, other_count) in zip(
            self.levels, other.levels, strict=False
        ):
            if (index, count) != (other_index, other_count):
                return count == other_count
        return self == other


def owner(address: str, count: int, depth: int = 0) -> int:
    """By rendezvous hashing, so that one more shard takes its share and moves nothing else.

    Checkpoints depend on it, so it stays as it is for good.
    """
    return max(
        range(count), key=lambda i: hashlib.sha256(f"{depth} {i} {address}".encode()).digest()
    )


def misfits(checkpoint: Path) -> Iterator[Path]:
    """Checkpoints of the same pipeline, from when its addresses were shared out in another way."""
    base, own = _split(checkpoint.name)
    with suppress(OSError):
        for path in sorted(checkpoint.parent.iterdir()):
            other_base, other = _split(path.name)
            if other_base == base and not own.fits_beside(other):
                yield path


def _split(name: str) -> tuple[str, Shard]:
    if not (match := _MARK.fullmatch(name)):
        return name, Shard()
    levels = re.findall(r"(\d+)-of-(\d+)", match[2])
    return match[1], Shard(tuple((int(index), int(count)) for index, count in levels))
