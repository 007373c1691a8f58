"""Copies pieces end to end into one array, as tasks for a crew."""

from collections.abc import Sequence
from functools import partial

import cv2
import numpy as np

from streamgpu.backends.crew import Task
from streamgpu.model.schema import Array

_LARGE = 64 << 10  # for a piece, on average; smaller ones take longer to describe than to copy
_MOST_BYTES = (1 << 31) - 1  # in a line of OpenCV's


def copies(pieces: Sequence[Array], target: Array, share: int | None = None) -> list[Task]:
    """One task, or one for about every `share` bytes of whole pieces. The target is contiguous."""
    if not share or (shares := target.nbytes // share) < 2:
        return [partial(_copy, pieces, target)]
    tasks: list[Task] = []
    first = start = end = 0
    for last, piece in enumerate(pieces, 1):
        end += len(piece)
        if end * shares // len(target) > start * shares // len(target):
            tasks.append(partial(_copy, pieces[first:last], target[start:end]))
            first, start = last, end
    return tasks


def _copy(pieces: Sequence[Array], target: Array) -> None:
    are_large = len(pieces) > 1 and len(pieces) * _LARGE <= target.nbytes <= _MOST_BYTES
    if are_large and all(p.flags.c_contiguous and p.dtype == target.dtype for p in pieces):
        _copy_lines([_as_line(piece) for piece in pieces if piece.size], _as_line(target))
    else:
        np.concatenate(pieces, out=target)


def _as_line(array: Array) -> Array:
    return array.reshape(1, -1).view(np.uint8)


def _copy_lines(lines: list[Array], target: Array) -> None:
    """Without the GIL from first to last. NumPy would wait for it again after each piece."""
    uses_ipp = cv2.ipp.useIPP()  # which each thread has for itself
    cv2.ipp.setUseIPP(False)  # so that glibc copies, and can go past the caches
    try:
        made = cv2.hconcat(lines, target)
    finally:
        cv2.ipp.setUseIPP(uses_ipp)
    assert made is target  # OpenCV makes another if the sizes disagree
