"""What GNU Radio's headers and tags say of the samples that come after them."""

from collections import OrderedDict
from dataclasses import dataclass

import numpy as np

from streamgpu.engine.job import MOST_SOURCES
from streamgpu.model.batch import Batch, Column
from streamgpu.model.message import LONGEST_NAME, Message
from streamgpu.model.schema import TIME
from streamgpu.wire.formats.gnuradio import Tagged

_SLACK = 2  # nanoseconds by which rounding may move a time


@dataclass(slots=True)
class _Flow:
    """One sender's samples."""

    end: int | None = None
    """The index after its last sample, if it counts them."""
    began: int = 0
    """The index at which its last message began."""
    rate: float | None = None
    clock: tuple[int, int] | None = None
    """A sample's index, and its time."""

    def time_of(self, index: int, rate: float | None) -> int | None:
        if not (self.clock and rate):
            return None
        time = self.clock[1] + round(min((index - self.clock[0]) / rate * 1e9, 1 << 64))
        return time if abs(time) < 1 << 63 else None


class Flows:
    """Of one socket. It is here, as decoders keep no state."""

    def __init__(self) -> None:
        self._flows: OrderedDict[str, _Flow] = OrderedDict()
        self.rate: float | None = None
        """The input's own, which tags don't change."""
        self.is_clocked = False
        """Whether `rx_time` is the rows' time, so that each row needs one."""

    def follow(self, message: Tagged) -> list[Message]:
        """Its rows as a message each, with `gap`, `rate` and `rx_time` filled in."""
        flow, pieces = self._flow((message.source or "")[:LONGEST_NAME]), message.pieces
        first = _offset(pieces[0])
        # A sender that doesn't count, as our own outputs don't, begins every message at 0.
        if flow.end is not None and first != flow.end and (first or flow.began):
            _mark_gap(pieces[0])
        if first < (flow.end or 0):
            flow.clock = None  # it was of another run
        flow.began, flow.end = (
            first,
            _offset(pieces[-1]) + pieces[-1].columns["data"].values.shape[1],
        )
        for piece in pieces:
            self._fill(flow, piece)
        size = message.wire_bytes // len(pieces)
        return [
            Message(piece, message.source, records=True, wire_bytes=size, sent_at=message.sent_at)
            for piece in pieces
        ]

    def _flow(self, name: str) -> _Flow:
        flow = self._flows[name] = self._flows.pop(name, _Flow())
        if len(self._flows) > MOST_SOURCES:
            self._flows.popitem(last=False)
        return flow

    def _fill(self, flow: _Flow, piece: Batch) -> None:
        if self.is_clocked:
            self._keep_time(flow, piece)  # first, as the samples so far were at the old rate
        if tag := piece.columns.get("rx_rate"):
            rate = tag.values[0]
            flow.rate = float(rate) if type(rate) in (int, float) and 0 < rate < np.inf else None
            if self.is_clocked and (now := _time(piece)) is not None:
                flow.clock = _offset(piece), now
        if flow.rate and not self.rate:
            piece.columns.setdefault("rate", Column(np.array([flow.rate])))

    def _keep_time(self, flow: _Flow, piece: Batch) -> None:
        index, rate = _offset(piece), self.rate or flow.rate
        expected, stated = flow.time_of(index, rate), _time(piece)
        if stated is not None:
            flow.clock = index, stated
            # After an overflow a radio's indices go straight on, and only its time jumps.
            if rate and expected is not None and abs(stated - expected) > 0.5e9 / rate + _SLACK:
                _mark_gap(piece)
        elif expected is not None:
            piece.columns.setdefault("rx_time", Column(np.array([expected], TIME)))


def _offset(piece: Batch) -> int:
    return int(piece.columns["offset"].values[0])


def _time(piece: Batch) -> int | None:
    column = piece.columns.get("rx_time")
    return column.values.item() if column and column.values.dtype == TIME else None


def _mark_gap(piece: Batch) -> None:
    piece.columns["gap"] = Column(np.array([True]))
