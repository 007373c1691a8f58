"""What every way of running a pipeline has, with threads or without."""

from collections.abc import Callable, Mapping
from concurrent.futures import ThreadPoolExecutor

from streamgpu.backends.base import Backend
from streamgpu.compiler.route import Route
from streamgpu.engine import bulk_times
from streamgpu.engine.admission import Admission
from streamgpu.engine.baton import Baton
from streamgpu.engine.binding import Binder
from streamgpu.engine.config import Input, Limits
from streamgpu.engine.housekeeping import Housekeeper
from streamgpu.engine.ledger import Ledger
from streamgpu.engine.onward import Onward
from streamgpu.engine.plans import Plans
from streamgpu.engine.runner import Deliver, Runner
from streamgpu.engine.stream_values import StreamValues
from streamgpu.engine.timeline import Timeline
from streamgpu.model.streams import Streams


class Core:
    def __init__(
        self,
        route: Route,
        backend: Backend,
        limits: Limits,
        values: StreamValues | None,
        ledger: Ledger,
        outputs: Mapping[str, tuple[Ledger, Deliver]],
        on_compiled: Callable[[], None] = lambda: None,
        timeline: Timeline | None = None,
        baton: Baton | None = None,
    ) -> None:
        self.route, self.backend, self.ledger = route, backend, ledger
        self.timeline = timeline = timeline or Timeline()
        self.streams = streams = Streams(limits.streams)
        self._plans = Plans(backend, on_compiled)
        self._binder = Binder(self._plans, values)
        self._helpers = ThreadPoolExecutor(bulk_times.THREADS - 1, "admission")
        ledgers: dict[str | None, Ledger] = {None: ledger}
        ledgers |= ((name, own) for name, (own, _) in outputs.items())
        delivers = {name: timeline.timed(f"send {name}", put) for name, (_, put) in outputs.items()}
        onward = Onward(self._binder, streams, ledgers)
        self.runner = Runner(backend, onward, streams, ledgers, delivers, baton or Baton())
        self.housekeeper = Housekeeper(route, self.runner, limits.idle)
        timeline.wrap_batches(self.runner)

    def admission(self, settings: Input) -> Admission:
        return Admission(
            self.route, self._binder, self.streams, self.ledger, settings, self._helpers
        )

    def close(self) -> None:
        self._helpers.shutdown()
        self._plans.close()
        self.backend.close()
