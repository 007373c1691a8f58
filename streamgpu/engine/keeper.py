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
import threading
import time
from collections.abc import Callable
from typing import Any

from streamgpu.engine.acknowledgements import Acknowledgements, Marks
from streamgpu.engine.backoff import Backoff
from streamgpu.engine.checkpoint import CheckpointError, CheckpointFile, Json
from streamgpu.engine.core import Core
from streamgpu.engine.outputs import Outputs
from streamgpu.engine.pipeline import Pipeline
from streamgpu.engine.scheduler import Scheduler
from streamgpu.engine.snapshot import count_sources, restore_snapshot, take_snapshot
from streamgpu.model.errors import Rejected

log = logging.getLogger("streamgpu")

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
    ) -> None:
        self._core, self._scheduler, self._outputs = core, scheduler, outputs
        self._on_error, self._most_copied = on_error, pipeline.limits.for_snapshots
        self._file = CheckpointFile(pipeline.state.path) if pipeline.state else None
        self._woken, self._stopping = threading.Event(), threading.Event()
        self.acknowledgements = Acknowledgements(core.ledger)
        self.acknowledgements.on_owed = self.wake
        self._backoff = Backoff(first=0.5)
        self._saved_at, self._saved_rows = time.monotonic(), -1
        self._stats: dict[str, Any] = {"saved": 0, "time": None, "seconds": None, "error": None}
        self._thread = threading.Thread(target=self._run, name="keeper", daemon=True)
        self.configure(pipeline)

    def configure(self, pipeline: Pipeline) -> None:
        self._every = pipeline.state.every if pipeline.state else float("inf")
        self.wake()

    def restore(self, *, after_crash: bool) -> None:
        if not (file := self._file) or not file.path.exists():
            return
        name = self._core.ledger.name
        try:
            with file.reading() as (manifest, parts):
                has_gap = after_crash or not manifest["is_final"]
                unfit = restore_snapshot(self._core, manifest, parts, has_gap)
                self.acknowledgements.restore(dict(manifest["publishers"]))
                self._stats["time"] = float(manifest["time"])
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
        while acknowledgements and is_safe and not self._outputs.have_sent(before):
            time.sleep(_LOOK)
            is_safe = time.monotonic() < deadline
        if acknowledgements and not is_safe:
            problem = "rows or results are left over, so their publishers will send them again"
            log.warning("%s: %s", self._core.ledger.name, problem)
            return self._file is not None
        if self._file:
            try:
                self._file.write(*self._copy(self._cut(is_final=True)))
                self._file.commit()
            except CheckpointError as error:
                self._on_error(error)
                return bool(acknowledgements)
        if self._file or not self._core.keeps_state:
            acknowledgements.confirm(acknowledgements.marks())
        return self._file is not None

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
        acknowledgements, left = (
            self.acknowledgements,
            self._saved_at + self._every - time.monotonic(),
        )
        with self._scheduler.gate:
            are_owed, are_awaited = acknowledgements.are_owed, acknowledgements.are_awaited
        if left <= 0 and not are_owed and self._rows() == self._saved_rows:
            self._saved_at = time.monotonic()  # the last one still holds
        elif self._file and (left <= 0 or (are_awaited and self._core.keeps_state)):
            self._save(self._file)
        elif are_owed and not self._core.keeps_state:
            self._confirm_unsaved()
        elif are_owed and not self._file:
            with self._scheduler.gate:
                acknowledgements.refuse(_NEEDS_STATE)
            self._core.ledger.warn("acknowledged", _NEEDS_STATE)
            self._stopping.wait(1)
        else:
            self._woken.wait(min(left, 3600))

    def _confirm_unsaved(self) -> None:
        with self._scheduler.gate:
            marks, cut = self.acknowledgements.marks(owed_only=True), self._scheduler.cut()
        self._stopping.wait(_LOOK)
        if self._until(lambda: self._scheduler.has_run(cut)) and not self._core.keeps_state:
            before = time.monotonic()
            if self._until(lambda: self._outputs.have_sent(before)):
                self._confirm(marks)

    def _save(self, file: CheckpointFile) -> None:
        began = time.monotonic()
        try:
            if not (cut := self._write(file)):
                return
            if self.acknowledgements and not self._until(lambda: self._outputs.have_sent(cut[1])):
                return
            file.commit()
        except CheckpointError as error:
            self._stats["error"], self._saved_rows = str(error), -1
            self._core.ledger.warn("checkpoint", str(error))
            self._stopping.wait(max(self._backoff.failed(), 0.1))
            return
        self._backoff.worked()
        self._saved_at, saved = time.monotonic(), self._stats["saved"] + 1
        took = self._saved_at - began
        self._stats = {"saved": saved, "time": time.time(), "seconds": took, "error": None}
        self._confirm(cut[0])

    def _write(self, file: CheckpointFile) -> tuple[Marks, float] | None:
        """What the copy holds, and when it was made. None if the pipeline has stopped."""
        scheduler = self._scheduler
        with scheduler.chores:
            with scheduler.gate:
                rows, manifest = self._rows(), self._cut(is_final=False)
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

    def _cut(self, *, is_final: bool) -> Json:
        publishers = list(self.acknowledgements.marks().items())
        sources = count_sources(self._core)
        return {
            "time": time.time(),
            "is_final": is_final,
            "publishers": publishers,
            "sources": sources,
        }

    def _copy(self, cut: Json) -> tuple[Json, Any]:
        manifest, parts = take_snapshot(self._core)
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
