"""The two ends of a shared-memory address."""

import select
from collections.abc import Callable

from streamgpu.client.waiting import READABLE, Operation, Waiter
from streamgpu.model.errors import Rejected
from streamgpu.transport.shm.peers import TICK
from streamgpu.transport.shm.reader import Reader
from streamgpu.transport.shm.ring import Cell
from streamgpu.transport.shm.writer import Writer
from streamgpu.wire import Part


class _Shared(Waiter):
    longest_wait = TICK

    def __init__(self, addresses: list[str], end: Reader | Writer) -> None:
        super().__init__(addresses, end.descriptor)
        self._end, self._poll = end, select.poll()
        self._poll.register(end.descriptor, select.POLLIN)

    def poll(self, event: int, seconds: float) -> bool:
        return bool(self._poll.poll(seconds * 1000))

    def _close(self) -> None:
        self._end.close()


class SharedOutbox(_Shared):
    def __init__(self, address: str, *, bind: bool, lossy: bool, timeout: float | None) -> None:
        self._writer = Writer([(address, bind)], broadcasts=lossy, timeout=timeout)
        self._lossy = lossy
        super().__init__([address], self._writer)

    def reserve(self, size: int) -> Operation[Cell | None]:
        """None if the message is better written elsewhere."""
        while not self._writer.is_crowded:
            if (cell := self._writer.reserve(size)) or self._lossy:
                return cell
            yield READABLE
        return None

    def send(self, parts: list[Part], cell: Cell | None = None) -> Operation[None]:
        while not self._writer.offer(parts, cell):
            yield READABLE

    def has_subscriber(self) -> bool:
        return self._writer.has_reader


class SharedInbox(_Shared):
    def __init__(
        self, addresses: list[str], *, bind: bool, on_reject: Callable[[Rejected], object]
    ) -> None:
        self._reader = Reader([(address, bind) for address in addresses], on_reject)
        super().__init__(addresses, self._reader)

    def receive(self) -> Operation[list[Part]]:
        while True:
            self._reader.tend()
            if arrival := self._reader.receive():
                assert isinstance(arrival[0], list)
                return list(arrival[0])
            yield READABLE
