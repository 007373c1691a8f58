"""The daemon's config files: what they held when they last worked, and when they change."""

import asyncio
import copy
import logging
import os
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any

from streamgpu.model.errors import ConfigError

log = logging.getLogger("streamgpu")

_LOOK = 0.25

Variables = Mapping[str, str | None]
"""For a worker's environment. None is one that isn't set."""


class Configs:
    """A worker that replaces another gets the texts that last worked, whatever the files hold."""

    def __init__(
        self, paths: Sequence[Path], device: str | None, read: Callable[[Path], bytes] | None = None
    ) -> None:
        """`read` stands in for the files."""
        self.paths, self.device, self._read = paths, device, read or _read
        self._stamps = _stamps(paths)
        self.texts = [self._read(path) for path in paths]
        self.variables: Variables = {}
        self.pipelines: list[dict[str, Any]] = []
        """As the worker last described them."""
        self.error: str | None = None
        """Why the last reload was refused, if it was."""

    def copy(self) -> "Configs":
        """For another worker, which may take a reload that this one refuses."""
        other = copy.copy(self)
        other.texts = list(self.texts)
        return other

    def orders(self, texts: Sequence[bytes | None] = ()) -> list[tuple[bytes, bytes, str | None]]:
        """A pipeline that has had a GPU is held to it, so that it never falls back to the CPU."""
        had = [each["device"].partition(" ")[0] for each in self.pipelines]
        devices = [device if "cuda" in device else self.device for device in had]
        return [
            (
                bytes(path),
                (texts and texts[i]) or self.texts[i],
                devices[i] if had else self.device,
            )
            for i, path in enumerate(self.paths)
        ]

    def read(self) -> list[bytes | None]:
        """None for a file that can't be read."""
        self.error, texts = None, list[bytes | None]()
        for path in self.paths:
            try:
                texts.append(self._read(path))
            except ConfigError as error:
                self.refuse(str(error))
                texts.append(None)
        return texts

    def adopt(self, texts: Sequence[bytes | None], errors: Sequence[str | None] = ()) -> None:
        for i, text in enumerate(texts):
            if errors and (error := errors[i]):
                self.refuse(error)
            elif text is not None:
                self.texts[i] = text

    async def watch(self, on_change: Callable[[], None]) -> None:
        """A change counts once the files have kept still, as editors write in several steps."""
        known = last = self._stamps
        while True:
            await asyncio.sleep(_LOOK)
            named = (os.fsdecode(file) for each in self.pipelines for file in each["files"])
            now = _stamps([*self.paths, *map(Path, named)])
            known = now | {path: stamp for path, stamp in known.items() if path in now}
            if now == last != known:
                known = now
                on_change()
            last = now

    def refuse(self, error: str) -> None:
        self.error = error
        for line in error.splitlines():
            log.error("%s", line)
        log.error("the reload is refused, and the old config runs on")


def _read(path: Path) -> bytes:
    try:
        return path.read_bytes()
    except OSError as error:
        raise ConfigError(f"{path}: {error.strerror}") from None


def _stamps(paths: Sequence[Path]) -> dict[Path, object]:
    stamps: dict[Path, object] = {}
    for path in paths:
        try:
            stamps[path] = (status := path.stat()).st_ino, status.st_mtime_ns, status.st_size
        except OSError:
            stamps[path] = None
    return stamps
