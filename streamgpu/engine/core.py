"""What every way of running a pipeline has, with threads or without."""

from collections import OrderedDict, defaultdict
from collections.abc import Callable, Mapping
from concurrent.futures import ThreadPoolExecutor

from streamgpu.backends.base import Backend
from streamgpu.compiler.route import Route
from streamgpu.engine.admitting import bulk_times
from streamgpu.engine.admitting.admission import Admission
from streamgpu.engine.admitting.binding import Binder
from streamgpu.engine.admitting.nulls import NullTypes
from streamgpu.engine.admitting.plans import Plans
from streamgpu.engine.baton import Baton
from streamgpu.engine.config.ends import Input
from streamgpu.engine.config.sections import Limits
from streamgpu.engine.config.stream_values import StreamValues
from streamgpu.engine.job import Source
from streamgpu.engine.running.gaps import Gaps
from streamgpu.engine.running.housekeeping import Housekeeper
from streamgpu.engine.running.onward import Onward
from streamgpu.engine.running.runner import Deliver, Runner
from streamgpu.engine.saving.lineage import fingerprints, successors
from streamgpu.engine.watching.ledger import Ledger
from streamgpu.engine.watching.timeline import Timeline
from streamgpu.engine.watching.viewer import Viewer
from streamgpu.model.schema import Array
from streamgpu.model.streams import Streams

Ends = Mapping[str, tuple[Ledger, Deliver]]
"""By output."""


class Core:
    def __init__(
        self,
        route: Route,
        backend: Backend,
        limits: Limits,
        values: StreamValues | None,
        ledger: Ledger,
        outputs: Ends,
        on_compiled: Callable[[], None] = lambda: None,
        timeline: Timeline | None = None,
        baton: Baton | None = None,
    ) -> None:
        self.route, self.backend, self.ledger = route, backend, ledger
        self.timeline = timeline = timeline or Timeline()
        self.streams = streams = Streams(limits.streams)
        self.sources: defaultdict[str, OrderedDict[str, Source]] = defaultdict(OrderedDict)
        """By input."""
        self.nulls = NullTypes(streams)
        self.viewer = Viewer(streams)
        self.chores_done = 0
        """How often the state may have changed without a row."""
        self._plans = Plans(backend, on_compiled)
        self._helpers = ThreadPoolExecutor(bulk_times.THREADS - 1, "admission")
        self.admit_by(route, values)
        self.gaps, baton = Gaps(streams), baton or Baton()
        self.runner = Runner(backend, *self._ends(outputs), streams, baton, self.viewer, self.gaps)
        self.housekeeper = Housekeeper(route, self.runner, limits.idle, self._forget)
        timeline.wrap_batches(self.runner)

    @property
    def state_bytes(self) -> int:
        return self.backend.usage()["state"]

    @property
    def keeps_state(self) -> bool:
        """As far as the rows so far have shown."""
        return self._plans.have_state or self.state_bytes > 0

    def admit_by(self, route: Route, values: StreamValues | None) -> None:
        """For admissions that are made from now on. Their jobs mustn't run before `take_over`."""
        self._next_route = route
        self._binder = Binder(self._plans, values, self.nulls, self.viewer)

    def admission(self, name: str, settings: Input) -> Admission:
        known = self._next_route, self._binder, self.streams, self.ledger
        return Admission(*known, settings, self._helpers, self.sources[name], self.note_chore)

    def take_over(
        self, limits: Limits, outputs: Ends, renamed: Mapping[str, str], *, direct: bool
    ) -> None:
        """Run the route that is being admitted by. The last one's jobs must have run."""
        route, runner = self._next_route, self.runner
        if route is not self.route:
            kept = successors(fingerprints(self.route), fingerprints(route), renamed)
            self.housekeeper.flush(direct=direct, sparing=kept)
            with self.backend.states() as states:
                states.hand_over(kept)
            self._plans.keep_only(route)
            self.viewer.clear()
        runner.onward, runner.ledgers, runner.outputs = self._ends(outputs)
        self.route, self.streams.limit = route, limits.streams
        self.housekeeper = Housekeeper(route, runner, limits.idle, self._forget)
        self.note_chore()

    def note_chore(self) -> None:
        self.chores_done += 1

    def _forget(self, ids: Array) -> None:
        with self.backend.states() as states:
            states.forget(ids)
        self.gaps.forget(ids)
        self.nulls.forget(ids)

    def _ends(self, outputs: Ends) -> tuple[Onward, dict[str | None, Ledger], dict[str, Deliver]]:
        ledgers: dict[str | None, Ledger] = {None: self.ledger}
        ledgers |= ((name, own) for name, (own, _) in outputs.items())
        timed = self.timeline.timed
        delivers = {name: timed(f"send {name}", put) for name, (_, put) in outputs.items()}
        return Onward(self._binder, self.streams, self.gaps, ledgers), ledgers, delivers

    def close(self) -> None:
        self._binder.absences.close()
        self._helpers.shutdown()
        self._plans.close()
        self.backend.close()
