"""Rows as lines of JSON, in which a large array is a summary, and perhaps a file."""

import re
from contextlib import suppress
from pathlib import Path
from typing import Any, Self

import numpy as np

from streamgpu.cli.terminal import printable
from streamgpu.model.batch import Row
from streamgpu.model.errors import Error
from streamgpu.model.schema import Array
from streamgpu.wire.encodings import json_values

_MOST_SHOWN = 16  # elements of an array that is written out in full


def to_json(row: Row) -> str:
    return _dump(row | {name: _summary(array) for name, array in _large_arrays(row).items()})


class Recording:
    """A folder with a line of `rows.jsonl` for each row, and a file for each large array."""

    def __init__(self, folder: Path) -> None:
        self._folder, self._index, self._files = folder, folder / "rows.jsonl", 0
        if self._index.exists() and self._index.stat().st_size:
            raise Error(f"{folder} holds a recording already; give --save another folder")
        folder.mkdir(parents=True, exist_ok=True)
        self._lines = self._index.open("w", buffering=1, encoding="utf-8")

    def add(self, row: Row) -> None:
        saved = {
            name: _summary(array) | {"file": self._save(array, row.get("stream") or "row", name)}
            for name, array in _large_arrays(row).items()
        }
        self._lines.write(_dump(row | saved) + "\n")

    def _save(self, array: Array, *names: object) -> str:
        import cv2

        # The sender chose the names, so it is the number that keeps files apart.
        safe = (re.sub(r"[^A-Za-z0-9_-]", "_", str(name)[:48]) for name in names)
        stem = self._folder / "-".join([f"{self._files:06}", *safe])
        self._files += 1
        is_image = array.ndim >= 2 and array.shape[2:] in ((), (3,), (4,))
        if is_image and array.dtype in (np.uint8, np.uint16) and max(array.shape) < 1 << 16:
            stem.with_suffix(".png").write_bytes(cv2.imencode(".png", array)[1].data)
            return f"{stem.name}.png"
        np.save(stem, array)
        return f"{stem.name}.npy"

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._lines.close()


def _large_arrays(row: Row) -> dict[str, Array]:
    arrays = {}
    for name, value in row.items():
        if isinstance(value, list | np.ndarray):  # JSON and msgpack carry arrays as lists
            with suppress(ValueError):  # a ragged list
                array = np.asarray(value)
                if array.dtype.kind in "biufc" and array.size > _MOST_SHOWN:
                    arrays[name] = array
    return arrays


def _summary(array: Array) -> dict[str, Any]:
    summary = {"dtype": array.dtype.name, "shape": array.shape}
    known = array[np.isfinite(array)] if array.dtype.kind == "f" else array
    if array.dtype.kind == "c" or not known.size:
        return summary
    with np.errstate(over="ignore"):
        mean = float(known.mean(dtype=np.float64))
    return summary | {"min": known.min().item(), "mean": mean, "max": known.max().item()}


def _dump(row: Row) -> str:
    return printable(json_values.dump(row).decode())
