"""The steps on signals through `Pipeline.open`, copies and transfers included, beside SciPy."""

import time
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
from scipy import signal

import streamgpu as sg
from benchmarks.harness import ask
from benchmarks.part import Failure, Options, Report

SECONDS = 0.3
_RATE = 48_000


class Case(NamedTuple):
    step: dict[str, Any]
    reference: Callable[[np.ndarray], Any]
    """Of the streams' first rows."""


_TAPS = signal.firwin(101, 1000, fs=_RATE).astype(np.float32)
_SECTIONS = signal.butter(4, 1000, fs=_RATE, output="sos")
_CASES = {
    "fir": Case(
        {"cutoff": 1000, "order": 100}, lambda x: signal.oaconvolve(x, _TAPS[None], axes=1)
    ),
    "iir": Case({"cutoff": 1000, "order": 4}, lambda x: signal.sosfilt(_SECTIONS, x)),
    "decimate": Case({"factor": 8}, lambda x: signal.decimate(x, 8, None, "fir", zero_phase=False)),
    "spectrum": Case({"size": 1024}, lambda x: signal.welch(x, _RATE, nperseg=1024)[1]),
    "peaks": Case({"height": 3}, lambda x: [signal.find_peaks(row, 3)[0] for row in x]),
    "sort": Case({}, np.sort),
}
CASES = tuple(_CASES)


def run(options: Options) -> Report:
    seconds, streams = options.seconds or SECONDS, 64 if options.device == "cuda" else 2
    report = Report(
        f"million float32 samples a second; {streams} streams x 65,536 in a call; "
        f"the quickest call in {seconds:g} s"
    )
    report.notes.append("SciPy (for sort, NumPy) has one core, and keeps no state between calls")
    devices = list(dict.fromkeys([options.device, "cpu"]))
    report.rows += ask("signals", measure, options.select(CASES), devices, streams, seconds)
    report.check("each step's first results equal the reference's", None)
    return report


def measure(names: list[str], devices: list[str], streams: int, seconds: float) -> list[Any]:
    samples = np.random.default_rng(0).normal(size=(streams, 1 << 16)).astype(np.float32)
    columns = {"stream": np.arange(streams), "data": samples, "rate": np.full(streams, _RATE)}

    def rate(work: Callable[[Any], Any], given: Any) -> float:
        took, until = [], time.monotonic() + seconds
        while len(took) < 4 or time.monotonic() < until:
            began = time.perf_counter()
            work(given)
            took.append(time.perf_counter() - began)
        return samples.size / min(took) / 1e6

    table = []
    for name in names:
        parameters, reference = _CASES[name]
        table.append({"step": name, "SciPy": rate(reference, samples)})
        for device in devices:
            with sg.Pipeline(steps=[{name: parameters}]).open(device=device) as session:
                _check(name, session.columns(columns), reference(samples))
                table[-1][device] = rate(session.columns, columns)
    return table


def _check(name: str, rows: list[dict[str, Any]], expected: Any) -> None:
    for row, wanted in zip(rows, expected, strict=True):
        if name == "peaks":
            is_right = np.array_equal(row["peaks"]["index"], wanted)
        else:
            found = row["data"]
            is_right = np.allclose(found, wanted[: len(found)], 0, 1e-5 * np.abs(wanted).max())
        if not is_right:
            raise Failure(f"{name}: stream {row['stream']} differs from the reference")
