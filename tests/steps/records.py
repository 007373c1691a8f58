"""Makes untidy streams of records, runs them in chosen batches, and asks pandas the same."""

import numpy as np
import pandas as pd
from hypothesis import HealthCheck, settings
from hypothesis import strategies as st

from tests.steps.running import open_steps

SECOND = 10**9
STATISTICS = ["count", "sum", "mean", "min", "max", "std", "var", "first", "last", "median", "p90"]

examples = settings(max_examples=25, suppress_health_check=[HealthCheck.function_scoped_fixture])
values = st.none() | st.just(np.nan) | st.integers(-99, 99) | st.floats(-9, 9, width=16)
cuts = st.lists(st.integers(0, 60), max_size=5)


def records(times=None, streams=3):
    times = st.integers(-40, 40) if times is None else times
    record = {"stream": st.integers(0, streams - 1), "time": times, "value": values}
    return st.lists(st.fixed_dictionaries(record), min_size=1, max_size=60)


def rising(rows):
    """Their times were steps."""
    times = np.cumsum([row["time"] for row in rows]).tolist()
    return [row | {"time": time} for row, time in zip(rows, times, strict=True)]


def run_cut(steps, rows, cuts, device, **settings):
    """All results, those at the drain included, and the ledger."""
    with open_steps(steps, device, **settings) as run:
        found = [row for part in np.split(rows, sorted(cuts)) for row in run(list(part))]
        found += run.flush()
        stats = run.stats()
    assert stats["in_flight"] == stats["failed"] == 0
    return found, stats


def as_table(rows):
    return pd.DataFrame(rows).astype({"value": float}).assign(time=lambda t: t.time * SECOND)


def by_pandas(groups, name):
    """A statistic of a group-by or a rolling window."""
    if name.startswith("p"):
        return groups.quantile(float(name[1:]) / 100)
    return getattr(groups, name)()


def column(rows, name):
    return np.array([row[name] for row in rows], float)


def assert_close(found, expected, name=""):
    np.testing.assert_allclose(found, np.asarray(expected, float), 1e-9, 1e-9, err_msg=name)
