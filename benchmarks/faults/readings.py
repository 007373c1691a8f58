"""Numbered sensor readings, and a tally of the rows and windows that come of them."""

from collections import Counter
from collections.abc import Sequence
from typing import Any

import numpy as np

from benchmarks.part import Report
from streamgpu.client import Publisher, Row

SENSORS, WINDOW = 20, 10  # for each publisher; readings in a window
WINDOW_STEP = {"window": {"column": "value", "every": f"{WINDOW}s", "compute": ["count", "sum"]}}
_START = 1_700_000_000


def value(sensor: Any, number: Any) -> Any:
    return (sensor * 7919 + number * number) % 1009


class Sensors:
    """A message has one reading of each sensor, and they are a second apart by their own clock."""

    def __init__(self, publisher: Publisher, place: int) -> None:
        self.publisher, self.sent = publisher, 0
        self.keys = np.arange(SENSORS) + place * SENSORS

    def send(self) -> None:
        columns = {"stream": self.keys, "value": value(self.keys, self.sent).astype(float)}
        self.publisher.send_columns(columns, time=(_START + self.sent) * 10**9)
        self.sent += 1


class Tally:
    def __init__(self, senders: Sequence[Sensors]) -> None:
        self._senders = senders
        self._rows: Counter[tuple[int, int, int, float]] = Counter()
        self._windows: Counter[tuple[int, int, int, int, float]] = Counter()

    def add_row(self, row: Row) -> None:
        self._rows[row["stream"], row["seq"], _number(row), row["value"]] += 1

    def add_window(self, row: Row) -> None:
        statistics = row["value_count"], row["value_sum"]
        self._windows[row["stream"], row["seq"], _number(row), *statistics] += 1

    @property
    def rows(self) -> int:
        return len(self._rows)

    def has(self, sender: Sensors, number: int) -> bool:
        """Whether that message's first reading has come out."""
        key = int(sender.keys[0])
        return (key, number * SENSORS, number, value(key, number)) in self._rows

    @property
    def is_whole(self) -> bool:
        """Each sensor's last window stays open."""
        rows = SENSORS * sum(sender.sent for sender in self._senders)
        windows = SENSORS * sum((sender.sent - 1) // WINDOW for sender in self._senders)
        return len(self._rows) >= rows and len(self._windows) >= windows

    def judge(self, report: Report) -> dict[str, int]:
        """A repeat that differed from the first, in identity or in value, would be one too many."""
        rows, windows = set(), set()
        for sender in self._senders:
            for place, key in enumerate(sender.keys.tolist()):
                values = [value(key, number) for number in range(sender.sent)]
                rows |= {(key, n * SENSORS + place, n, each) for n, each in enumerate(values)}
                for seq, start in enumerate(range(0, sender.sent - WINDOW, WINDOW)):
                    windows.add((key, seq, start, WINDOW, sum(values[start : start + WINDOW])))
        report.check("every row came out, and no other", _difference(self._rows, rows))
        report.check("every window has each of its rows once", _difference(self._windows, windows))
        repeated = self._rows.total() + self._windows.total() - len(self._rows) - len(self._windows)
        return {"rows": len(rows), "windows": len(windows), "repeated results": repeated}


def _number(row: Row) -> int:
    return row["time"] // 10**9 - _START


def _difference(found: Counter[Any], expected: set[Any]) -> str | None:
    missing, extra = sorted(expected - found.keys()), sorted(found.keys() - expected)
    if not expected:
        return "there were none to check"
    if missing or extra:
        return f"{len(missing)} missing, such as {missing[:2]}; {len(extra)} wrong, as {extra[:2]}"
    return None
