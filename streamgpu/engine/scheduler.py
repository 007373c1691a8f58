"""A worker thread for each slot: it takes a batch, runs it, and hands its results on."""

import threading
import time
from collections.abc import Callable, Sequence

from streamgpu.backends.base import Backend, Slot
from streamgpu.engine.batcher import Batcher
from streamgpu.engine.job import Job, Source
from streamgpu.engine.turns import Ticket

Resume = Callable[[], None]


class Scheduler:
    """Any thread may call it."""

    def __init__(
        self,
        batcher: Batcher,
        backend: Backend,
        run: Callable[[Slot, list[Job], Ticket], None],
        is_blocked: Callable[[], bool],
        on_error: Callable[[BaseException], None],
    ) -> None:
        self._batcher, self._width, self._run = batcher, backend.width, run
        self._is_blocked, self._on_error = is_blocked, on_error
        self._lock = threading.Lock()
        self._work = threading.Condition(self._lock)
        self._idle = threading.Condition(self._lock)
        self._running: list[Ticket] = []
        self._paused: list[tuple[Source, Resume]] = []
        self._is_stopped = False
        self._workers = [
            threading.Thread(target=self._serve, args=(slot,), name="worker", daemon=True)
            for slot in backend.slots
        ]

    def start(self) -> None:
        for worker in self._workers:
            worker.start()

    def put(self, source: Source, jobs: Sequence[Job], resume: Resume) -> bool:
        """Always takes the jobs. False asks for no more until `resume` is called."""
        with self._lock:
            for job in jobs:
                self._batcher.put(job)
            if self._is_stopped:
                self._batcher.drop_all("shutdown")
                return True
            self._work.notify()
            if self._batcher.has_room(source):
                return True
            self._paused.append((source, resume))
            return False

    def wake(self) -> None:
        """A plan is compiled, or an output has room again."""
        with self._lock:
            self._work.notify()

    def drain(self, deadline: float) -> None:
        """Wait until all is done, or until this time."""
        with self._lock:
            self._idle.wait_for(
                lambda: self._is_stopped or not (self._batcher or self._running),
                deadline - time.monotonic(),
            )

    def stop(self, deadline: float) -> bool:
        """Drop what is queued. Says whether the batches that were running ended in time."""
        with self._lock:
            self._is_stopped = True
            self._batcher.drop_all("shutdown")
            self._resume_sources()
            self._work.notify_all()
            self._idle.notify_all()
        for worker in self._workers:
            if worker.is_alive():
                worker.join(max(deadline - time.monotonic(), 0))
        return not any(worker.is_alive() for worker in self._workers)

    def _serve(self, slot: Slot) -> None:
        while taken := self._take():
            jobs, ticket = taken
            began = time.monotonic()
            try:
                self._run(slot, jobs, ticket)
            except Exception as error:
                self._on_error(error)
            finally:
                ticket.state.end()
                ticket.delivery.end()
            with self._lock:
                self._running.remove(ticket)
                self._batcher.done(jobs, time.monotonic() - began)
                self._resume_sources()
                if not self._running:
                    self._idle.notify_all()
            del taken, jobs  # or an idle worker would keep their memory

    def _take(self) -> tuple[list[Job], Ticket] | None:
        with self._lock:
            while not self._is_stopped:
                taken = None
                if self._batcher and not self._is_blocked():
                    taken = self._batcher.take(busy=len(self._running) >= self._width)
                if isinstance(taken, list):
                    self._running.append(Ticket(taken, self._running))
                    self._resume_sources()
                    if self._batcher:
                        self._work.notify()
                    return taken, self._running[-1]
                self._work.wait(taken)
        return None

    def _resume_sources(self) -> None:
        if self._paused:
            paused, self._paused = self._paused, []
            for source, resume in paused:
                if self._is_stopped or self._batcher.has_room(source):
                    resume()
                else:
                    self._paused.append((source, resume))
