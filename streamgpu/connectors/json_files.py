"""Rows to files of JSON Lines."""

import mmap
import os
from collections.abc import Iterator
from datetime import timedelta
from pathlib import Path

from pydantic import ByteSize

from streamgpu.connectors.kinds import Duration, Folder, Size
from streamgpu.connectors.rotation import FileRotation, Rotation
from streamgpu.connectors.rows import Row, to_json

_SIZE = ByteSize(64 << 20)


def jsonl(
    folder: Folder, keep: Size, part_size: Size = _SIZE, part_age: Duration = timedelta(hours=1)
) -> Iterator[Rotation]:
    """A line for each row."""
    with _Lines(folder, keep, part_size, part_age) as lines:
        yield lines


class _Lines(FileRotation):
    suffix = ".jsonl"

    def _encode(self, row: Row) -> bytes:
        return to_json(row) + b"\n"

    def _finish(self, part: Path, finished: Path) -> None:
        with part.open("r+b") as file:
            if whole := part.stat().st_size:
                with mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ) as content:
                    whole = content.rfind(b"\n") + 1
            file.truncate(whole)
            os.fsync(file)
        part.rename(finished) if whole else part.unlink()
