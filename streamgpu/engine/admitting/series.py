"""Follows a detector's series: what its start said, and which streams start afresh after it."""

from collections.abc import Iterable, Set
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from streamgpu.model.batch import Batch, Column
from streamgpu.model.errors import Rejected, or_fault
from streamgpu.model.image_file import ImageFile
from streamgpu.model.message import LONGEST_NAME, Series
from streamgpu.model.streams import Name


@dataclass(slots=True)
class Detector:
    """What is known of a source that sends series."""

    series: int | None = None
    """The id of the one that is open."""
    values: dict[str, Any] | None = None
    """What its start said, unless that was missed."""
    streams: set[Name] = field(default_factory=set)
    """That have had its rows."""
    expected: int | None = None
    """Its next frame's number."""
    _last_streams: Set[Name] = frozenset()

    def move_to(self, place: Series) -> Set[Name]:
        """Gives the streams of the series that this ends."""
        ended, self.streams = self.streams, set()
        self.series = None if place.event == "end" else place.id
        self.values, self.expected = place.values, 0 if place.event == "start" else None
        self._last_streams = ended or self._last_streams
        return ended

    def mark_gaps(self, batch: Batch, place: Series) -> int:
        """Sets `gap` where `seq` jumps, and gives how many rows never came."""
        numbers = batch.columns["seq"].values.tolist()
        first = numbers[0] if self.expected is None else self.expected
        later = [first] * (batch.rows - 1) if place.is_by_channel else [n + 1 for n in numbers[:-1]]
        expected, self.expected = [first, *later], numbers[-1] + 1
        if numbers == expected:
            return 0
        jumps = [number - due for number, due in zip(numbers, expected, strict=True)]
        batch.columns["gap"] = Column(np.array(jumps, bool))
        return sum(jump for jump in jumps if jump > 0)

    def add_values(self, batch: Batch, names: Iterable[str]) -> None:
        """As columns, where there are values of these names. Raises `Rejected`."""
        if not (values := self.values):
            return
        given = batch.columns.get("channel")
        channels = given.cells() if given else []
        channels = channels[:1] if len(set(channels)) == 1 else channels
        for name in names:
            if name not in batch.columns:
                keys = [name] if name in values else [f"{name}_{each}" for each in channels]
                if not values.keys().isdisjoint(keys):
                    batch.columns[name] = _column([_read(values, key) for key in keys], batch.rows)

    def saved(self) -> list[Any]:
        """The arguments that make it again, as JSON, which leaves arrays out.

        The state that is saved with it may be a little older or newer, and so have rows of another
        series. The last one's streams are listed too, to start afresh before the next.
        """
        values = self.values and {k: v for k, v in self.values.items() if _is_json(v)}
        return [self.series, values, list(self.streams or self._last_streams), self.expected]


def channel_streams(batch: Batch, source: str) -> Column:
    channels = batch.columns["channel"].cells()
    return Column.host([f"{source}/{channel}"[:LONGEST_NAME] for channel in channels])


def _read(values: dict[str, Any], key: str) -> Any:
    if isinstance(value := values.get(key), ImageFile):
        values[key] = value = or_fault(value.pixels)
    if isinstance(value, Rejected):
        raise Rejected(value.reason, f"the series' `{key}` can't be read: {value}")
    return value


def _column(cells: list[Any], rows: int) -> Column:
    """There is a cell for each row, or one for all."""
    if len(cells) > 1:
        return Column.host(cells)
    if type(cells[0]) in (float, np.ndarray):
        return Column(np.broadcast_to(cells[0], (rows, *np.shape(cells[0]))))
    return Column.constant(cells[0], rows)


def _is_json(value: Any) -> bool:
    if type(value) in (list, dict):
        return all(map(_is_json, value.values() if type(value) is dict else value))
    return value is None or type(value) in (bool, int, float, str)
