"""Runs a batch, settles each row in the ledger, and hands the survivors to their outputs."""

from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from itertools import chain

import numpy as np

from streamgpu.backends.base import Backend, Slot, Work
from streamgpu.backends.pools import NoRoom
from streamgpu.backends.state import Held
from streamgpu.compiler.graph import Regrouping, Value
from streamgpu.compiler.plan import TOO_MANY, Outcome
from streamgpu.compiler.route import Route
from streamgpu.engine.baton import Baton
from streamgpu.engine.job import Job, Source, joined
from streamgpu.engine.running.gaps import Gaps, LateGapError
from streamgpu.engine.running.onward import Onward, in_batches
from streamgpu.engine.running.results import Results, note_overflow, tidied
from streamgpu.engine.running.turns import Ticket, Turn
from streamgpu.engine.watching.ledger import Ledger
from streamgpu.engine.watching.viewer import Viewer
from streamgpu.model.batch import Batch
from streamgpu.model.errors import DeviceError, Rejected
from streamgpu.model.schema import Array
from streamgpu.model.streams import Streams

Deliver = Callable[[Job, Batch], None]
"""Takes a job's results at one output. It settles them in that output's ledger, and never waits."""

_NO_MEMORY = "the device has no memory left for even one row; see what else is using it"


@dataclass
class Runner:
    backend: Backend
    onward: Onward
    ledgers: Mapping[str | None, Ledger]
    """By a route's owner."""
    outputs: Mapping[str, Deliver]
    streams: Streams
    baton: Baton
    viewer: Viewer
    gaps: Gaps

    def run(self, slot: Slot, jobs: Sequence[Job], ticket: Ticket) -> None:
        """Raises only `DeviceError`, after which nothing will run again."""
        work = Work(0, {}, [], self.streams, ticket.state)
        try:
            if jobs[0].route.reads_gap:
                arrays = self._compute_with_gaps(slot, jobs, work, ticket.state)
            else:
                arrays = self._compute(slot, jobs, work)
        except Exception as error:
            if work.evicted and not isinstance(error, DeviceError):
                ticket.delivery.__enter__()
                self._run_each(slot, in_batches(self._evicted(jobs, work.evicted)))
            if isinstance(error, NoRoom) and len(jobs) == 1:
                with ticket.delivery:
                    self._refuse(slot, jobs[0], work, error)
                return
            # A rejection comes before any state has changed.
            may_retry = isinstance(error, Rejected) or not ticket.state.was_taken
            if isinstance(error, MemoryError) and may_retry:
                jobs, error = self._shrink(jobs, work.rows), Rejected("memory", _NO_MEMORY)
            elif isinstance(error, Rejected) and jobs[0].prepared.plan.compressed:
                jobs = [part for job in jobs for part in job.split(1)]  # as one file may be damaged
            if len(jobs) == 1 or isinstance(error, DeviceError) or not may_retry:
                with ticket.delivery:  # so that the gap comes after earlier batches' rows
                    self._fail(jobs, error, has_turn=not ticket.state.is_over)
                return
            ticket.state.__enter__()
            with ticket.delivery:
                self._run_each(slot, [[job] for job in jobs])
            return
        ticket.state.end()
        with ticket.delivery:
            with self.baton:
                if jobs[0].prepared.is_watched:
                    self.viewer.see(jobs, arrays)
                made = self._evicted(jobs, work.evicted) if work.evicted else []
                self._hand_on(jobs, arrays, made)
            if made:
                self._run_each(slot, in_batches(made))

    def release(self, route: Route, ids: Array, source: Source, direct: bool) -> None:
        """Emit what a route's last step holds for these streams. Nothing else may be running."""
        with self.backend.states() as states:
            released = states.release(route.held_state, ids)
        jobs = [job for h in released for job in self.onward.regrouped(route, h, source, direct)]
        self._run_each(self.backend.slots[0], in_batches(jobs))

    def _run_each(self, slot: Slot, batches: list[list[Job]]) -> None:
        for i, jobs in enumerate(batches):
            try:
                self.run(slot, jobs, Ticket(jobs))
            except DeviceError as error:
                self._fail([job for later in batches[i + 1 :] for job in later], error)
                raise

    def _refuse(self, slot: Slot, job: Job, work: Work, error: NoRoom) -> None:
        """Reject the rows of the streams that have no room, and run the others."""
        is_refused = np.isin(work.ids_by_row(job.prepared.plan), error.streams)
        batches = []
        if len(kept := np.flatnonzero(~is_refused)):
            others, job = job.take(kept), job.take(np.flatnonzero(is_refused))
            if not job.route.reads_gap:
                others.mark_gap(np.flatnonzero(np.diff(kept, prepend=-1) > 1))
            batches.append(_for_receipt(job, [others]))
        try:
            self._run_each(slot, batches)
        finally:
            self._fail([job], Rejected(error.reason, str(error)), has_turn=True)
        job.source.has_failed &= bool(is_refused[-1])

    def _shrink(self, jobs: Sequence[Job], rows: int) -> list[Job]:
        """A batch of these rows found no memory, so from now on they are half as large."""
        program, ledger = jobs[0].prepared.program, self.ledgers[None]
        if rows > 1 and rows // 2 < program.max_rows:
            program.max_rows = rows // 2
            ledger.warn("shrink", f"out of memory, so batches have at most {rows // 2:,} rows now")
        parts = [part for job in jobs for part in _for_receipt(job, job.split())]
        for job in jobs:
            if job.receipt:
                job.receipt.release()
        return parts

    def _compute_with_gaps(
        self, slot: Slot, jobs: Sequence[Job], work: Work, turn: Turn
    ) -> Mapping[Value, Array]:
        """A batch usually goes ahead up to its state, so that uploads still overlap."""
        if self.gaps.is_due(jobs):
            self.gaps.mark(jobs, turn)
            return self._compute(slot, jobs, work)
        work.turn = self.gaps.checked(jobs, turn)
        with suppress(LateGapError):
            arrays = self._compute(slot, jobs, work)
            if turn.was_taken or not self.gaps.mark(jobs, turn):
                return arrays
        work.turn = turn
        return self._compute(slot, jobs, work)

    def _compute(self, slot: Slot, jobs: Sequence[Job], work: Work) -> Mapping[Value, Array]:
        prepared = jobs[0].prepared
        prepared.wait()
        work.rows, work.ids = 0, []
        work.inputs = {value: [] for value in prepared.plan.inputs}
        for job in jobs:
            work.rows += job.batch.rows
            if job.ids is not None:
                work.ids.append(job.ids)
            for value, piece in job.inputs.items():
                work.inputs[value].append(piece)
        if files := prepared.plan.compressed:
            pieces = (p.tolist() if isinstance(p, np.ndarray) else [p] for p in work.inputs[files])
            work.inputs[files] = list(chain.from_iterable(pieces))
        arrays = slot.run(prepared.program, work)
        return tidied(prepared.plan, arrays, work.rows)

    def _fail(self, jobs: Sequence[Job], error: Exception, *, has_turn: bool = False) -> None:
        for job in jobs:
            ledger, rows = self.ledgers[job.route.owner], job.batch.rows
            if isinstance(error, Rejected):
                ledger.lose(rows, "rejected", error.reason, error, job.source.name)
            else:
                reason = "device" if isinstance(error, DeviceError) else "step"
                ledger.lose(rows, "failed", reason, error, job.source.name)
            if has_turn and job.route.reads_gap and job.ids is not None:
                self.gaps.lose(job.route.after, job.ids)
            else:
                job.source.has_failed = True
            if job.receipt:
                job.receipt.release(error)
        if isinstance(error, DeviceError):
            raise error

    def _evicted(self, jobs: Sequence[Job], evicted: list[Held]) -> list[Job]:
        """Each stream's are made for the first job that has that stream."""
        ends = [end.route for end in jobs[0].prepared.plan.outcome.ends if end.regrouped]
        routes, made = {route.held_state: route for route in ends}, []
        for id, kind, items in evicted:
            for job in jobs:
                is_own = np.isin(items["stream"], items["stream"] if job.ids is None else job.ids)
                held, items = Held(id, kind, items[is_own]), items[~is_own]
                new = self.onward.regrouped(routes[id], held, job.source, job.direct)
                made += _for_receipt(job, new)
        return made

    def _hand_on(self, jobs: Sequence[Job], arrays: Mapping[Value, Array], made: list[Job]) -> None:
        """Adds to `made` the jobs for later plans, to run once the slot is free."""
        start, are_lent = 0, self.backend.lends or len(jobs) > 1
        for job in joined(jobs) if len(jobs) > 1 else jobs:
            if job.source.has_failed and "gap" in job.batch.columns:
                job.source.has_failed = False
                job.batch.mark_gap()
            results = Results(job, arrays, slice(start, start + job.batch.rows), are_lent)
            self._settle(job.prepared.plan.outcome, results, None, job.batch.rows, made)
            start += job.batch.rows
            if job.receipt:
                if not all(end.route.relay for end in job.prepared.plan.outcome.ends):
                    job.receipt.is_served = True
                job.receipt.release()

    def _settle(
        self, outcome: Outcome, results: Results, alive: Array | None, rows: int, made: list[Job]
    ) -> None:
        """`alive` is true in the `rows` of the job that reached this route; None is all of them."""
        route, job = outcome.route, results.job
        ledger = self.ledgers[route.owner]
        if (codes := results.flags(outcome.fate, alive)) is not None:
            rows -= self._remove(results, codes, ledger)
            alive = codes == 0 if alive is None else alive & (codes == 0)
        if not rows:
            return
        for name, flags in outcome.overflows.items():
            if (cut := results.flags(flags.values, alive)) is not None:
                cut = cut & results.take(flags.valid, None) if flags.valid else cut
                note_overflow(self.ledgers[None], name, cut)
        if outcome.regrouped:
            made += _for_receipt(job, self._regroup(route, outcome.regrouped, results, alive, rows))
        elif route.relay or route.owner:
            chosen = None if alive is None else np.flatnonzero(alive)
            batch = results.batch(outcome, chosen, self.ledgers[None])
            if route.relay:
                made += _for_receipt(job, self.onward.relayed(outcome, job, batch))
            elif route.owner:
                self.outputs[route.owner](job, batch)
        else:
            for fork in outcome.forks:
                self.ledgers[fork.route.owner].enter(rows)
            ledger.settle(rows, "emitted")
            for fork in outcome.forks:
                self._settle(fork, results, alive, rows, made)

    def _remove(self, results: Results, codes: Array, ledger: Ledger) -> int:
        job = results.job
        for code, fate in enumerate(job.prepared.plan.fates, 1):
            if not (rows := int(np.count_nonzero(codes == code))):
                continue
            if fate is TOO_MANY:
                ledger.lose(rows, fate.kind, fate.reason, self.streams.too_many(), job.source.name)
            elif fate.errors:
                errors = Counter(results.take(fate.errors, codes == code).tolist())
                for error, count in errors.items():
                    ledger.lose(count, fate.kind, fate.reason, error, job.source.name)
                if job.receipt and rows == job.batch.rows:
                    job.receipt.hold()
                    job.receipt.release(error)
            else:
                ledger.settle(rows, fate.kind, fate.reason)
                continue
            job.batch.mark_gap(np.flatnonzero(codes[:-1] == code) + 1)
            job.source.has_failed = bool(codes[-1] == code)
        return int(np.count_nonzero(codes))

    def _regroup(
        self, route: Route, end: Regrouping, results: Results, alive: Array | None, rows: int
    ) -> list[Job]:
        node, job, ledger = end.node, results.job, self.ledgers[route.owner]
        assert node.items and node.operation.items
        if (flags := results.flags(end.late, alive)) is not None:
            ledger.settle(late := int(np.count_nonzero(flags)), "dropped", "late")
            rows -= late
        if rows:
            ledger.settle(rows, "aggregated", node.step)
        held = Held(node.state_id, node.operation.items, results.items(node.items))
        return self.onward.regrouped(route, held, job.source, job.direct)


def _for_receipt(job: Job, made: list[Job]) -> list[Job]:
    """Whoever waits for a job waits for those that it made."""
    for new in made if job.receipt else ():
        assert job.receipt
        new.receipt = job.receipt
        job.receipt.hold()
    return made
