"""Keeps the latest rejected messages in two files of bounded size, which take turns."""

import threading
from collections import deque
from contextlib import suppress
from typing import IO, Any

from streamgpu.engine.config.sections import DeadLetters
from streamgpu.engine.watching.ledger import Evidence, Ledger, Loss
from streamgpu.model.errors import ConfigError
from streamgpu.wire.files.recording import RecordingWriter

_MOST_WAITING = 16 << 20  # bytes; past that, letters are only counted, so that nothing waits
_OVERHEAD, _CLOSING = 256, 1024  # bytes around a letter, and around a file


class DeadLetterBox:
    def __init__(self, settings: DeadLetters, ledger: Ledger) -> None:
        self.settings, self._ledger = settings, ledger
        self._room = settings.size // 2 - _CLOSING
        try:
            settings.path.parent.mkdir(parents=True, exist_ok=True)
        except OSError as error:
            raise ConfigError(f"can't keep {settings.path}: {error.strerror}") from None
        self._waiting: deque[tuple[int, list[bytes], dict[str, Any], int]] = deque()
        self._waiting_bytes = 0
        self._changed = threading.Condition()
        self._is_closed = False
        self._open: tuple[IO[bytes], RecordingWriter] | None = None
        self.stats = {"written": 0, "skipped": 0}
        self._thread = threading.Thread(target=self._run, name="dead letters", daemon=True)
        self._thread.start()

    def put(self, loss: Loss, evidence: Evidence | None) -> None:
        """A message that is too large to keep, or no longer at hand, leaves only its notes."""
        if self._waiting_bytes > _MOST_WAITING:
            self.stats["skipped"] += 1
            return
        notes = {key: getattr(loss, key) for key in ("source", "rows", "reason", "cause")}
        size, parts = _OVERHEAD + 4 * (len(loss.source) + len(loss.cause)), []
        with suppress(Exception):  # rows that were rejected may be ones that can't be encoded
            found = evidence() if evidence else ()
            if (whole := size + sum(len(part) + 5 for part in found)) <= self._room:
                size, parts = whole, list(map(bytes, found))
        with self._changed:
            self._waiting.append((int(loss.time * 1e9), parts, notes, size))
            self._waiting_bytes += size
            self._changed.notify()

    def close(self, timeout: float) -> None:
        with self._changed:
            self._is_closed = True
            self._changed.notify()
        self._thread.join(timeout)

    def _run(self) -> None:
        while True:
            with self._changed:
                self._changed.wait_for(lambda: self._waiting or self._is_closed)
                if not self._waiting:
                    break
                letter = self._waiting.popleft()
                self._waiting_bytes -= letter[-1]
            try:
                self._write(*letter)
                self.stats["written"] += 1
            except Exception as error:
                self.stats["skipped"] += 1
                problem = f"can't write {self.settings.path}: {getattr(error, 'strerror', error)}"
                self._ledger.warn("dead_letters", problem)
        self._close_file()

    def _write(self, time: int, parts: list[bytes], notes: dict[str, Any], size: int) -> None:
        if not self._open or self._open[0].tell() + size > self._room:
            self._close_file()
            path = self.settings.path
            with suppress(FileNotFoundError):
                path.replace(path.with_name(f"{path.stem}.1{path.suffix}"))
            self._open = (file := path.open("xb")), RecordingWriter(file)
        self._open[1].add(time, "rejected", parts, notes)
        if not self._waiting:
            self._open[0].flush()

    def _close_file(self) -> None:
        if self._open:
            with suppress(OSError):
                self._open[1].close()
        self._open = None
