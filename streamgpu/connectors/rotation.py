"""A folder that is written in parts, of which the oldest are deleted.

A part is named for the time when it began. While it is open its name ends in `.part`, and its
writer holds a lock on it. So writers can share a folder, and one that has no lock was left by
a crash, and is finished by whoever opens the folder next.
"""

import fcntl
import logging
import os
import re
import shutil
import tempfile
import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from datetime import UTC, datetime, timedelta
from pathlib import Path
from typing import BinaryIO, Self

from streamgpu.connectors.rows import Row

log = logging.getLogger("streamgpu")

_OPEN, _DAMAGED = ".part", ".damaged"
_PROBE = 1 << 16  # bytes
_STAMP = r"\d{8}T\d{6}\.\d{6}Z"


def stamp(moment: datetime) -> str:
    return f"{moment:%Y%m%dT%H%M%S.%fZ}"


class Rotation:
    """The callback of an output. A subclass writes a row, and finishes a part."""

    suffix: str

    def __init__(self, folder: Path, keep: int, size: int, age: timedelta) -> None:
        self._folder, self._keep, self._age = folder, keep, age.total_seconds()
        self._size = min(size, keep // 4)  # as whole parts are deleted
        self._part: Path | None = None
        self._held = ExitStack()
        self._written, self._due = 0, 0.0
        self._sizes: dict[Path, int] = {}  # of finished parts

    def __enter__(self) -> Self:
        self._folder.mkdir(parents=True, exist_ok=True)
        self._prune()
        # On a full disk it is opening that fails, so that rows wait and aren't blamed.
        with tempfile.TemporaryFile(dir=self._folder) as probe:
            probe.write(bytes(_PROBE))
        with _locked(self._folder):
            for part in self._parts(self.suffix + _OPEN):
                with _locked(part, wait=False) as is_left:
                    if is_left:
                        self._recover(part)
        return self

    def __exit__(self, *_: object) -> None:
        self.rotate()

    def __call__(self, row: Row) -> None:
        raise NotImplementedError

    def flush(self) -> None:
        if time.monotonic() >= self._due:
            self.rotate()

    def rotate(self) -> None:
        if part := self._part:
            self._part = None
            with self._held:
                self._close()
                with _locked(self._folder):
                    self._finish(part, part.with_suffix(""))
            self._prune()

    def _recover(self, part: Path) -> None:
        """One that can never be finished mustn't stop the output for good."""
        try:
            self._finish(part, part.with_suffix(""))
        except OSError:
            raise
        except Exception as error:
            kept = part.rename(part.with_suffix(_DAMAGED))
            log.warning("a part can't be finished, and is kept as %s: %r", kept, error)

    def _room_for(self, nbytes: int) -> Path:
        """The part that they belong in."""
        if self._written + nbytes > self._size:
            self.rotate()
        if not self._part:
            with _locked(self._folder):
                part = self._folder / f"{stamp(datetime.now(UTC))}{self.suffix}{_OPEN}"
                self._create(part)
                self._held.enter_context(_locked(part))
            self._part, self._written, self._due = part, 0, time.monotonic() + self._age
        self._written += nbytes
        return self._part

    def _parts(self, suffix: str) -> list[Path]:
        """The oldest first. Nothing else in the folder is ever touched."""
        ours = re.compile(_STAMP + re.escape(suffix))
        return sorted(path for path in self._folder.iterdir() if ours.fullmatch(path.name))

    def _prune(self) -> None:
        """Leaves room for the next part."""
        with _locked(self._folder):
            known, parts = self._sizes, self._parts(self.suffix)
            self._sizes = {part: known.get(part) or _size_of(part) for part in parts}
            total = sum(self._sizes.values())
            for part in parts[:-1]:
                if total + self._size <= self._keep:
                    break
                total -= self._sizes.pop(part)
                shutil.rmtree(part, True) if part.is_dir() else part.unlink(missing_ok=True)

    def _create(self, part: Path) -> None:
        raise NotImplementedError

    def _close(self) -> None:
        """Called before its own part is finished."""

    def _finish(self, part: Path, finished: Path) -> None:
        """It may end in the middle of a row."""
        raise NotImplementedError


class FileRotation(Rotation):
    """Each part is a file, to which rows are appended."""

    _file: BinaryIO

    def __call__(self, row: Row) -> None:
        self._room_for(len(content := self._encode(row)))
        self._file.write(content)

    def flush(self) -> None:
        if self._part:
            self._file.flush()
            if not os.fstat(self._file.fileno()).st_nlink:
                raise FileNotFoundError(f"{self._part} was deleted while it was open")
        super().flush()

    def _encode(self, row: Row) -> bytes:
        raise NotImplementedError

    def _create(self, part: Path) -> None:
        self._file = part.open("xb")

    def _close(self) -> None:
        self._file.close()


@contextmanager
def _locked(path: Path, *, wait: bool = True) -> Iterator[bool]:
    descriptor = os.open(path, os.O_RDONLY)
    try:
        try:
            fcntl.flock(descriptor, fcntl.LOCK_EX | (0 if wait else fcntl.LOCK_NB))
            is_ours = True
        except BlockingIOError:
            is_ours = False
        yield is_ours
    finally:
        os.close(descriptor)


def _size_of(part: Path) -> int:
    try:
        return sum(file.stat().st_size for file in (part.iterdir() if part.is_dir() else [part]))
    except FileNotFoundError:  # a reader has taken it away
        return 0
