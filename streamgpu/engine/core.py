"""What every way of running a pipeline has, with threads or without."""

from collections.abc import Callable, Mapping

from streamgpu.backends.base import Backend
from streamgpu.compiler.route import Route
from streamgpu.engine.admission import Admission
from streamgpu.engine.baton import Baton
from streamgpu.engine.config import Input, Limits
from streamgpu.engine.job import Source
from streamgpu.engine.ledger import Ledger
from streamgpu.engine.plans import Plans
from streamgpu.engine.runner import Deliver, Runner
from streamgpu.engine.streams import Streams
from streamgpu.engine.timeline import Timeline


class Core:
    def __init__(
        self,
        route: Route,
        backend: Backend,
        limits: Limits,
        ledger: Ledger,
        outputs: Mapping[str, tuple[Ledger, Deliver]],
        on_compiled: Callable[[], None] = lambda: None,
        timeline: Timeline | None = None,
        baton: Baton | None = None,
    ) -> None:
        self.route, self.backend, self.ledger = route, backend, ledger
        self.timeline = timeline = timeline or Timeline()
        self.streams = Streams(limits.streams)
        self._plans = Plans(backend, on_compiled)
        ledgers: dict[str | None, Ledger] = {None: ledger}
        ledgers |= ((name, own) for name, (own, _) in outputs.items())
        delivers = {name: timeline.timed(f"send {name}", put) for name, (_, put) in outputs.items()}
        self.runner = Runner(
            backend, self._plans, self.streams, ledgers, delivers, baton or Baton()
        )
        timeline.wrap_batches(self.runner)

    def admission(self, settings: Input) -> Admission:
        return Admission(self.route, self._plans, self.streams, self.ledger, settings)

    def flush(self, *, direct: bool) -> None:
        self.runner.flush(self.backend.slots[0], self.route, Source("drain"), direct=direct)

    def close(self) -> None:
        self._plans.close()
        self.backend.close()
