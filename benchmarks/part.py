"""What a part of the benchmark takes and gives: it is a function from `Options` to a `Report`."""

import sys
import textwrap
from collections.abc import Iterable
from dataclasses import dataclass, field
from importlib.util import find_spec
from typing import Any


class Failure(Exception):
    """A measurement could not be made, or the results that it timed were wrong."""


@dataclass(frozen=True)
class Options:
    device: str
    only: tuple[str, ...] = ()
    seconds: float | None = None  # None leaves it to the part
    rounds: int = 1
    cameras: int = 8

    def select(self, names: Iterable[str]) -> list[str]:
        """Those of a part's cases that `only` names, or all of them if it names none."""
        names = list(names)
        return [name for name in names if name in self.only] or names


@dataclass(frozen=True)
class Verdict:
    outcome: str
    claim: str
    detail: str


@dataclass
class Report:
    """A table, with checks (is it right?) and targets (is it good enough?) below it."""

    title: str
    rows: list[dict[str, Any]] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)
    verdicts: list[Verdict] = field(default_factory=list)

    def check(self, claim: str, problem: str | None) -> None:
        self.verdicts.append(Verdict("FAILED" if problem else "ok", claim, problem or ""))

    def target(self, claim: str, met: bool, figure: str) -> None:
        self.verdicts.append(Verdict("met" if met else "MISSED", claim, figure))

    def skip(self, claim: str, reason: str) -> None:
        self.verdicts.append(Verdict("skipped", claim, reason))

    @property
    def sound(self) -> bool:
        return all(verdict.outcome != "FAILED" for verdict in self.verdicts)

    def render(self) -> str:
        lines = [*_table(self.rows), *self.notes]
        for verdict in self.verdicts:
            detail = verdict.detail.strip().replace("\n", "\n" + " " * 10)
            lines.append(f"{verdict.outcome:8}{verdict.claim}{': ' if detail else ''}{detail}")
        return "\n".join([self.title, textwrap.indent("\n".join(lines), "  ")])


def unavailable(options: Options, device: str | None, needs: Iterable[str] = ()) -> str | None:
    """Why a case that needs this device and these modules can't run, if it can't."""
    if device == "cuda" and options.device != "cuda":
        return "needs --device cuda"
    missing = [module for module in needs if not find_spec(module)]
    return f"not installed: {', '.join(missing)}" if missing else None


def progress(line: str) -> None:
    print(f"... {line}", file=sys.stderr, flush=True)


def _table(rows: list[dict[str, Any]]) -> list[str]:
    if not rows:
        return []
    columns = list(dict.fromkeys(column for row in rows for column in row))
    cells = [columns, *([_cell(row.get(column)) for column in columns] for row in rows)]
    widths = [max(map(len, column)) for column in zip(*cells, strict=True)]
    return [
        "  ".join([name.ljust(widths[0]), *map(str.rjust, figures, widths[1:])])
        for name, *figures in cells
    ]


def _cell(value: Any) -> str:
    if isinstance(value, float):
        return f"{value:,.2f}"
    if isinstance(value, int):
        return f"{value:,}"
    return "-" if value is None else str(value)
