"""What the program around an engine adds to it."""

from dataclasses import dataclass, field

from streamgpu.engine.counters import Counters
from streamgpu.engine.timeline import Timeline


@dataclass(frozen=True)
class Surroundings:
    timeline: Timeline = field(default_factory=Timeline)
    counters: Counters | None = None
    """Where the ledgers count, if they are to outlive the process."""
    after_crash: bool = False
    """Rows have come since the checkpoint, whatever it says."""
