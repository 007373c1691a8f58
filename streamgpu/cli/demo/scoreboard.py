"""Shows a demo's results as they come: a live table on a terminal, and else plain lines."""

import sys
import time
from abc import ABC, abstractmethod
from typing import Self

from rich.live import Live
from rich.table import Table

from streamgpu.cli.terminal import say
from streamgpu.client import Row


class Scoreboard(ABC):
    def __init__(self) -> None:
        self.findings = 0
        """Of what the demo is meant to find."""
        self._live = Live(auto_refresh=False) if sys.stdout.isatty() else None
        self._began: float | None = None
        self._shown = 0.0

    @property
    def elapsed(self) -> float:
        """Seconds since the first result."""
        return time.monotonic() - self._began if self._began else 0

    def add(self, row: Row) -> None:
        self._began = self._began or time.monotonic()
        self.count(row)

    def show(self) -> None:
        """Does nothing until an update is due."""
        if self.elapsed - self._shown < (0.1 if self._live else 1):
            return
        self._shown = self.elapsed
        if self._live:
            table = self.table()
            table.caption = f"{self.elapsed:.0f} s, {self.totals()}"
            self._live.update(table, refresh=True)
        else:
            say(f"{self.elapsed:3.0f} s  {self.line()}")

    @abstractmethod
    def count(self, row: Row) -> None: ...

    @abstractmethod
    def table(self) -> Table: ...

    @abstractmethod
    def line(self) -> str: ...

    @abstractmethod
    def totals(self) -> str: ...

    def __enter__(self) -> Self:
        if self._live:
            self._live.start()
        return self

    def __exit__(self, *_: object) -> None:
        if self._live:
            self._live.stop()
