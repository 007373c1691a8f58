"""Saves checkpoints, and confirms acknowledged messages, in an order that loses no row.

1. A cut: what has been admitted so far is noted, and acknowledged rows after it wait.
2. Once those before it have run, the state is copied between two batches.
3. The outputs deliver all that they were given until then.
4. The copy becomes the checkpoint.
5. The messages before the cut are confirmed.

A crash before 4 leaves the old checkpoint, and publishers resend from there. After 4, what they
resend is known, and left out. A pipeline without state skips 2 and 4, and holds nothing up.
"""

import logging
import math
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial
from typing import Any

from streamgpu.engine.backoff import Backoff
from streamgpu.engine.config.ends import place_of
from streamgpu.engine.config.outline import named_outputs
from streamgpu.engine.config.pipeline import Pipeline
from streamgpu.engine.config.sections import shares
from streamgpu.engine.core import Core
from streamgpu.engine.running.scheduler import Scheduler
from streamgpu.engine.saving.acknowledgements import Acknowledgements, Marks
from streamgpu.engine.saving.checkpoint import CheckpointError, CheckpointFile, Json
from streamgpu.engine.saving.snapshot import count_sources, restore_snapshot, take_snapshot
from streamgpu.engine.sending.outputs import Outputs
from streamgpu.model.errors import Rejected

log = logging.getLogger("streamgpu")

_Write = Callable[[CheckpointFile], tuple[Marks, float] | None]

_LONG_WAIT, _CLAIM_LOOK = 5, 0.5
_LOOK = 0.002  # seconds between two looks at what is being waited for
_NEEDS_STATE = (
    "the pipeline's steps keep state, so acknowledged delivery needs `state: {path: ...}`"
)


class Keeper:
    def __init__(
        self,
        pipeline: Pipeline,
        core: Core,
        scheduler: Scheduler,
        outputs: Outputs,
        on_error: Callable[[BaseException], None],
        claim: str | None,
    ) -> None:
        self._core, self._scheduler, self._outputs = core, scheduler, outputs
        self._on_error, self._most_copied = on_error, shares(pipeline.limits).snapshots
        self._file = CheckpointFile(pipeline.state.path, claim) if pipeline.state else None
        self._woken, self._stopping = threading.Event(), threading.Event()
        self.acknowledgements = Acknowledgements(core.ledger)
        self.acknowledgements.on_owed = self.wake
        self._is_claimed = bool(self._file and claim)
        if self._file and claim:
            self.acknowledgements.on_overtaken = partial(on_error, self._file.lost())
        self._saving = threading.Lock()
        self._backoff, self._retry_in = Backoff(first=0.5), 0.0
        self._saved_at, self._saved_rows = time.monotonic(), -1
        self._stats: dict[str, Any] = {"saved": 0, "time": None, "seconds": None, "error": None}
        self._thread = threading.Thread(target=self._run, name="keeper", daemon=True)
        self.configure(pipeline)

    def configure(self, pipeline: Pipeline) -> None:
        self._every = pipeline.state.every if pipeline.state else float("inf")
        self._places = {name: place_of(end) for name, end in named_outputs(pipeline).items()}
        self.wake()

    def restore(self, *, after_crash: bool) -> None:
        if not (file := self._file) or not file.path.exists():
            return
        name = self._core.ledger.name
        try:
            with file.reading() as (manifest, parts):
                has_gap = after_crash or not manifest["is_final"]
                unfit = restore_snapshot(self._core, self._places, manifest, parts, has_gap)
                self.acknowledgements.restore(dict(manifest["publishers"]))
                self._stats["time"] = float(manifest["time"])
                if manifest["is_final"]:  # which a crash from now on would make untrue
                    self._saved_at = -math.inf
        except Rejected as error:
            raise CheckpointError(f"can't load {file.path}: {error}") from None
        log.info("%s: loaded %s streams from %s", name, f"{len(self._core.streams):,}", file.path)
        for step in unfit:
            log.warning(
                "%s: %s has changed or gone since the checkpoint, so its state is left out; "
                "the checkpoint is kept as %s",
                *(name, step, file.set_aside()),
            )

    def start(self) -> None:
        self._thread.start()

    def wake(self) -> None:
        self._woken.set()

    def stop(self) -> None:
        """Call it before any row is given up, so that none of those is confirmed."""
        self._stopping.set()
        self.wake()

    def finish(self, deadline: float, *, is_whole: bool) -> bool:
        """The last checkpoint, once nothing runs. `is_whole` says that every accepted row has.

        Says whether the open windows live on, or else should come out.
        """
        self._thread.join()
        acknowledgements, before = self.acknowledgements, time.monotonic()
        is_safe = is_whole
        while acknowledgements and is_safe and self._outputs.laggard(before):
            time.sleep(_LOOK)
            is_safe = time.monotonic() < deadline
        if acknowledgements and not is_safe:
            problem = "rows or results are left over, so nothing more is confirmed or saved"
            log.warning("%s: %s", self._core.ledger.name, problem)
            return self._file is not None
        if self._file:
            try:
                self._file.write(*self._copy(self.cut(is_final=True)))
                self._file.commit()
            except CheckpointError as error:
                self._on_error(error)
                return bool(acknowledgements)
        if self._file or not self._core.keeps_state:
            acknowledgements.confirm(acknowledgements.marks())
        return self._file is not None

    @contextmanager
    def around_change(self, patience: float) -> Iterator[Callable[[Json], None]]:
        """Gives a function that saves the state at a `cut`, and is for use while no batch runs.

        Steps that change let their windows go. Resent rows would count again if they were run by
        the new steps from an older checkpoint.
        """
        file, deadline = self._file, time.monotonic() + patience

        def write(cut: Json, file: CheckpointFile) -> tuple[Marks, float]:
            file.write(*self._copy(cut))
            return dict(cut["publishers"]), time.monotonic()

        def save(cut: Json) -> None:
            if file and is_free:
                self._save(file, partial(write, cut), deadline)

        is_free = bool(file and self.acknowledgements) and self._saving.acquire(timeout=patience)
        try:
            yield save
        finally:
            if is_free:
                self._saving.release()

    def close(self) -> None:
        if self._file:
            self._file.close()

    def stats(self) -> dict[str, Any] | None:
        return self._stats | {"failed": self._backoff.failures} if self._file else None

    def _run(self) -> None:
        try:
            while not self._stopping.is_set():
                self._woken.clear()
                self._turn()
        except Exception as error:
            self._on_error(error)

    def _turn(self) -> None:
        if self._file:
            self._file.check_claim()
        acknowledgements, left = (
            self.acknowledgements,
            max(self._saved_at - time.monotonic(), -1e9) + self._every,
        )
        with self._scheduler.gate:
            are_owed, are_awaited = acknowledgements.are_owed, acknowledgements.are_awaited
        if left <= 0 and not are_owed and self._rows() == self._saved_rows:
            self._saved_at = time.monotonic()  # the last one still holds
        elif self._file and (left <= 0 or (are_awaited and self._core.keeps_state)):
            with self._saving:
                is_saved = self._save(self._file, self._write, math.inf)
            if not is_saved:
                self._stopping.wait(self._retry_in)
        elif are_owed and not self._core.keeps_state:
            self._confirm_unsaved()
        elif are_owed and not self._file:
            with self._scheduler.gate:
                acknowledgements.refuse(_NEEDS_STATE)
            self._core.ledger.warn("acknowledged", _NEEDS_STATE)
            self._stopping.wait(1)
        else:
            self._woken.wait(min(left, _CLAIM_LOOK if self._is_claimed else 3600))

    def _confirm_unsaved(self) -> None:
        with self._scheduler.gate:
            marks, cut = self.acknowledgements.marks(owed_only=True), self._scheduler.cut()
        self._stopping.wait(_LOOK)
        if self._until(lambda: self._scheduler.has_run(cut)) and not self._core.keeps_state:
            before = time.monotonic()
            if self._until(lambda: not self._outputs.laggard(before)):
                self._confirm(marks)

    def _save(self, file: CheckpointFile, write: _Write, deadline: float) -> bool:
        began = time.monotonic()
        try:
            if not (cut := write(file)) or not self._await_delivery(cut[1], deadline):
                return False
            file.commit()
        except CheckpointError as error:
            self._complain(str(error))
            self._retry_in = max(self._backoff.failed(), 0.1)
            return False
        self._backoff.worked()
        self._saved_at, saved = time.monotonic(), self._stats["saved"] + 1
        took = self._saved_at - began
        self._stats = {"saved": saved, "time": time.time(), "seconds": took, "error": None}
        self._confirm(cut[0])
        return True

    def _await_delivery(self, before: float, deadline: float) -> bool:
        """Results of acknowledged rows would be lost with a state that has let them go."""
        is_said = False
        while self.acknowledgements and (laggard := self._outputs.laggard(before)):
            is_late = time.monotonic() > deadline
            if not is_said and (is_late or time.monotonic() > before + _LONG_WAIT):
                is_said = True
                self._complain(f"no checkpoint can be saved until {laggard} has delivered")
            if is_late or self._stopping.wait(_LOOK):
                return False
        return not self._stopping.is_set()

    def _complain(self, problem: str) -> None:
        self._stats["error"], self._saved_rows = problem, -1
        self._core.ledger.warn("checkpoint", problem)

    def _write(self, file: CheckpointFile) -> tuple[Marks, float] | None:
        """What the copy holds, and when it was made. None if the pipeline has stopped."""
        scheduler = self._scheduler
        with scheduler.chores:
            with scheduler.gate:
                rows, manifest = self._rows(), self.cut()
                cut = scheduler.cut("acknowledged")
            try:
                if not self._until(lambda: scheduler.has_run(cut)):
                    return None
                with scheduler.pause() as is_paused:
                    if not is_paused:
                        return None
                    (manifest, parts), copied_at = self._copy(manifest), time.monotonic()
                    if is_large := self._core.state_bytes > self._most_copied:
                        file.write(manifest, parts)
                    else:
                        parts = list(parts)
            finally:
                scheduler.lift()
        if not is_large:
            file.write(manifest, parts)
        self._saved_rows = rows
        return dict(manifest["publishers"]), copied_at

    def cut(self, *, is_final: bool = False) -> Json:
        """What has been admitted so far. Call it with the scheduler's gate."""
        publishers = list(self.acknowledgements.marks().items())
        sources = count_sources(self._core)
        return {"time": time.time(), "is_final": is_final, "publishers": publishers, **sources}

    def _copy(self, cut: Json) -> tuple[Json, Any]:
        manifest, parts = take_snapshot(self._core, self._places)
        return cut | manifest, parts

    def _rows(self) -> int:
        """A number that changes whenever the state may have."""
        totals = self._core.ledger.snapshot()
        return int(2 * totals["received"] - totals["in_flight"] + self._core.chores_done)

    def _confirm(self, marks: Marks) -> None:
        with self._scheduler.gate:
            self.acknowledgements.confirm(marks)

    def _until(self, condition: Callable[[], bool]) -> bool:
        """False if it is stopped first, as rows that are given up also leave the queues."""
        while not condition() and not self._stopping.wait(_LOOK):
            pass
        return not self._stopping.is_set()
