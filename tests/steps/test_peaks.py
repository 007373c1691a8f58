"""peaks against scipy.signal.find_peaks on the whole signal."""

import numpy as np
import pytest
from hypothesis import given
from scipy import signal

import streamgpu as sg
from tests.steps.running import open_steps
from tests.steps.signals import (
    RATE,
    cut,
    examples,
    follow,
    joined,
    open_signal,
    run_messages,
    samples,
    schedules,
)

pytestmark = pytest.mark.filterwarnings(
    "ignore:some peaks have a prominence of 0::tests.steps.test_peaks"
)

OPTIONS = [
    {},
    {"height": 2, "threshold": 1},
    {"distance": 9},
    {"distance": 150, "height": 0},
    {"prominence": 6, "wlen": 21},
    {"prominence": 3, "wlen": 8, "distance": 5.5},
]


def with_plateaus(count, seed=0):
    """No two are equally high, as SciPy leaves open which of those `distance` removes."""
    widths = np.random.default_rng(seed).choice([1, 1, 1, 1, 2, 3, 12], count)
    return samples(count, seed=seed).repeat(widths)


def assert_same(table, x, options):
    indices, found = signal.find_peaks(x, **options)
    assert table["index"].tolist() == indices.tolist()
    assert table["height"].tolist() == x[indices].tolist()
    assert table["seconds"].tolist() == (indices / RATE).tolist()
    if "prominence" in options:
        assert table["prominence"].tolist() == found["prominences"].tolist()


def test_the_ecg_cut_at_random_equals_scipy_on_all_of_it(data, device):
    ecg = np.load(data / "ecg/ecg.npz")["ecg"]
    filtered = signal.sosfilt(signal.butter(2, [5, 15], "bandpass", output="sos", fs=360), ecg)
    beats, _ = signal.find_peaks(filtered, height=30, distance=72)
    steps = [
        {"iir": {"cutoff": [5, 15], "order": 2}},
        {"peaks": {"height": 30, "distance": "200ms"}},
    ]
    with open_steps(steps, device, ["data", "peaks"]) as run:
        rows = [row for message in cut(ecg, 60) for row in run(message, rate=360)]
    np.testing.assert_allclose(joined(rows), filtered, 0, 1e-9)
    peaks = joined(rows, "peaks")
    assert len(beats) > 400
    assert peaks["index"].tolist() == beats.tolist()
    assert peaks["seconds"].tolist() == (beats / 360).tolist()
    np.testing.assert_allclose(peaks["height"], filtered[beats], 0, 1e-9)


@pytest.mark.parametrize("options", OPTIONS, ids=str)
def test_a_signal_in_messages(options, device):
    x = np.concatenate([with_plateaus(1500), -20 - np.arange(160)])  # the slope decides the last
    x[700] = np.nan
    rows = run_messages([{"peaks": options | {"capacity": 999}}], cut(x, 6), device)
    assert_same(joined(rows, "peaks"), x, options)


@pytest.mark.parametrize("options", [*OPTIONS, {"prominence": 12}], ids=str)
def test_rows_that_stand_alone(options, device):
    x = with_plateaus(1500)[:3300].reshape(3, -1)
    with open_signal([{"peaks": options | {"continuous": False}}], device) as run:
        for row, alone in zip(run.columns({"data": x}), x, strict=True):
            assert_same(row["peaks"], alone, options)


@pytest.mark.parametrize("options", [OPTIONS[2], OPTIONS[5]], ids=str)
def test_batches_streams_and_gaps(options, device):
    @examples
    @given(schedules)
    def check(schedule):
        for x, rows in follow(run, schedule):
            # Stairs of peaks near the end may be undecided, but nothing before a clear summit is.
            table, (indices, _) = joined(rows, "peaks"), signal.find_peaks(x, **options)
            decided = [
                i for i in indices if i < len(x) - 14 and x[i] == x[max(i - 9, 0) : i + 9].max()
            ]
            assert table["index"].tolist() == indices[: len(table)].tolist()
            assert set(decided) <= set(table["index"])

    with open_signal([{"peaks": options}], device) as run:
        check()


def test_a_peak_comes_with_the_row_that_decides_it(device):
    x = np.array([0, 1, 0, 2, 0, 3, 0, 0, 0, 0, 3, 0, 3, 0, 0, 0], float)
    rows = run_messages([{"peaks": {"distance": 3}}], x.reshape(-1, 1), device)
    found = {row["seq"]: row["peaks"]["index"].tolist() for row in rows if len(row["peaks"])}
    assert found == {7: [1, 5], 13: [10]}


def test_endless_stairs_are_settled(device):
    x = np.zeros(2100)
    x[1::2] = np.arange(1, 1051)
    rows = run_messages([{"peaks": {"distance": 3, "capacity": 999}}], cut(x, 3), device)
    expected, _ = signal.find_peaks(x[:2049], distance=3)
    assert joined(rows, "peaks")["index"].tolist() == expected.tolist()


def test_heights_from_a_column_wide_plateaus_and_overflow(device):
    x = np.array([0, 5, 5, 5, 0, 1, 0, 2, 2, 0, 3, 0, 4, 0], float)
    step = {"peaks": {"height": {"column": "least"}, "max_plateau": 2, "capacity": 3}}
    with open_signal([step], device) as run:
        rows = run.columns({"data": np.stack([x, x]), "least": [0, 2.5]})
    assert [row["peaks"]["index"].tolist() for row in rows] == [[5, 7, 10], [24, 26]]
    assert [row["peaks_overflow"] for row in rows] == [True, False]


@pytest.mark.parametrize(
    ("options", "shape", "message"),
    [
        ({"distance": "1s"}, 9, "`distance: 1s` needs the sample rate of data"),
        ({"distance": "5Hz", "rate": 9}, 9, "`distance` is 5Hz, but data runs along s"),
        ({"prominence": 1}, 9, "give `wlen`, or `continuous: false`"),
        ({}, (9, 2), r"needs one channel, but data is float64\[9, 2\]"),
        ({"distance": 0.2}, 9, "at least 1 sample, or written like 200ms"),
        ({"wlen": 5}, 9, "`wlen` needs `prominence`"),
    ],
)
def test_mistakes_are_named(options, shape, message):
    with pytest.raises(ValueError, match=message):
        sg.Pipeline(steps=[{"peaks": options}]).open(device="cpu")(samples(shape))
