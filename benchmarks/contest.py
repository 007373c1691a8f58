"""Runs a part's cases in turn, and sets their rates against each other."""

import statistics
import time
import traceback
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any, TypeVar

from benchmarks.part import Failure, Options, Report, progress

_Found = TypeVar("_Found")


@dataclass(frozen=True)
class Measurement:
    rate: float
    verified: int = 0
    largest_error: int = 0
    # In cores. With either near 1, the subscriber set the rate.
    subscriber_load: float | None = None
    io_load: float | None = None  # of the subscriber's ZeroMQ thread

    def __str__(self) -> str:
        return f"{self.rate:,.0f}/s"


def take_turns(
    report: Report,
    options: Options,
    cases: Mapping[str, str | None],
    measure: Callable[[str], _Found],
) -> dict[str, list[_Found]]:
    """Each round's measurement of the chosen cases, but for those that the report says failed.

    `cases` gives each one's reason why it can't run, if it has one. They alternate, so that a
    drift in the host's speed touches all of them alike.
    """
    entered: dict[str, list[_Found]] = {}
    for name in options.select(cases):
        if reason := cases[name]:
            report.skip(name, reason)
        else:
            entered[name] = []
    for _ in range(options.rounds):
        for name in list(entered):
            began = time.monotonic()
            try:
                entered[name].append(measure(name))
                outcome = str(entered[name][-1])
            except Exception as error:
                problem = str(error) if isinstance(error, Failure) else traceback.format_exc()
                report.check(name, problem)
                outcome = f"failed: {problem.splitlines()[0]}"
                del entered[name]
            progress(f"{name}, in {time.monotonic() - began:.1f} s: {outcome}")
    return entered


def tabulate(
    report: Report,
    found: Mapping[str, list[Measurement]],
    ceiling: str | None = None,
    *,
    unit: str = "frames/s",
    frame_bytes: float | None = None,
) -> dict[str, float]:
    """Give the report a row for each case, and return their median rates."""
    rates = {name: statistics.median(m.rate for m in rounds) for name, rounds in found.items()}
    for name, rounds in found.items():
        row: dict[str, Any] = {"contender": name, unit: round(rates[name])}
        if len(rounds) > 1:
            row["slowest"] = round(min(m.rate for m in rounds))
            row["fastest"] = round(max(m.rate for m in rounds))
        if frame_bytes:
            row["GB/s in"] = rates[name] * frame_bytes / 1e9
        if ceiling in rates:
            row["of ceiling"] = rates[name] / rates[ceiling]
        row["verified"] = sum(m.verified for m in rounds)
        row["max error"] = max(m.largest_error for m in rounds) if row["verified"] else None
        if rounds[0].subscriber_load is not None:
            row["subscriber load"] = max(m.subscriber_load or 0.0 for m in rounds)
            row["its I/O"] = max(m.io_load or 0.0 for m in rounds)
        report.rows.append(row)
    if found:
        report.check("each contender in the table: no frame wrong, missing or out of order", None)
    return rates


def judge(report: Report, rates: Mapping[str, float], ours: str, theirs: str, least: float) -> None:
    """The target that `ours`, if it was measured, has `least` times the rate of `theirs`."""
    if ours not in rates:
        return
    if least == 1:
        claim = f"{ours} is faster than {theirs}"
    elif least < 1:
        claim = f"{ours} is at least {least:.0%} of {theirs}"
    else:
        claim = f"{ours} is at least {least:g} times as fast as {theirs}"
    if theirs in rates:
        ratio = rates[ours] / rates[theirs]
        report.target(claim, ratio >= least, f"{ratio:.3f}x")
    else:
        report.skip(claim, f"{theirs} was not measured")
