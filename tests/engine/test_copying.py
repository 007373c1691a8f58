"""Pieces reach their target as NumPy would join them, whoever copies them."""

import cv2
import numpy as np
import pytest

from streamgpu.backends.copying import copies

ROW = 200, 301


def frames(dtype, *counts):
    chance = np.random.default_rng(0)
    return [chance.integers(0, 100, (count, *ROW)).astype(dtype) for count in counts]


def unaligned(array):
    return np.frombuffer(b"?" + array.tobytes(), array.dtype, offset=1).reshape(array.shape)


PIECES = {
    "alike": frames("u2", 1, 3, 1, 2),
    "one": frames("u1", 5),
    "some empty": frames("f4", 0, 2, 0, 2, 0),
    "small": [np.full(3, number) for number in range(50)],
    "read-only and unaligned": list(map(unaligned, frames("f8", 1, 1, 2))),
    "of another byte order": [*frames("<i4", 2), *frames(">i4", 2)],
    "with strides": [*frames("u2", 2), np.asfortranarray(*frames("u2", 2))],
    "times": frames("M8[ns]", 1, 1, 1),
    "structures": frames([("a", "u1"), ("b", "f4")], 1, 2),
    "files and padding": [np.full(size, size % 251, "u1") for size in (300_001, 15, 200_000, 1)],
}


@pytest.mark.parametrize("share", [None, 1, 200_000])
@pytest.mark.parametrize("kind", PIECES)
def test_the_tasks_together_fill_the_target(kind, share):
    expected = np.concatenate(PIECES[kind])
    target = np.zeros(expected.shape, expected.dtype)
    for task in reversed(copies(PIECES[kind], target, share)):
        task()
    np.testing.assert_array_equal(target, expected, strict=True)


def test_shares_are_even():
    pieces = [np.ones(100_000, np.uint8)] * 10
    target = np.zeros(1_000_000, np.uint8)
    first, _ = copies(pieces, target, 400_000)
    first()
    assert np.count_nonzero(target) == 500_000


def test_a_threads_opencv_settings_stay():
    before, pieces = cv2.ipp.useIPP(), PIECES["alike"]
    [task] = copies(pieces, np.concatenate(pieces))
    task()
    assert cv2.ipp.useIPP() == before
