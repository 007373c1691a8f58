"""How far each acknowledged publisher's messages have been taken, and confirmed."""

from collections import OrderedDict
from collections.abc import Callable, Mapping
from dataclasses import dataclass

from streamgpu.engine.job import MOST_SOURCES
from streamgpu.engine.watching.ledger import Ledger
from streamgpu.transport.receiver import Reply
from streamgpu.wire.acknowledged import Answer, Label, Verdict

Marks = Mapping[int, int]
"""By a publisher's epoch: how many of its messages have been taken."""


@dataclass(slots=True)
class _Publisher:
    epoch: int
    expected: int = 0
    confirmed: int = 0
    wanted: int = 0
    round: int = 0
    reply: Reply | None = None

    @property
    def is_waiting(self) -> bool:
        """For a confirmation that can be given."""
        return self.confirmed < self.wanted <= self.expected

    def tell(self, verdict: Verdict = Verdict.FINE, cause: str = "") -> None:
        if self.reply:
            answer = Answer(self.epoch, self.round, self.expected, self.confirmed, verdict, cause)
            self.reply(answer.pack())


class Acknowledgements:
    """Use it with the scheduler's gate."""

    def __init__(self, ledger: Ledger) -> None:
        self._ledger = ledger
        self._publishers: OrderedDict[int, _Publisher] = OrderedDict()
        self._owed: dict[int, _Publisher] = {}
        self.on_owed: Callable[[], None] = lambda: None
        """Called when a confirmation has become due, or urgent."""
        self.on_overtaken: Callable[[], None] | None = None
        """If set, it is called in place of following a publisher that another daemon confirms."""

    def __bool__(self) -> bool:
        """Whether there have been any such publishers."""
        return bool(self._publishers)

    @property
    def are_owed(self) -> bool:
        return bool(self._owed)

    @property
    def are_awaited(self) -> bool:
        return any(each.is_waiting for each in self._owed.values())

    def takes(self, label: Label, reply: Reply, *, is_probe: bool) -> bool:
        """Whether this message is its publisher's next. It then counts as taken."""
        publisher = self._publisher(label.epoch)
        if self.on_overtaken and publisher.reply and label.oldest > publisher.expected:
            self.on_overtaken()
            return False
        were_owed, was_waiting = bool(self._owed), publisher.is_waiting
        publisher.round, publisher.wanted, publisher.reply = label.round, label.wanted, reply
        if label.oldest > publisher.confirmed:  # confirmed by a daemon that had nothing to save
            publisher.confirmed = label.oldest
            publisher.expected = max(publisher.expected, label.oldest)
        is_next = label.number == publisher.expected and not is_probe
        if is_next:
            publisher.expected += 1
            self._owed[label.epoch] = publisher
        elif label.number > publisher.expected:
            publisher.tell(Verdict.RESEND)
        elif is_probe:
            publisher.tell()
        else:
            self._ledger.note("repeated", 1)
        if bool(self._owed) > were_owed or publisher.is_waiting > was_waiting:
            self.on_owed()
        return is_next

    def reject(self, epoch: int, cause: str) -> None:
        self._publisher(epoch).tell(Verdict.REJECTED, cause)

    def refuse(self, cause: str) -> None:
        for publisher in self._owed.values():
            publisher.tell(Verdict.REFUSED, cause)

    def marks(self, *, owed_only: bool = False) -> Marks:
        chosen = self._owed if owed_only else self._publishers
        return {epoch: publisher.expected for epoch, publisher in chosen.items()}

    def confirm(self, marks: Marks) -> None:
        for epoch, publisher in list(self._owed.items()):
            if marks.get(epoch, 0) > publisher.confirmed:
                publisher.confirmed = marks[epoch]
                publisher.tell()
            if publisher.confirmed == publisher.expected:
                del self._owed[epoch]

    def restore(self, marks: Marks) -> None:
        for epoch, count in marks.items():
            self._publishers[epoch] = _Publisher(epoch, count, count)

    def _publisher(self, epoch: int) -> _Publisher:
        if publisher := self._publishers.get(epoch):
            self._publishers.move_to_end(epoch)
            return publisher
        if len(self._publishers) >= MOST_SOURCES:
            self._owed.pop(self._publishers.popitem(last=False)[0], None)
        publisher = self._publishers[epoch] = _Publisher(epoch)
        return publisher
