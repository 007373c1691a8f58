"""The minutes and the alerts of the first few sensors."""

from collections import defaultdict, deque

from rich.table import Column, Table
from rich.text import Text

from streamgpu.cli.demo.scoreboard import Scoreboard
from streamgpu.cli.demo.sensors import NAMES
from streamgpu.cli.terminal import counted, printable
from streamgpu.client import Row

_SHOWN, _MINUTES = NAMES[:8], 30
_LEVELS, _DEGREES_IN_A_LEVEL = "_.-~^", 12


class SensorBoard(Scoreboard):
    def __init__(self) -> None:
        super().__init__()
        self._minutes: defaultdict[str, deque[Row]] = defaultdict(lambda: deque(maxlen=_MINUTES))
        self._raised: dict[str, Row] = {}
        self._alerts = self._readings = 0

    def count(self, row: Row) -> None:
        if "alert" not in row:
            self._minutes[row["stream"]].append(row)
            self._readings += row["value_count"]
        elif row["alert"]:
            self._raised[row["stream"]] = row
            self._alerts += 1
        else:
            self._raised.pop(row["stream"], None)
        self.findings += 1

    def totals(self) -> str:
        return f"{counted(self._alerts, 'alert')} in {counted(self._readings, 'reading')}"

    def line(self) -> str:
        raised = printable(", ".join(sorted(self._raised)) or "none")
        return f"{counted(self._readings, 'reading')} summed up  too hot: {raised}"

    def table(self) -> Table:
        figures = (Column(name, justify="right") for name in ("readings", "mean", "max"))
        trend = Column("mean by minute", style="cyan", min_width=_MINUTES)
        table = Table("sensor", trend, *figures, Column("alert", style="red", min_width=14))
        for name in _SHOWN:
            minutes, alert = self._minutes[name], self._raised.get(name)
            last = minutes[-1] if minutes else {}
            cells = [str(round(last[f"value_{s}"], 1)) for s in ("count", "mean", "max") if last]
            state = f"over {alert['limit']:.0f}" if alert else ""
            row = name, _trend([row["value_mean"] for row in minutes]), *(cells or [""] * 3), state
            table.add_row(*map(Text, row))
        return table


def _trend(means: list[float]) -> str:
    steps = (round((mean - min(means)) / _DEGREES_IN_A_LEVEL) for mean in means)
    return "".join(_LEVELS[min(step, len(_LEVELS) - 1)] for step in steps)
