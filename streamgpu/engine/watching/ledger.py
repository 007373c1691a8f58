"""Accounts for every row.

received + created = emitted + filtered + aggregated + dropped + rejected + failed + in_flight
"""

import logging
import threading
import time
from collections.abc import Callable, Sequence
from typing import Any, Literal, NamedTuple, get_args

from streamgpu.engine.watching.counters import Counters, Key, private_cell
from streamgpu.model.errors import Error

log = logging.getLogger("streamgpu")

End = Literal["emitted", "filtered", "aggregated", "dropped", "rejected", "failed"]
Note = Literal["missed", "overflowed", "repeated"]
ENDS: tuple[End, ...] = get_args(End)
NOTES: tuple[Note, ...] = get_args(Note)
_STARTS = ("received", "created")
TOTALS = (*_STARTS, *ENDS, "in_flight")

Evidence = Callable[[], Sequence[Any]]
"""Gives the parts of a message that holds the rows in question."""

_BURST = 20  # lines for one reason, before they are held to one a second
_RECENT, _LONGEST_CAUSE = 20, 500


class Loss(NamedTuple):
    time: float
    rows: int
    end: End
    reason: str
    source: str
    cause: str


class Ledger:
    def __init__(self, name: str, clock: Callable[[], float] = time.monotonic) -> None:
        self._clock = clock
        self._lock = threading.Lock()
        self._cells: dict[Key, memoryview] = {}
        self.move(name)
        self._allowances: dict[str, tuple[float, float, int]] = {}
        self._recent: dict[tuple[str, ...], Loss] = {}  # the oldest first
        self.on_rejected: Callable[[Loss, Evidence | None], None] | None = None

    @property
    def recent(self) -> list[Loss]:
        """Losses that are alike are one, with all their rows, so that a flood hides no other."""
        with self._lock:
            return list(self._recent.values())

    def move(self, name: str, counters: Counters | None = None, path: Key = ()) -> None:
        """Add its counts to what `counters` hold under `path`, and go on there, or else alone."""
        shared = counters.cells().items() if counters else ()
        with self._lock:
            old = self._cells
            self._cells = {key[-2:]: cell for key, cell in shared if key[:-2] == path}
            self.name, self._counters, self._path = name, counters, path
            for key, cell in old.items():
                count, cell[0] = cell[0], 0
                self._open(*key)[0] += count

    def enter(self, rows: int, how: Literal["received", "created"] = "received") -> None:
        with self._lock:
            (self._cells.get((how, "")) or self._open(how, ""))[0] += rows

    def settle(self, rows: int, end: End | Note, reason: str = "") -> None:
        with self._lock:
            (self._cells.get((end, reason)) or self._open(end, reason))[0] += rows

    def lose(
        self,
        rows: int,
        end: End,
        reason: str,
        cause: object,
        source: str = "",
        evidence: Evidence | None = None,
    ) -> None:
        """Settle rows that somebody should hear of."""
        # Our own errors say all that there is to say. Others need their type and a traceback.
        said = repr(cause) if end == "failed" and not isinstance(cause, Error) else str(cause)
        loss = Loss(time.time(), rows, end, reason, source, said[:_LONGEST_CAUSE])
        with self._lock:
            earlier = self._recent.pop(kind := loss[2:], None)
            self._recent[kind] = loss._replace(rows=rows + earlier.rows) if earlier else loss
            if len(self._recent) > _RECENT:
                del self._recent[next(iter(self._recent))]
        if end == "rejected" and (on_rejected := self.on_rejected):
            on_rejected(loss, evidence)
        self.settle(rows, end, reason)
        origin = f" from {source[:80]!r}" if source else ""
        text = f"{end} {rows} row{'s' * (rows != 1)}{origin}: {said}"
        self.warn(
            reason, text, cause if end == "failed" else None, rows=rows, end=end, source=source
        )

    def note(self, what: Note, count: int) -> None:
        """Count something outside the sum."""
        self.settle(count, what)

    def warn(self, kind: str, text: str, error: object = None, **fields: object) -> None:
        """Log, at a bounded rate for each kind. A log in JSON has the fields too."""
        with self._lock:
            now = self._clock()
            allowance, then, unlogged = self._allowances.get(kind, (_BURST, now, 0))
            allowance = min(allowance + now - then, _BURST)
            if allowance < 1:
                self._allowances[kind] = allowance, now, unlogged + 1
                return
            self._allowances[kind] = allowance - 1, now, 0
        more = f" (and {unlogged} more like it)" if unlogged else ""
        traceback = (
            error if isinstance(error, BaseException) and not isinstance(error, Error) else None
        )
        extra = {"fields": {"ledger": self.name, "reason": kind, **fields}}
        log.warning("%s: %s%s", self.name, text, more, exc_info=traceback, extra=extra)

    def snapshot(self) -> dict[str, Any]:
        totals, reasons = dict.fromkeys((*TOTALS, *NOTES), 0), dict[str, dict[str, int]]()
        with self._lock:
            # Ends first: another process may be counting, and no row may end before it has come.
            for key in sorted(self._cells, key=lambda key: key[0] in _STARTS):
                (kind, reason), rows = key, self._cells[key][0]
                totals[kind] += rows
                if reason and rows:
                    reasons.setdefault(kind, {})[reason] = rows
        totals["in_flight"] = sum(totals[k] for k in _STARTS) - sum(totals[k] for k in ENDS)
        return {**totals, "reasons": reasons}

    def _open(self, *key: str) -> memoryview:
        counters = self._counters
        self._cells[key] = counters.cell((*self._path, *key)) if counters else private_cell()
        return self._cells[key]


def summary(totals: dict[str, Any]) -> str:
    return ", ".join(f"{name} {totals[name]}" for name in TOTALS)


def log_totals(name: str, stats: dict[str, Any]) -> None:
    log.info("%s: %s", name, summary(stats))
    for output, totals in stats["outputs"].items():
        log.info("%s: %s: %s", name, output, summary(totals))
