"""The checkpoint file: a ZIP archive of a JSON manifest and NumPy arrays.

docs/formats.md is its specification. Every later release must read version 1.
"""

import fcntl
import glob
import json
import os
import secrets
import shutil
import time
import zipfile
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import IO, Any

import numpy as np

from streamgpu.engine.config.shards import misfits
from streamgpu.model.errors import Error
from streamgpu.model.schema import Array

VERSION = 1
_FORMAT, _MANIFEST = "streamgpu checkpoint", "manifest.json"

Json = dict[str, Any]
Part = tuple[Json, Mapping[str, Array]]
"""What some arrays are, and the arrays by name."""


class CheckpointError(Error):
    """The state can't be loaded or saved."""


class CheckpointFile:
    """This process's alone until `close`. A new one is written aside, and then put in place.

    A lock keeps others off. But a machine that is cut off may keep its locks, and write on. So in
    a cluster the driver has the lock, and each shard a *claim*, which holds until the next is made.
    """

    def __init__(self, path: Path, claim: str | None = None) -> None:
        self.path, self._claim, self._claim_file = path, claim, path.with_name(f"{path.name}.claim")
        self._next = path.with_name(f"{path.name}.next{f'-{claim}' if claim else ''}")
        self._lock: IO[bytes] | None = None
        if others := [other.name for other in misfits(path)]:
            raise CheckpointError(
                f"{path.parent} has the state of another number of shards ({', '.join(others)}), "
                "and it can't be shared out anew; run as many as before, or move those files "
                "away to start afresh"
            )
        if claim:
            self.check_claim()
            return
        try:
            path.parent.mkdir(parents=True, exist_ok=True)
            self._lock = path.with_name(f"{path.name}.lock").open("ab")
        except OSError as error:
            raise CheckpointError(f"can't keep the state in {path}: {error.strerror}") from None
        try:
            fcntl.flock(self._lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            self.close()
            problem = "another pipeline keeps its state there; give each its own state.path"
            raise CheckpointError(f"{path}: {problem}") from None
        if self._claim_file.exists():
            self.new_claim()

    def new_claim(self) -> str:
        """From now on no earlier claim can `commit`.

        One that has passed its check by now has written its file, which goes.
        """
        claim = secrets.token_hex(8)
        with self._saving():
            self._claim_file.write_text(claim)  # in place, as NFS may remember a name's old file
            _sync(self._claim_file)
            for written in self.path.parent.glob(f"{glob.escape(self._next.name)}-*"):
                written.unlink(missing_ok=True)
        return claim

    def check_claim(self) -> None:
        """Raises `CheckpointError` if it has one that no longer holds."""
        try:
            if self._claim and self._claim_file.read_text() != self._claim:
                raise self.lost()
        except OSError as error:
            fix = "`state.path` must be on storage that the driver and every node share"
            raise CheckpointError(f"{self._claim_file}: {error.strerror}; {fix}") from None

    def lost(self) -> CheckpointError:
        return CheckpointError(f"another process has taken this shard over, and {self.path}")

    @contextmanager
    def reading(self) -> Iterator[tuple[Json, Iterator[Part]]]:
        """The manifest and the parts. A mistake in them that shows inside is blamed on the file."""
        try:
            with zipfile.ZipFile(self.path) as archive:
                manifest = json.loads(archive.read(_MANIFEST))
                if manifest["format"] != _FORMAT:
                    raise ValueError("it is another kind of file")
                if manifest["version"] != VERSION:
                    versions = f"version {manifest['version']}, and this reads version {VERSION}"
                    raise CheckpointError(f"{self.path} is of {versions}; upgrade streamgpu")
                yield manifest, _read_parts(archive, manifest["parts"])
        except Error:
            raise
        except MemoryError as error:
            problem = f"describes more than fits in memory ({error})"
            raise CheckpointError(f"{self.path} {problem}") from None
        except (PermissionError, IsADirectoryError) as error:
            raise CheckpointError(f"can't read {self.path}: {error.strerror}") from None
        except Exception as error:
            cause = f"is damaged, or no checkpoint ({error or type(error).__name__})"
            fix = "put a good copy in its place, or move it away to start afresh"
            raise CheckpointError(f"{self.path} {cause}; {fix}") from None

    def write(self, manifest: Json, parts: Iterable[Part]) -> None:
        """The checkpoint stays as it was, until `commit`."""
        with self._saving(), self._next.open("wb") as file:
            with zipfile.ZipFile(file, "w") as archive:
                listed = [_write_part(archive, number, *part) for number, part in enumerate(parts)]
                whole = {"format": _FORMAT, "version": VERSION, **manifest, "parts": listed}
                archive.writestr(_MANIFEST, json.dumps(whole))
            file.flush()

    def commit(self) -> None:
        """After this it survives a power cut."""
        with self._saving():
            _sync(self._next)
            self.check_claim()
            self._next.replace(self.path)
            _sync(self.path.parent)

    def set_aside(self) -> Path:
        """Keep the checkpoint under another name too, where later ones won't replace it."""
        stamp = time.strftime("%Y%m%dT%H%M%SZ", time.gmtime(self.path.stat().st_mtime))
        kept = self.path.with_name(f"{self.path.name}.{stamp}")
        while kept.exists() and not kept.samefile(self.path):
            kept = kept.with_name(f"{kept.name}+")
        with self._saving(), suppress(FileExistsError):
            try:
                kept.hardlink_to(self.path)
            except PermissionError:  # a file system without links
                shutil.copy2(self.path, kept)
        return kept

    def close(self) -> None:
        if self._lock:
            self._lock.close()

    @contextmanager
    def _saving(self) -> Iterator[None]:
        try:
            yield
        except OSError as error:
            with suppress(OSError):
                self._next.unlink()
            problem = f"{error.strerror or error}; the last checkpoint stays as it is"
            raise CheckpointError(f"can't save the state in {self.path}: {problem}") from None


def _write_part(
    archive: zipfile.ZipFile, number: int, about: Json, arrays: Mapping[str, Array]
) -> Json:
    for name, array in arrays.items():
        with archive.open(f"{number}/{name}.npy", "w", force_zip64=True) as member:
            np.lib.format.write_array(member, array, allow_pickle=False)
    return {**about, "arrays": list(arrays)}


def _read_parts(archive: zipfile.ZipFile, listed: list[Json]) -> Iterator[Part]:
    for number, about in enumerate(listed):
        arrays = {}
        for name in about["arrays"]:
            with archive.open(f"{number}/{name}.npy") as member:
                while member.read(1 << 24):  # the checksum first, as a damaged shape may be huge
                    pass
                member.seek(0)
                arrays[name] = np.lib.format.read_array(member, allow_pickle=False)
        yield about, arrays


def _sync(path: Path) -> None:
    descriptor = os.open(path, os.O_RDONLY)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)
