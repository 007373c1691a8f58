"""Counts the rows that were sent and never arrived."""

from collections import OrderedDict
from collections.abc import Hashable

from streamgpu.model.batch import Row
from streamgpu.model.message import Message

_MAX_SENDERS = 1 << 18


class Gaps:
    """Rows from before a sender was first heard are not missed, and a restart is not a gap."""

    def __init__(self) -> None:
        self.missed = 0
        self._expected: OrderedDict[Hashable, int] = OrderedDict()

    def see(self, message: Message, rows: list[Row]) -> None:
        if message.index is not None:
            self._advance((message.source, message.epoch), message.index, len(rows))
            return
        for row in rows:
            stream, seq = row.get("stream"), row.get("seq")
            if type(seq) is int and isinstance(stream, str | int | bytes | None):
                self._advance(stream, seq, 1)

    def _advance(self, sender: Hashable, position: int, rows: int) -> None:
        self.missed += max(position - self._expected.pop(sender, position), 0)
        self._expected[sender] = position + rows
        if len(self._expected) > _MAX_SENDERS:
            self._expected.popitem(last=False)
