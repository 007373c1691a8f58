"""Frames to image files."""

import hashlib
import re
from collections.abc import Iterator
from datetime import UTC, datetime, timedelta
from itertools import count
from pathlib import Path
from typing import Any, Literal

import cv2
import numpy as np
from pydantic import ByteSize

from streamgpu import Rejected
from streamgpu.connectors.kinds import Duration, Folder, Size
from streamgpu.connectors.rotation import Rotation, stamp
from streamgpu.connectors.rows import Row

_SIZE = ByteSize(256 << 20)
_EPOCH = datetime.fromtimestamp(0, UTC)
_DRAFT = ".draft"
_LONGEST_NAME = 120
_DEPTHS = {"jpeg": ["uint8"], "png": ["uint8", "uint16"], "tiff": ["uint8", "uint16", "float32"]}
_SIGNATURES = {b"\xff\xd8": "jpeg", b"\x89P": "png"}
_SUFFIXES = {"jpeg": "jpg", "png": "png", "tiff": "tif"}


def images(
    folder: Folder,
    keep: Size,
    part_size: Size = _SIZE,
    part_age: Duration = timedelta(hours=1),
    column: str | None = None,
    format: Literal["jpeg", "png", "tiff"] = "jpeg",
) -> Iterator[Rotation]:
    """A file for each row. Bytes, as from the step `encode`, are written as they are."""
    with _Albums(folder, keep, part_size, part_age) as albums:
        albums.column, albums.format = column, format
        yield albums


class _Albums(Rotation):
    """Each part is a folder, so that what is kept is known without a list of every image."""

    suffix = ".images"
    column: str | None
    format: str

    def __call__(self, row: Row) -> None:
        content, format = self._encode(row.get(column := self.column or _image_in(row)), column)
        album = self._room_for(len(content))
        moment = _EPOCH + timedelta(microseconds=row["time"] // 1000)
        stem = f"{safe_name(row['stream'])}.{stamp(moment)}.{row['seq']}"
        suffix = _SUFFIXES[format]
        paths = (album / f"{stem}{f'.{twin}' if twin else ''}.{suffix}" for twin in count())
        (album / _DRAFT).write_bytes(content)
        (album / _DRAFT).rename(next(path for path in paths if not path.exists()))

    def _encode(self, image: Any, column: str) -> tuple[bytes, str]:
        if not _is_image(image):
            fix = "name one with `column`, and in the output's `send`"
            raise Rejected("format", f"its {column!r} is no image; {fix}")
        if isinstance(image, bytes):
            return image, _SIGNATURES[image[:2]]
        image = image * np.uint8(255) if image.dtype == bool else image
        is_flat = image.shape[2:] in ((), (1,), (3,), (4,))
        if is_flat and image.dtype.name in _DEPTHS[self.format]:
            is_done, content = cv2.imencode(f".{self.format}", image)
            if is_done:
                return content.tobytes(), self.format
        holds = f"1, 3 or 4 channels of {' or '.join(_DEPTHS[self.format])}"
        found = f"{image.dtype}{list(image.shape)}"
        raise Rejected("format", f"{self.format} holds {holds}, not {found}; change `format`")

    def _create(self, part: Path) -> None:
        part.mkdir()

    def _finish(self, part: Path, finished: Path) -> None:
        (part / _DRAFT).unlink(missing_ok=True)
        part.rename(finished)


def _is_image(cell: Any) -> bool:
    if isinstance(cell, bytes):
        return cell[:2] in _SIGNATURES
    return isinstance(cell, np.ndarray) and cell.ndim > 1 and cell.size > 0


def _image_in(row: Row) -> str:
    """After `encode`, or a step with `into`, an output by default gets no `data`."""
    names = [name for name, cell in row.items() if _is_image(cell)]
    return names[0] if len(names) == 1 else "data"


def safe_name(stream: str | int) -> str:
    """It can't leave its folder, hide, or pass for an option. No two texts give the same."""
    raw = str(stream).encode(errors="surrogatepass")
    name = re.sub(rb"^-|[^\w-]", lambda at: b"%%%02X" % ord(at[0]), raw).decode() or "%"
    if len(name) > _LONGEST_NAME:
        return f"{name[: _LONGEST_NAME - 17]}~{hashlib.sha256(raw).hexdigest()[:16]}"
    return name
