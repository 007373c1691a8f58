"""What the program around an engine adds to it."""

from collections.abc import Callable
from dataclasses import dataclass, field

from streamgpu.engine.watching.counters import Counters
from streamgpu.engine.watching.timeline import Timeline
from streamgpu.transport.outlet import Outlet, open_outlet


@dataclass(frozen=True)
class Surroundings:
    timeline: Timeline = field(default_factory=Timeline)
    counters: Counters | None = None
    """Where the ledgers count, if they are to outlive the process."""
    after_crash: bool = False
    """Rows have come since the checkpoint, whatever it says."""
    open_outlet: Callable[..., Outlet] = open_outlet
    is_shard: bool = False
    """Some of the pipeline's sources are another process's."""
    claim: str | None = None
    """By which it has the checkpoint, in place of a lock."""
