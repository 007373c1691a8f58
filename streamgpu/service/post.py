"""Where a worker stands among others."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, Self

from streamgpu.engine.config.shards import Shard


@dataclass(frozen=True)
class Post:
    shard: Shard | None = None
    """The daemon's share of the addresses. None if nobody has asked for shards."""
    seat: tuple[int, int] | None = None
    """Which of the daemon's workers it is, and of how many, if they may be several."""
    claims: Sequence[str] = ()
    """On a cluster: to each pipeline's checkpoint."""

    @property
    def share(self) -> Shard | None:
        return (self.shard or Shard()).part(*self.seat) if self.seat else self.shard

    @property
    def title(self) -> str:
        """What the log calls it. The only worker needs no name."""
        return f"shard {self.share}" if self.seat and (self.seat[1] > 1 or self.claims) else ""

    def pack(self) -> list[Any]:
        return [self.shard and self.shard.levels, self.seat, self.claims]

    @classmethod
    def unpack(cls, packed: list[Any]) -> Self:
        levels, seat, claims = packed
        shard = None if levels is None else Shard(tuple(map(tuple, levels)))
        return cls(shard, seat and tuple(seat), claims)
