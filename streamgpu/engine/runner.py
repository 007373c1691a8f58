"""Runs a batch, settles each row in the ledger, and hands the survivors to their outputs."""

from collections.abc import Callable, Mapping, Sequence
from contextlib import AbstractContextManager
from dataclasses import dataclass, replace
from itertools import groupby
from typing import Any

import numpy as np

from streamgpu.backends.base import Backend, Slot, Work
from streamgpu.compiler.graph import Value
from streamgpu.compiler.plan import Outcome
from streamgpu.compiler.route import Route
from streamgpu.compiler.step import RegroupingStep
from streamgpu.engine.baton import Baton
from streamgpu.engine.binding import Arrival, bind
from streamgpu.engine.job import Job, Source, joined
from streamgpu.engine.ledger import Ledger
from streamgpu.engine.plans import Plans
from streamgpu.engine.results import Results
from streamgpu.engine.streams import Streams
from streamgpu.engine.turns import Ticket
from streamgpu.model.batch import Batch, Column
from streamgpu.model.errors import DeviceError, Rejected
from streamgpu.model.schema import Array

Deliver = Callable[[Job, Batch], None]
"""Takes a job's results at one output. It settles them in that output's ledger, and never waits."""


@dataclass
class Runner:
    backend: Backend
    plans: Plans
    streams: Streams
    ledgers: Mapping[str | None, Ledger]
    """By a route's owner."""
    outputs: Mapping[str, Deliver]
    baton: Baton

    def run(self, slot: Slot, jobs: Sequence[Job], ticket: Ticket) -> None:
        """Raises only `DeviceError`, after which nothing will run again."""
        try:
            arrays = self._compute(slot, jobs, ticket.state)
        except Exception as error:
            # A rejection comes before any state has changed.
            may_retry = isinstance(error, Rejected) or not ticket.state.was_taken
            if len(jobs) == 1 or isinstance(error, DeviceError) or not may_retry:
                with ticket.delivery:  # so that the gap comes after earlier batches' rows
                    self._fail(jobs, error)
                return
            ticket.state.__enter__()
            with ticket.delivery:
                self._run_each(slot, [[job] for job in jobs])
            return
        ticket.state.end()
        with ticket.delivery:
            with self.baton:
                regrouped = self._hand_on(jobs, arrays)
            self._run_each(slot, regrouped)

    def flush(self, slot: Slot, root: Route, source: Source, *, direct: bool) -> None:
        """Emit what regrouping steps hold, and forget their state. Nothing else may be running."""
        arrival = Arrival(source, direct, records=True)
        for route in root.walk():
            if route.then:
                for streams, state in self.backend.take_state(route.steps[-1].id):
                    tables = _regrouper(route).held(state)
                    jobs = self._regroup(route, tables, streams, arrival)
                    self._run_each(slot, [[job] for job in jobs])

    def _run_each(self, slot: Slot, batches: list[list[Job]]) -> None:
        for i, jobs in enumerate(batches):
            try:
                self.run(slot, jobs, Ticket(jobs))
            except DeviceError as error:
                self._fail([job for later in batches[i + 1 :] for job in later], error)
                raise

    def _compute(
        self, slot: Slot, jobs: Sequence[Job], turn: AbstractContextManager[Any]
    ) -> Mapping[Value, Array]:
        prepared = jobs[0].prepared
        prepared.wait()
        work = Work(0, {value: [] for value in prepared.plan.inputs}, [], turn)
        for job in jobs:
            work.rows += job.batch.rows
            work.streams.append(job.streams)
            for value, piece in job.inputs.items():
                work.inputs[value].append(piece)
        return slot.run(prepared.program, work)

    def _fail(self, jobs: Sequence[Job], error: Exception) -> None:
        for job in jobs:
            ledger, rows = self.ledgers[job.prepared.plan.outcome.route.owner], job.batch.rows
            if isinstance(error, Rejected):
                ledger.lose(rows, "rejected", error.reason, error, job.source.name)
            else:
                reason = "device" if isinstance(error, DeviceError) else "step"
                ledger.lose(rows, "failed", reason, error, job.source.name)
            job.source.has_failed = True
            if job.receipt:
                job.receipt.release(error)
        if isinstance(error, DeviceError):
            raise error

    def _hand_on(self, jobs: Sequence[Job], arrays: Mapping[Value, Array]) -> list[list[Job]]:
        """Gives the batches that regrouping steps made, to run once the slot is free."""
        made: list[Job] = []
        start, are_lent = 0, self.backend.lends or len(jobs) > 1
        for job in joined(jobs) if len(jobs) > 1 else jobs:
            if job.source.has_failed and "gap" in job.batch.columns:
                job.source.has_failed = False
                job.batch.mark_gap()
            results = Results(job, arrays, slice(start, start + job.batch.rows), are_lent)
            self._settle(job.prepared.plan.outcome, results, None, made)
            start += job.batch.rows
            if job.receipt:
                job.receipt.release()
        return _in_batches(made) if made else []

    def _settle(
        self, outcome: Outcome, results: Results, alive: Array | None, made: list[Job]
    ) -> None:
        """`alive` lists the job's rows that reached this route; None is all of them."""
        route, job = outcome.route, results.job
        ledger = self.ledgers[route.owner]
        if outcome.fate:
            codes = results.take(outcome.fate, alive)
            for fate, rows in zip(
                job.prepared.plan.fates, np.bincount(codes)[1:].tolist(), strict=False
            ):
                if rows:
                    ledger.settle(rows, *fate)
            if codes.any():
                alive = np.flatnonzero(codes == 0) if alive is None else alive[codes == 0]
        if outcome.regrouped:
            arrival = Arrival(job.source, job.direct, records=True)
            tables = results.tables(outcome.regrouped)
            for new in self._regroup(route, tables, job.streams, arrival):
                made.append(replace(new, receipt=job.receipt))
                if job.receipt:
                    job.receipt.hold()
        if not (rows := job.batch.rows if alive is None else len(alive)):
            return
        if route.owner:
            self.outputs[route.owner](job, results.batch(outcome, alive, self.ledgers[None]))
            return
        for fork in outcome.forks:
            self.ledgers[fork.route.owner].enter(rows)
        ledger.settle(rows, "emitted")
        for fork in outcome.forks:
            self._settle(fork, results, alive, made)

    def _regroup(self, route: Route, tables: Column, streams: Array, arrival: Arrival) -> list[Job]:
        """Jobs for the route's continuation, from a table for each of these streams."""
        assert route.then and tables.length is not None
        if not tables.length.any():
            return []
        items = tables.values[np.arange(tables.values.shape[1]) < tables.length[:, None]]
        streams = streams.repeat(tables.length)
        names = Column.host([self.streams.names[id] for id in streams.tolist()])
        columns = _regrouper(route).columns(items, route.steps[-1].writes)
        ledger = self.ledgers[route.owner]
        ledger.enter(len(items), "created")
        try:
            batch = Batch(len(items), {"stream": names, **columns})
            return bind(self.plans, route.then, batch, streams, arrival).split()
        except Rejected as error:
            ledger.lose(len(items), "rejected", error.reason, error)
            return []


def _regrouper(route: Route) -> RegroupingStep:
    step = route.steps[-1].step
    assert isinstance(step, RegroupingStep)
    return step


def _in_batches(jobs: list[Job]) -> list[list[Job]]:
    """In as few batches as fit, and in order for each route."""
    batches: list[list[Job]] = []
    jobs.sort(key=lambda job: id(job.prepared.plan.outcome.route))
    for prepared, alike in groupby(jobs, lambda job: job.prepared):
        room = 0
        for job in alike:
            if job.batch.rows > room:
                batches.append([])
                room = prepared.program.max_rows
            batches[-1].append(job)
            room -= job.batch.rows
    return batches
