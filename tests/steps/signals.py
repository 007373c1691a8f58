"""Cuts signals into messages, and runs them in chosen batches."""

from itertools import count, pairwise

import numpy as np
from hypothesis import HealthCheck, settings
from hypothesis import strategies as st

from tests.steps.running import open_steps

RATE = 1000
INPUT = {"socket": "pull", "bind": "ipc://unused", "rate": RATE}

examples = settings(max_examples=12, suppress_health_check=[HealthCheck.function_scoped_fixture])

_examples = count()  # each gets streams of its own
_row = st.tuples(st.integers(0, 2), st.sampled_from([False] * 7 + [True]))
_batch = st.tuples(st.sampled_from([1, 2, 7, 33, 70]), st.lists(_row, min_size=1, max_size=6))
schedules = st.lists(_batch, min_size=3, max_size=10)
"""Batches, each with its rows' length, and each row's stream and whether it follows a gap."""


def open_signal(steps, device, send=None, **settings):
    return open_steps(steps, device, send, inputs=[INPUT], **settings)


def samples(shape, dtype="float64", seed=0):
    random = np.random.default_rng(seed)
    values = 4 * random.standard_normal(shape)
    if np.dtype(dtype).kind == "c":
        values = values + 4j * random.standard_normal(shape)
    return values.astype(dtype)


def cut(signal, times, seed=0):
    """Messages of random lengths, some of them single samples."""
    edges = np.random.default_rng(seed).integers(1, len(signal) - 2, times)
    return [signal[a:b] for a, b in pairwise(sorted({0, *edges, edges[0] + 1, len(signal)}))]


def run_messages(steps, messages, device, send=None, **metadata):
    with open_signal(steps, device, send) as run:
        return [row for message in messages for row in run(message, **metadata)]


def joined(rows, name="data"):
    return np.concatenate([row[name] for row in rows])


def follow(run, schedule, dtype="float64", channels=()):
    """Each unbroken signal that the schedule makes, with the rows that came out for it."""
    given, found, example = {}, {}, next(_examples)
    for seed, (length, rows) in enumerate(schedule):
        streams, numbers = [f"{example}-{stream}" for stream, _ in rows], []
        gaps = np.array([gap for _, gap in rows])
        data = samples((len(rows), length, *channels), dtype, seed)
        for stream, gap, piece in zip(streams, gaps, data, strict=True):
            if gap or stream not in given:
                given.setdefault(stream, []).append([])
            given[stream][-1].append(piece)
            numbers.append(len(given[stream]))
        # A row's time tells which of its stream's signals it is from.
        times = (np.array(numbers) * 1000).astype("datetime64[s]")
        for row in run.columns({"stream": streams, "gap": gaps, "time": times, "data": data}):
            found.setdefault((row["stream"], round(row["time"] / 1e12)), []).append(row)
    return [
        (np.concatenate(pieces), found.get((stream, number), []))
        for stream, signals in given.items()
        for number, pieces in enumerate(signals, 1)
    ]


def assert_near(found, expected, tolerance):
    assert found.shape == expected.shape
    np.testing.assert_allclose(found, expected, 0, tolerance * np.nanmax(np.abs(expected)))
