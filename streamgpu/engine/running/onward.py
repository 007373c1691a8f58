"""Makes jobs of the rows that leave one plan for the next: regrouped ones, and relayed ones."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from itertools import groupby

import numpy as np

from streamgpu.backends.state import Held
from streamgpu.compiler.derived import BadLabel
from streamgpu.compiler.plan import Outcome
from streamgpu.compiler.route import Route
from streamgpu.engine.admitting.binding import Arrival, Binder
from streamgpu.engine.admitting.fields import BadField, to_keys
from streamgpu.engine.admitting.plans import Meaning
from streamgpu.engine.job import Job, Source
from streamgpu.engine.running.gaps import Gaps
from streamgpu.engine.running.results import note_overflow
from streamgpu.engine.watching.ledger import Ledger
from streamgpu.model.batch import Batch, Column
from streamgpu.model.errors import Rejected
from streamgpu.model.schema import Array
from streamgpu.model.streams import Streams


@dataclass
class Onward:
    binder: Binder
    streams: Streams
    gaps: Gaps
    ledgers: Mapping[str | None, Ledger]
    """By a route's owner."""

    def regrouped(self, route: Route, held: Held, source: Source, direct: bool) -> list[Job]:
        """The new rows of the step that ends this route."""
        _, kind, items = held
        if not len(items):
            return []
        ids, ledger = items["stream"].astype(np.int64), self.ledgers[route.owner]
        roles = {"stream": self.streams.names(ids), "seq": Column(items["seq"].copy())}
        batch = Batch(len(items), roles | kind.columns(items))
        ledger.enter(batch.rows, "created")
        for name in route.steps[-1].overflows:
            note_overflow(self.ledgers[None], name, batch.columns[name].values)
        arrival = Arrival(source, direct, True, Meaning(kind.color), axes=kind.axes)
        return self._bind(route, batch, ids, arrival)

    def relayed(self, outcome: Outcome, job: Job, batch: Batch) -> list[Job]:
        """The job's rows that reached the step that ends this route."""
        route = outcome.route
        assert route.relay
        written = {name: binding.values.type for name, binding in outcome.columns.items()}
        axes = {**job.axes, **{name: type.axis for name, type in written.items()}}
        meaning = job.prepared.meaning.after(written)
        arrival = Arrival(job.source, job.direct, not job.is_frame, meaning, axes=axes)
        parts = route.relay.relay(batch.keep(), route.steps[-1])
        return [new for part in parts for new in self._bind(route, part, None, arrival)]

    def _bind(self, route: Route, batch: Batch, ids: Array | None, arrival: Arrival) -> list[Job]:
        """Without `ids`, they are looked up by the rows' `stream`."""
        assert route.then
        ledger, source = self.ledgers[route.owner], arrival.source.name
        place = f"{route.then.after} (way in)"
        try:
            if ids is None:
                keys = to_keys(route.steps[-1].column, batch.columns["stream"], source)
                ids = self.streams.ids(keys)
                batch = replace(batch, columns=batch.columns | {"stream": keys})
            if refused := int(np.count_nonzero(ids < 0)):
                ledger.lose(refused, "rejected", "limit", self.streams.too_many(), source)
                batch, ids = batch.take(np.flatnonzero(ids >= 0)), ids[ids >= 0]
            if not batch.rows:
                return []
            job = self.binder.bind(route.then, batch, ids, arrival)
            if route.then.reads_gap:
                self.gaps.mark_at(place, job)
            return job.split()
        except Rejected as error:
            if not isinstance(error, BadField | BadLabel) or batch.rows == 1:
                ledger.lose(batch.rows, "rejected", error.reason, error, source)
                if route.then.reads_gap and ids is not None:
                    self.gaps.lose(place, ids)
                return []
        jobs = []
        for half in slice(batch.rows // 2), slice(batch.rows // 2, None):
            jobs += self._bind(route, batch.take(half), ids if ids is None else ids[half], arrival)
        return jobs


def in_batches(jobs: list[Job]) -> list[list[Job]]:
    """In as few batches as fit, and in order for each route."""
    batches: list[list[Job]] = []
    jobs.sort(key=lambda job: id(job.route))
    for prepared, alike in groupby(jobs, lambda job: job.prepared):
        room = 0
        for job in alike:
            if job.batch.rows > room:
                batches.append([])
                room = prepared.program.max_rows
            batches[-1].append(job)
            room -= job.batch.rows
    return batches
