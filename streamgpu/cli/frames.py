"""Frames from what a user names: a video, a webcam's number, images, a folder, or a .npy file."""

import re
from collections.abc import Callable, Iterator
from contextlib import suppress
from dataclasses import dataclass
from functools import partial
from pathlib import Path

import cv2
import numpy as np

from streamgpu.model.errors import Error
from streamgpu.model.schema import Array

_IMAGES = {".bmp", ".jpeg", ".jpg", ".pgm", ".png", ".ppm", ".tif", ".tiff", ".webp"}


@dataclass(frozen=True)
class Clip:
    name: str
    read: Callable[[], Iterator[Array]]
    length: int | None = 1
    rate: float = 0
    """Frames a second, if it has a pace of its own that reading doesn't keep."""
    jpeg: Path | None = None
    """Its file, if that is one."""


def open_clips(source: str, *, stack: bool) -> list[Clip]:
    path = Path(source)
    if path.is_dir():
        files = [file for file in path.iterdir() if file.suffix.lower() in (*_IMAGES, ".npy")]
        if not files:
            raise Error(f"{path} holds no images or .npy files")
        return [_open_file(file, stack, path.resolve().name) for file in sorted(files, key=_order)]
    if path.exists():
        return [_open_file(path, stack, path.stem)]
    if re.fullmatch(r"[0-9]{1,3}", source):
        return [Clip(f"webcam{source}", partial(_read_webcam, int(source)), None)]
    raise Error(f"{source}: no such file or folder")


def _order(path: Path) -> str:
    """Puts frame2 before frame10."""
    return re.sub(r"\d+", lambda number: number[0].zfill(24), path.name)


def _open_file(path: Path, stack: bool, name: str) -> Clip:
    if path.suffix.lower() in _IMAGES:
        is_jpeg = path.suffix.lower() in (".jpeg", ".jpg")
        return Clip(name, partial(_read_image, path), jpeg=path if is_jpeg else None)
    if path.suffix.lower() == ".npy":
        return Clip(name, lambda: iter(_map_array(path, stack)), len(_map_array(path, stack)))
    video = cv2.VideoCapture(str(path))
    if not video.grab():
        raise Error(f"{path} is not a video, an image or a .npy file that can be read")
    length, rate = int(video.get(cv2.CAP_PROP_FRAME_COUNT)), video.get(cv2.CAP_PROP_FPS)
    video.release()
    return Clip(name, partial(_capture, str(path)), length if length > 0 else None, max(rate, 0))


def _read_image(path: Path) -> Iterator[Array]:
    image = None
    with suppress(cv2.error):
        image = cv2.imdecode(np.fromfile(path, np.uint8), cv2.IMREAD_UNCHANGED)
    if image is None:
        raise Error(f"{path} is damaged, or not an image")
    yield image


def _map_array(path: Path, stack: bool) -> Array:
    """With frames along its first axis."""
    try:
        array: Array = np.asarray(np.lib.format.open_memmap(path, "r"))
    except ValueError as error:
        raise Error(f"{path} must hold an array of numbers from numpy.save: {error}") from None
    if array.dtype.kind not in "biufc" or array.dtype.char in "gG":
        raise Error(f"{path} must hold an array of numbers, not of {array.dtype}")
    if stack and array.ndim < 2:
        raise Error(f"{path} has the shape {array.shape}, which is no stack; leave out --stack")
    return array if stack else np.atleast_1d(array)[None]


def _read_webcam(index: int) -> Iterator[Array]:
    yield from _capture(index)
    raise Error(f"webcam {index} gives no frames; check that it is plugged in, and not in use")


def _capture(source: str | int) -> Iterator[Array]:
    video = cv2.VideoCapture(source)
    try:
        while (read := video.read())[0]:
            yield read[1]
    finally:
        video.release()
