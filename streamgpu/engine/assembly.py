"""An engine's parts and threads: starts them, gives them a new config, and drains them."""

import asyncio
import logging
import threading
import time
from collections.abc import Callable, Iterator, Set
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, contextmanager, nullcontext, suppress
from functools import partial

from streamgpu.backends.choose import open_backend
from streamgpu.compiler.route import Target
from streamgpu.engine.admitting.binding import CALLER
from streamgpu.engine.baton import Baton
from streamgpu.engine.config.changes import check_change, explained, warn_of_open_binds
from streamgpu.engine.config.coherence import check_runs_on
from streamgpu.engine.config.outline import all_steps, caller_input, route_of, targets_of
from streamgpu.engine.config.pipeline import Pipeline
from streamgpu.engine.config.sections import message_limits, shares
from streamgpu.engine.config.stream_values import StreamValues
from streamgpu.engine.core import Core
from streamgpu.engine.job import Job
from streamgpu.engine.receiving.dead_letters import DeadLetterBox
from streamgpu.engine.receiving.inputs import Feeds, Inputs
from streamgpu.engine.receiving.intake import Intake
from streamgpu.engine.receiving.lookout import Lookout
from streamgpu.engine.running.batcher import Batcher
from streamgpu.engine.running.scheduler import Scheduler
from streamgpu.engine.saving.checkpoint import Json
from streamgpu.engine.saving.keeper import Keeper
from streamgpu.engine.sending.outputs import Lines, Outputs
from streamgpu.engine.session import DEFAULT_SOURCE
from streamgpu.engine.surroundings import Surroundings
from streamgpu.engine.watching.ledger import Ledger
from streamgpu.model.errors import ConfigError, DeviceError, Error
from streamgpu.model.streams import Name

log = logging.getLogger("streamgpu")

_GRACE = 0.25  # for messages that were on their way when the drain began
_AFTER_FAILURE = 1  # seconds for a drain, as all that is left to do is to send what is finished
_LOOK = 0.002
_MOST_PATIENCE = 10  # seconds that a reload waits for a subscriber
_WHY_DROPPED = {
    "max_age": "the wait was longer than max_age, as the pipeline or an output is too slow",
    "memory": "the queues are full, as the pipeline or an output is too slow",
    "shutdown": "drain_timeout was over",
}


class Assembly:
    """Making it starts it. That, `reload` and `drain` all block, so none is for the event loop."""

    def __init__(
        self,
        pipeline: Pipeline,
        device: str,
        caller: Target,
        ledger: Ledger,
        surroundings: Surroundings,
        loop: asyncio.AbstractEventLoop,
        on_result: Callable[[], None],
        on_end: Callable[[], None],
    ) -> None:
        self.pipeline, self.ledger, self._caller, self._on_end = pipeline, ledger, caller, on_end
        self.error: BaseException | None = None
        self.reloads = 0
        self.wants_flushed = not pipeline.outputs
        """Whether the program gets the windows that no row of its own has closed."""
        self.doorman = ThreadPoolExecutor(1, "caller")  # one, so that calls keep their order
        self.dead_letters: DeadLetterBox | None = None
        self._is_draining, self._reloading = threading.Event(), threading.Lock()
        self._is_stopped, self._has_news = False, threading.Event()
        limits, baton = pipeline.limits, Baton()
        with ExitStack() as undo:
            backend = open_backend(device, shares(limits).backend)
            undo.callback(backend.close)
            check_runs_on(all_steps(pipeline), backend.description)
            self.outputs = Outputs(
                pipeline, surroundings, loop, baton, self._wake, on_result, self._end
            )
            undo.callback(self.outputs.close, 0)
            route, values = route_of(pipeline, caller), StreamValues(pipeline.streams)
            ends, timeline = self.outputs.ends, surroundings.timeline
            self.core = core = Core(
                route, backend, limits, values, ledger, ends, self._wake, timeline, baton
            )
            batch = pipeline.batch
            batcher = Batcher(shares(limits).queues, batch.size, batch.wait, self._dropped)
            self.scheduler = scheduler = Scheduler(
                batcher, backend, core.runner.run, self._restart, self.outputs.is_blocked, self._end
            )
            self.keeper = Keeper(
                pipeline, core, scheduler, self.outputs, self._end, surroundings.claim
            )
            undo.callback(self.keeper.close)
            self.keeper.restore(after_crash=surroundings.after_crash)
            acknowledgements = self.keeper.acknowledgements
            self.inputs = Inputs(pipeline, core, scheduler, acknowledgements, loop, self._end)
            undo.callback(self.inputs.close, 0)
            self.lookout = Lookout(core, self.inputs, scheduler.gate, surroundings.is_shard)
            admission = core.admission(CALLER, caller_input(pipeline))
            self.intake = Intake(admission, scheduler, message_limits(limits), DEFAULT_SOURCE, True)
            lines, feeds = self._open(pipeline)
            undo.pop_all()
        self.outputs.connect(pipeline, lines)
        self.outputs.switch(pipeline, lines)
        core.take_over(limits, self.outputs.ends, {}, direct=False)
        self.inputs.switch(pipeline, feeds)
        scheduler.start()
        self.keeper.start()
        self.inputs.start()
        threading.Thread(target=self._keep_house, name="housekeeper", daemon=True).start()
        self._watching = threading.Thread(target=self._look_out, name="lookout", daemon=True)
        self._watching.start()
        log.info("%s: running on %s", pipeline.name, backend.description)

    def reload(self, pipeline: Pipeline) -> None:
        """Rows that were admitted before it run by the old config, and all later ones by the new.

        If it raises `ConfigError`, nothing has changed.
        """
        with self._reloading:
            if self._is_draining.is_set() or self.error:
                raise Error("the engine is stopping")
            old, core, scheduler = self.pipeline, self.core, self.scheduler
            check_change(old, pipeline)
            check_runs_on(all_steps(pipeline), core.backend.description)
            is_same = (old.steps, targets_of(old)) == (pipeline.steps, targets_of(pipeline))
            route = core.route if is_same else route_of(pipeline, self._caller)
            try:
                values = StreamValues(pipeline.streams)
            except OSError as error:
                raise ConfigError(f"can't read {error.filename}: {error.strerror}") from None
            try:
                lines, feeds = self._open(pipeline)
            except ConfigError as error:
                raise explained(error, old) from None
            try:
                self.outputs.connect(pipeline, lines)
                scheduler.wake()
                core.admit_by(route, values)
                patience = min(pipeline.drain_timeout, _MOST_PATIENCE)
                saving = nullcontext(None) if is_same else self.keeper.around_change(patience)
                with saving as save, self._hurrying(), scheduler.chores:
                    self._switch(pipeline, lines, feeds, save)
            except Exception as error:  # half of a config is none to go on with
                self._end(error)
                raise
            self.inputs.close_retired()
            self.outputs.dismiss_others(time.monotonic() + pipeline.drain_timeout)

    def drain(self) -> None:
        """Each phase gets a share of `drain_timeout`, and leaves time for the process to exit."""
        self._is_draining.set()
        self._has_news.set()
        began, timeout = time.monotonic(), self.pipeline.drain_timeout
        timeout = min(timeout, _AFTER_FAILURE) if self.error else timeout
        end = began + timeout - min(timeout / 4, 1)
        computed = began + (end - began) * 0.8
        self._watching.join(max(computed - time.monotonic(), 0))
        self.outputs.hurry(computed)
        has_settled = self._reloading.acquire(timeout=max(computed - time.monotonic(), 0))
        self.inputs.stop(0 if self.error else min(_GRACE, timeout / 4), computed)
        with suppress(TimeoutError):
            self.doorman.submit(lambda: None).result(max(computed - time.monotonic(), 0))
        is_whole = self.scheduler.drain(computed)
        self.keeper.stop()
        self._is_stopped = True
        is_quiet = self.scheduler.stop(end)
        if has_settled or self._reloading.acquire(timeout=max(end - time.monotonic(), 0)):
            self._reloading.release()
        self.doorman.shutdown()
        if is_quiet and not self.error:
            try:
                if not self.keeper.finish(end, is_whole=is_whole):
                    self.core.housekeeper.flush(direct=self.wants_flushed)
            except DeviceError as error:
                self._end(error)
        self.inputs.close(min(max(end - time.monotonic(), 0.05), 1))
        self.outputs.close(end)
        self.keeper.close()
        if self.dead_letters:
            self.dead_letters.close(max(end - time.monotonic(), 0.05))
        if is_quiet:  # else a step is still using the device
            self.core.close()

    def _open(self, pipeline: Pipeline) -> tuple[Lines, Feeds]:
        """All of a config that can fail. If any of it does, none stays open."""
        with ExitStack() as undo:
            lines = self.outputs.prepare(pipeline, undo)
            feeds = self.inputs.prepare(pipeline, undo)
            box, settings = self.dead_letters, pipeline.dead_letters
            if settings != (box and box.settings):
                self.dead_letters = DeadLetterBox(settings, self.ledger) if settings else None
                self.ledger.on_rejected = self.dead_letters.put if self.dead_letters else None
                if box:
                    box.close(1)
            undo.pop_all()
        warn_of_open_binds(pipeline)
        return lines, feeds

    @contextmanager
    def _hurrying(self) -> Iterator[None]:
        """A stalled output mustn't hold up a reload, as the next one may be what mends it."""
        self.outputs.is_lenient = True
        self.scheduler.wake()
        try:
            yield
        finally:
            self.outputs.is_lenient = False

    def _switch(
        self, pipeline: Pipeline, lines: Lines, feeds: Feeds, save: Callable[[Json], None] | None
    ) -> None:
        scheduler, cuts = self.scheduler, []

        def switch_inputs() -> None:
            with scheduler.gate:
                self.inputs.switch(pipeline, feeds)
                self.intake.admission = self.core.admission(CALLER, caller_input(pipeline))
                cuts.append((scheduler.cut("all"), self.keeper.cut() if save else {}))

        try:
            self.inputs.receiver.call(switch_inputs)
            self.inputs.start()
            scheduler.wake()
            while not scheduler.has_run(cuts[0][0]) and not self._is_stopped:
                time.sleep(_LOOK)
            with scheduler.pause() as is_paused:
                if not is_paused:
                    return
                ends, renamed = self.outputs.ends_of(lines), self.outputs.successors(lines)
                self.core.take_over(pipeline.limits, ends, renamed, direct=self.wants_flushed)
                self.outputs.switch(pipeline, lines)
                scheduler.configure(pipeline.batch.size, pipeline.batch.wait)
                self.keeper.configure(pipeline)
                self.pipeline, self.reloads = pipeline, self.reloads + 1
                self.wants_flushed |= not pipeline.outputs
                self._has_news.set()
            if save:  # the fence still keeps every batch from running
                save(cuts[0][1])
        finally:
            self.outputs.is_lenient = False
            scheduler.lift()

    def _keep_house(self) -> None:
        while not self._is_draining.is_set() and not self.error:
            self._has_news.wait(self.core.housekeeper.period)
            self._has_news.clear()
            if not self._is_draining.is_set():
                self._try(
                    partial(self.scheduler.interject, self.core.housekeeper.is_due, self._sweep)
                )

    def _sweep(self, now: float) -> None:
        self.core.housekeeper.sweep(now, direct=self.wants_flushed)
        self.core.note_chore()

    def _restart(self, streams: Set[Name]) -> None:
        self.core.housekeeper.restart(streams, direct=self.wants_flushed)
        self.core.note_chore()

    def _look_out(self) -> None:
        while not self._is_draining.is_set():
            self.core.viewer.close_if_unseen()
            self._try(partial(self.lookout.look, self.pipeline))
            self._is_draining.wait(self.lookout.period(self.pipeline))

    def _try(self, chore: Callable[[], None]) -> None:
        try:
            chore()
        except Exception as error:
            self._end(error)

    def _dropped(self, job: Job, reason: str) -> None:
        self.ledger.lose(job.batch.rows, "dropped", reason, _WHY_DROPPED[reason], job.source.name)
        if job.receipt:
            job.receipt.release(Error(f"the rows were dropped: {_WHY_DROPPED[reason]}"))

    def _wake(self) -> None:
        self.scheduler.wake()

    def _end(self, error: BaseException | None) -> None:
        if error and not self.error:
            self.error = error
            self.keeper.stop()
            log.error("%s: %s", self.pipeline.name, error, exc_info=not isinstance(error, Error))
        self._on_end()
