"""What `streamgpu test` reads: input for a pipeline, and what should come of it."""

import json
import math
from collections.abc import Iterator
from contextlib import suppress
from functools import partial
from typing import Any, Literal, Self

import numpy as np
from pydantic import Field, model_validator

from streamgpu.cli.feeding import Call, calls_for, choose_output, results_of
from streamgpu.compiler.settings import Name, Settings
from streamgpu.engine.admitting.fields import to_times
from streamgpu.engine.config.pipeline import Pipeline
from streamgpu.engine.config.sections import File
from streamgpu.engine.offline import Offline
from streamgpu.engine.watching.ledger import End
from streamgpu.model.batch import Column, Row
from streamgpu.model.errors import Rejected, suggest
from streamgpu.wire.encodings import json_values, plain
from streamgpu.wire.files.cells import Notation

_MOST_PROBLEMS = 5


class Case(Settings):
    """It starts without state, and ends with a flush. A row is compared in the columns it lists."""

    name: Name
    output: Name | None = None
    """Whose steps and `send` to use. Default: the first."""
    send: tuple[Row, ...] = ()
    """Records, each as a message."""
    file: File | None = None
    """In place of `send`: whatever `streamgpu apply` reads."""
    expect: tuple[Row, ...] | None = None
    """Every result, in order."""
    contains: tuple[Row, ...] = ()
    """Some results, in any order."""
    ledger: dict[Literal["received", "created"] | End, int] = Field(default_factory=dict)
    """Totals. Those of `rejected` and `failed` must be 0, unless they are given."""
    tolerance: float = Field(default=1e-6, ge=0)
    """For numbers with a fraction, both relative and absolute. For times, it is in seconds."""

    @model_validator(mode="after")
    def _is_coherent(self) -> Self:
        if bool(self.send) == bool(self.file):
            raise ValueError("needs either `send` or `file`")
        if self.expect is None and not self.contains and not self.ledger:
            raise ValueError("needs `expect`, `contains` or `ledger`, or it would check nothing")
        return self

    def problems(self, pipeline: Pipeline, device: str | None) -> list[str]:
        with Offline(pipeline, choose_output(pipeline, self.output), device) as run:
            batches = results_of(run, self._calls(run, pipeline))
            maps = (row for batch in batches for row in plain.rows(batch, seconds=True))
            rows, totals = [json.loads(json_values.dump(row)) for row in maps], run.stats()
        wanted = {"rejected": 0, "failed": 0, **self.ledger}
        found = [f"{k} is {totals[k]}, not {n}" for k, n in wanted.items() if totals[k] != n]
        if self.expect is not None and len(rows) != len(self.expect):
            shown = f"; the first is {_brief(rows[0])}" if rows else ""
            found.append(f"the number of rows is {len(rows)}, not {len(self.expect)}{shown}")
        for number, pair in enumerate(zip(rows, self.expect or (), strict=False), 1):
            found += self._differences(f"row {number}", *pair)
        for row in self.contains:
            if all(any(self._differences("", other, row)) for other in rows):
                found.append(f"none of the {len(rows)} rows is like {_brief(row)}")
        return found[:_MOST_PROBLEMS]

    def _calls(self, run: Offline, pipeline: Pipeline) -> Iterator[Call]:
        if self.file:
            return calls_for(run, pipeline, self.file, None, Notation(None, None), stack=False)
        return ((f"record {n}", partial(run, record)) for n, record in enumerate(self.send, 1))

    def _differences(
        self, place: str, found: Any, wanted: Any, is_time: bool = False
    ) -> Iterator[str]:
        if isinstance(wanted, dict) and isinstance(found, dict):
            for key, value in wanted.items():
                if key in found:
                    is_time = key in ("time", "start", "end")
                    yield from self._differences(f"{place}: {key}", found[key], value, is_time)
                else:
                    yield f"{place} has no {key!r}; {suggest(str(key), found)}"
        elif isinstance(wanted, list) and isinstance(found, list) and len(found) == len(wanted):
            for i, pair in enumerate(zip(found, wanted, strict=True)):
                yield from self._differences(f"{place}[{i}]", *pair)
        elif not self._is_close(found, _seconds(wanted) if is_time else wanted, is_time):
            yield f"{place} is {_brief(found)}, not {_brief(wanted)}"

    def _is_close(self, found: Any, wanted: Any, is_time: bool) -> bool:
        if type(found) is float and type(wanted) in (int, float):
            relative = 0 if is_time else self.tolerance
            return math.isclose(found, wanted, rel_tol=relative, abs_tol=self.tolerance)
        return bool(found == wanted)


class Cases(Settings):
    name: Name
    cases: tuple[Case, ...] = Field(min_length=1)


def _seconds(time: Any) -> Any:
    """A time may be written as text too."""
    if not isinstance(time, str):
        return time
    with suppress(Rejected):
        return to_times("time", Column.host([time]), None, 0).view(np.int64).item() / 1e9
    return time


def _brief(value: Any) -> str:
    text = json.dumps(value, ensure_ascii=False, default=str)
    return text if len(text) <= 200 else f"{text[:197]}..."
