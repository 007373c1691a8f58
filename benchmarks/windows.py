"""Keyed windows over columns in shared memory, beside PCIe and pyarrow's group-by."""

import itertools
import os
import time
from concurrent.futures import ThreadPoolExecutor
from typing import NamedTuple

import numpy as np
import zmq

from benchmarks import contest, pcie, workload
from benchmarks.contest import Measurement
from benchmarks.daemon import Daemon, ledger_problem
from benchmarks.harness import START_TIMEOUT, Harness, ask
from benchmarks.part import Failure, Options, Report, unavailable
from streamgpu import client, wire

SECONDS = 3
_TYPES = {"sensor": np.int64, "time": np.int64, "value": np.float32}
_RECORD_BYTES = 20
_FIRST, _SECOND = 1_700_000_000 * 10**9, 10**9
_WRITERS = 8  # threads of the publisher


class Load(NamedTuple):
    """Every message has the same pairs of key and value, in one of a few orders."""

    keys: int
    rows: int
    """In a message."""
    per_window: int = 1000
    """Rows of each key."""
    in_place: bool = True
    """A buffer's keys and values are written once. Its times are written once for each window."""

    @property
    def messages(self) -> int:
        """In a window."""
        return self.per_window * self.keys // self.rows

    def pairs(self) -> tuple[np.ndarray, np.ndarray]:
        """The keys in order, and each one's values in a message."""
        rng = np.random.default_rng(0)
        keys = np.sort(rng.integers(-(2**62), 2**62, self.keys))
        return keys, rng.normal(20, 5, (self.keys, self.rows // self.keys)).astype(np.float32)

    def message(self, order: int) -> dict[str, np.ndarray]:
        keys, values = self.pairs()
        shuffled = np.random.default_rng(order).permutation(self.rows)
        times = np.arange(self.rows) * _SECOND // self.rows
        sensors = keys[shuffled // values.shape[1]]
        return {"sensor": sensors, "time": times, "value": values.reshape(-1)[shuffled]}


def _loads(keys: int) -> dict[str, Load]:
    load = Load(keys, 40 * keys)
    return {
        "streamgpu": load,
        "rewritten": load._replace(in_place=False),
        "10x-keys": load._replace(keys=10 * keys),
        "10x-window": load._replace(per_window=10_000),
    }


CASES = ("pinned-upload", "pyarrow", *_loads(1))


def run(options: Options) -> Report:
    seconds, keys = options.seconds or SECONDS, 100_000 if options.device == "cuda" else 100
    loads = _loads(keys)
    report = Report(
        f"count, mean and std of {keys:,} shuffled int64 keys, on {options.device}; 1,000 rows for "
        f"each key and window, {40 * keys:,} in a message; {options.rounds} x {seconds:g} s"
    )
    report.notes.append(
        "rewritten: the publisher writes every message, and leaves nothing in place"
    )
    report.notes.append("pyarrow: one window that is in memory already, by key alone, on all cores")

    def measure_case(name: str) -> Measurement:
        if name == "pinned-upload":
            frames = ask(name, pcie.upload_rate, seconds / 6)
            return Measurement(frames * workload.FRAME_BYTES / _RECORD_BYTES / 1e6)
        if name == "pyarrow":
            return Measurement(ask(name, group_by, loads["streamgpu"], seconds), keys)
        return measure(loads[name], options.device, seconds)

    cases = dict.fromkeys(CASES) | {
        "pinned-upload": unavailable(options, "cuda"),
        "pyarrow": unavailable(options, None, ["pyarrow"]),
    }
    found = contest.take_turns(report, options, cases, measure_case)
    rates = contest.tabulate(report, found, "pinned-upload", unit="million records/s")
    contest.judge(report, rates, "streamgpu", "pinned-upload", 0.25)
    contest.judge(report, rates, "streamgpu", "pyarrow", 8)
    contest.judge(report, rates, "10x-keys", "streamgpu", 0.5)
    contest.judge(report, rates, "10x-window", "streamgpu", 0.9)
    return report


class Expected:
    """Each key's statistics for a window, by two passes in float64."""

    def __init__(self, load: Load) -> None:
        self.keys, values = load.pairs()
        self._count, self._mean = load.per_window, values.mean(1, np.float64)
        self._std = values.std(1, np.float64) * np.sqrt(self._count / (self._count - 1))

    def check(
        self, keys: np.ndarray, count: np.ndarray, mean: np.ndarray, std: np.ndarray
    ) -> np.ndarray:
        """Gives the keys' places."""
        places = self.keys.searchsorted(keys).clip(max=len(self.keys) - 1)
        is_right = (self.keys[places] == keys) & (count == self._count)
        is_right &= np.isclose(mean, self._mean[places], 1e-9, 0)
        is_right &= np.isclose(std, self._std[places], 1e-9, 0)
        if not is_right.all():
            at = is_right.argmin()
            raise Failure(f"key {keys[at]}: count {count[at]}, mean {mean[at]}, std {std[at]}")
        return places


def measure(load: Load, device: str, seconds: float) -> Measurement:
    """By whole windows, from the end of one to the end of another, as their results arrive."""
    expected, decoder = Expected(load), wire.Decoder("native")
    with Harness() as harness, zmq.Context() as context, context.socket(zmq.PULL) as results:
        results.linger, results.rcvtimeo = 0, int(1000 * START_TIMEOUT)
        results.bind("tcp://127.0.0.1:*")
        http, hub = harness.port(), f"shm://windows-{os.getpid()}"
        window = {"column": "value", "every": "1s", "compute": ["count", "mean", "std"]}
        config = {
            "inputs": [{"socket": "pull", "bind": hub, "records": {"key": "sensor"}}],
            "steps": [{"window": window}],
            "outputs": [{"socket": "push", "connect": results.last_endpoint.decode()}],
        }
        daemon = Daemon(harness, config, device, http_port=http)
        harness.start("publisher", send, load, hub)
        seen, total, ends = np.zeros(load.keys, np.int64), 0, list[float]()
        while len(ends) < 2 or ends[-1] - ends[0] < seconds:  # the first is the warm-up
            try:
                parts = [part.buffer for part in results.recv_multipart(copy=False)]
            except zmq.Again:
                raise Failure("no result came") from None
            arrived = time.monotonic()
            got = {name: c.values for name, c in decoder.decode(parts).batch.columns.items()}
            statistics = (got[f"value_{name}"] for name in window["compute"])
            places = expected.check(got["stream"].astype(np.int64), *statistics)
            if (got["start"].view(np.int64) != _FIRST + got["seq"] * _SECOND).any():
                raise Failure("a window is missing, or starts at the wrong time")
            np.add.at(seen, places, 1)
            total += len(places)
            ends += [arrived] * (total // load.keys - len(ends))
        if seen.min() < len(ends):
            raise Failure("a key's window is missing")
        if problem := ledger_problem(daemon.stats(), drops=False):
            raise Failure(f"the ledger: {problem}")
    records = (len(ends) - 1) * load.keys * load.per_window
    return Measurement(records / (ends[-1] - ends[0]) / 1e6, total)


def send(given: list[int], hub: str) -> None:
    load = Load(*given)
    orders = [load.message(order) for order in range(3)]
    shares = [
        slice(load.rows * i // _WRITERS, load.rows * (i + 1) // _WRITERS) for i in range(_WRITERS)
    ]
    written: dict[int, int] = {}  # by a buffer's address: the start of its window

    def write(share: slice) -> None:
        np.add(message["time"][share], start, out=columns["time"][share])
        for name in ("sensor", "value") if before is None else ():
            columns[name][share] = message[name][share]

    with client.Publisher(hub) as publisher, ThreadPoolExecutor(_WRITERS) as writers:
        for number in itertools.count():
            message = orders[number % len(orders)]
            start = _FIRST + number // load.messages * _SECOND
            with publisher.columns(load.rows, _TYPES) as columns:
                address = columns["value"].ctypes.data
                before = written.get(address) if load.in_place and columns["value"][0] else None
                if before != start:
                    written[address] = start
                    list(writers.map(write, shares))


def group_by(given: list[int], seconds: float) -> float:
    import pyarrow as pa
    import pyarrow.compute

    load = Load(*given)
    orders = [pa.table(load.message(order)).drop_columns("time") for order in range(3)]
    table = pa.concat_tables(orders[i % len(orders)] for i in range(load.messages))
    statistics = [("value", "count"), ("value", "mean")]
    statistics.append(("value", "stddev", pa.compute.VarianceOptions(ddof=1)))
    took, until = [], time.monotonic() + seconds
    while len(took) < 2 or time.monotonic() < until:
        began = time.monotonic()
        result = table.group_by("sensor").aggregate(statistics)
        took.append(time.monotonic() - began)
    names = "sensor", "value_count", "value_mean", "value_stddev"
    Expected(load).check(*(result[name].to_numpy() for name in names))
    return len(table) / min(took) / 1e6
