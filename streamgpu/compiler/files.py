"""Parameters that are files or arrays. They are read with the config, so `check` finds faults."""

import hashlib
import re
from collections.abc import Iterator
from contextvars import ContextVar
from os import PathLike
from pathlib import Path
from typing import Annotated, Any

import cv2
import numpy as np
from pydantic import BaseModel, PlainSerializer, PlainValidator, WithJsonSchema

from streamgpu.model.schema import Array, Tensor

_NUMBER = re.compile(r"[-+]?(?:\d+\.?\d*|\.\d+)(?:[eE][-+]?\d+)?")

config_folder: ContextVar[Path] = ContextVar("config_folder", default=Path())
"""Set while a step is validated. Pydantic's own context doesn't get past a step's constructor."""


def find_file(written: Any) -> Path:
    if not isinstance(written, str | PathLike):
        raise ValueError(f"must be a file's path, got {written!r:.60}")
    path = Path(config_folder.get(), Path(written).expanduser()).resolve()
    if not path.is_file():
        raise ValueError(f"there is no file {path}")
    return path


def read_array(path: Path) -> Array:
    """A .npy file, or an image with its own depth and channels. Raises `ValueError`."""
    try:
        if path.suffix.lower() == ".npy":
            with path.open("rb") as file:
                return np.lib.format.read_array(file, allow_pickle=False)
        content = np.fromfile(path, np.uint8)
    except (OSError, ValueError) as error:
        raise ValueError(f"can't read {path}: {getattr(error, 'strerror', error)}") from None
    if not content.size or (image := cv2.imdecode(content, cv2.IMREAD_UNCHANGED)) is None:
        raise ValueError(f"can't read {path}: it is neither an image nor a .npy file")
    return image


class Constant:
    """An array of numbers that never changes, and so can be compared and hashed."""

    def __init__(self, array: Array, path: Path | None = None) -> None:
        self.path = path
        """The file that it was read from."""
        if array.dtype.kind not in "biufc" or not array.size:
            raise ValueError(f"must hold numbers, got {Tensor(array.dtype, array.shape)}")
        dtype = np.float32 if array.dtype.char == "e" else array.dtype.newbyteorder("=")
        self.content = array.astype(dtype, copy=False).tobytes()
        self.array = np.frombuffer(self.content, dtype).reshape(array.shape)
        self.type = Tensor(self.array.dtype, array.shape)
        self._digest = f"{self.type} {hashlib.sha256(self.content).hexdigest()[:16]}"

    def __repr__(self) -> str:
        return self._digest

    def __hash__(self) -> int:
        return hash(self._digest)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Constant) and self._digest == other._digest


def _has_file(name: str) -> bool:
    return Path(config_folder.get(), name).is_file()


def _constant(written: Any) -> Constant:
    if isinstance(written, Constant):
        return written
    if isinstance(written, str) and _NUMBER.fullmatch(written) and not _has_file(written):
        written = float(written)  # as from `${VARIABLE}`, which is always text
    if isinstance(written, str) and written.isidentifier() and not _has_file(written):
        fix = f"for a column, write {{column: {written}}}, where the parameter takes one"
        raise ValueError(f"there is no file {written}; {fix}")
    if isinstance(written, str | PathLike):
        return Constant(read_array(path := find_file(written)), path)
    if isinstance(written, np.ndarray):
        return Constant(written)
    try:
        return Constant(np.array(written if written is not None else "", np.float64))
    except (TypeError, ValueError):
        need = "numbers in lists of equal length, an image or a .npy file"
        raise ValueError(f"must be {need}, got {written!r:.60}") from None


def files_in(value: object) -> Iterator[Path]:
    """Those that a parameter names, at any depth."""
    if isinstance(path := value.path if isinstance(value, Constant) else value, Path):
        yield path
    elif isinstance(value, BaseModel | dict):
        yield from files_in(list(dict(value).values()))
    elif isinstance(value, list | tuple):
        for item in value:
            yield from files_in(item)


File = Annotated[
    Path, PlainValidator(find_file), WithJsonSchema({"type": "string", "format": "file"})
]
"""One that exists, relative to the config."""

Numbers = Annotated[
    Constant,
    PlainValidator(_constant),
    PlainSerializer(repr),
    WithJsonSchema({"type": ["array", "number", "string"], "format": "numbers, image or .npy"}),
]
"""Nested lists, a NumPy array, or the path of an image or a .npy file."""
