"""Accounts for every row.

received + created = emitted + filtered + aggregated + dropped + rejected + failed + in_flight
"""

import logging
import threading
import time
from collections import Counter
from collections.abc import Callable
from typing import Any, Literal, get_args

log = logging.getLogger("streamgpu")

End = Literal["emitted", "filtered", "aggregated", "dropped", "rejected", "failed"]
ENDS: tuple[End, ...] = get_args(End)
TOTALS = ("received", "created", *ENDS, "in_flight")

_BURST = 20  # lines for one reason, before they are held to one a second


class Ledger:
    def __init__(self, name: str, clock: Callable[[], float] = time.monotonic) -> None:
        self.name, self._clock = name, clock
        self._lock = threading.Lock()
        self._totals = dict.fromkeys(TOTALS, 0)
        self._reasons: Counter[tuple[str, str]] = Counter()
        self._notes = {"missed": 0, "overflowed": 0}
        self._allowances: dict[str, tuple[float, float, int]] = {}

    def enter(self, rows: int, how: Literal["received", "created"] = "received") -> None:
        with self._lock:
            self._totals[how] += rows
            self._totals["in_flight"] += rows

    def settle(self, rows: int, end: End, reason: str = "") -> None:
        with self._lock:
            self._totals[end] += rows
            self._totals["in_flight"] -= rows
            if reason:
                self._reasons[end, reason] += rows

    def lose(self, rows: int, end: End, reason: str, cause: object, source: str = "") -> None:
        """Settle rows that somebody should hear of."""
        self.settle(rows, end, reason)
        origin = f" from {source[:80]!r}" if source else ""
        said = repr(cause) if end == "failed" else cause
        text = f"{end} {rows} row{'s' * (rows != 1)}{origin}: {said}"
        self.warn(reason, text, cause if end == "failed" else None)

    def note(self, what: Literal["missed", "overflowed"], rows: int) -> None:
        """Count rows that a sender numbered but that never came, or whose table was too small."""
        with self._lock:
            self._notes[what] += rows

    def warn(self, kind: str, text: str, error: object = None) -> None:
        """Log, at a bounded rate for each kind."""
        with self._lock:
            now = self._clock()
            allowance, then, unlogged = self._allowances.get(kind, (_BURST, now, 0))
            allowance = min(allowance + now - then, _BURST)
            if allowance < 1:
                self._allowances[kind] = allowance, now, unlogged + 1
                return
            self._allowances[kind] = allowance - 1, now, 0
        more = f" (and {unlogged} more like it)" if unlogged else ""
        traceback = error if isinstance(error, BaseException) else None
        log.warning("%s: %s%s", self.name, text, more, exc_info=traceback)

    def snapshot(self) -> dict[str, Any]:
        with self._lock:
            reasons: dict[str, dict[str, int]] = {}
            for (end, reason), rows in self._reasons.items():
                reasons.setdefault(end, {})[reason] = rows
            return {**self._totals, **self._notes, "reasons": reasons}


def summary(totals: dict[str, Any]) -> str:
    return ", ".join(f"{name} {totals[name]}" for name in TOTALS)
