"""The same steps on inputs that fill a real GPU. On the stand-in they are small."""

import numpy as np
import pytest
from scipy import fft, signal

from tests.steps.signals import RATE, assert_near, joined, open_signal, samples


@pytest.fixture
def size(real_gpu):
    """A prime."""
    return 300_007 if real_gpu else 1031


def on_cuda(steps, x, send=None):
    with open_signal(steps, "cuda", send) as run:
        return [row for rows in np.split(x, [1]) for row in run.columns({"data": rows})]


def test_filters_and_peaks_on_cuda(size):
    x = samples((5, size))
    x[-1, -400:] = -99
    steps = [
        {"iir": 50},
        {"fir": 100},
        {"peaks": {"height": 1, "distance": 9, "capacity": size // 9}},
    ]
    rows = on_cuda(steps, x, ["data", "peaks"])
    expected = signal.sosfilt(signal.butter(4, 50, output="sos", fs=RATE), x.ravel())
    expected = signal.lfilter(signal.firwin(101, 100, fs=RATE), 1, expected)
    assert_near(joined(rows), expected, 1e-9)
    indices, _ = signal.find_peaks(expected, height=1, distance=9)
    assert np.array_equal(joined(rows, "peaks")["index"], indices)


def test_transforms_of_awkward_sizes_on_cuda(size):
    x = samples((4, size))
    for points in 2, 3, 1000, 1 << size.bit_length(), size:
        found = np.stack([row["data"] for row in on_cuda([{"fft": points}], x)])
        assert_near(found, fft.rfft(x, points), 1e-12)


def test_chunks_on_cuda(size):
    x = samples((5, size))
    rows = on_cuda([{"chunk": {"size": 1000, "overlap": 500}}], x)
    expected = np.lib.stride_tricks.sliding_window_view(x.ravel(), 1000)[::500]
    assert np.array_equal([row["data"] for row in rows], expected)


def test_sorting_on_cuda(size):
    x = samples((3, size))
    steps = [{"top_k": 50}, {"sort": {"column": "data"}}]
    for row, array in zip(on_cuda(steps, x), x, strict=True):
        assert np.array_equal(row["data"], np.sort(array))
        assert np.array_equal(row["top_k"]["index"], np.argsort(-array)[:50])
