"""The two ways to wait for a socket.

The client's logic is written once, as generators that never block: they yield the socket event that
they need. `Waiter.run` waits for it on the caller's thread, and `run_async` in the event loop.
"""

import asyncio
import math
import time
from abc import ABC, abstractmethod
from collections.abc import Generator
from typing import TypeAlias, TypeVar

import zmq

from streamgpu.model.errors import Error

T = TypeVar("T")
Operation: TypeAlias = Generator[int, None, T]

# Plain integers, as arithmetic on pyzmq's enums costs more than sending a small message.
READABLE, WRITABLE = int(zmq.POLLIN), int(zmq.POLLOUT)

PAUSE = 0
"""What an operation yields to wait a moment for something that has no event."""

_PAUSE_SECONDS = 0.001
_OPERATIONS_PER_TURN = 16


class Closed(Error):
    """The publisher or subscriber was used after it was closed."""


class Waiter(ABC):
    longest_wait = 0.25
    """A signal that comes just as a wait begins is only seen when that wait ends."""

    def __init__(self, addresses: list[str], descriptor: int) -> None:
        self.addresses, self._descriptor = addresses, descriptor
        self._turn = asyncio.Lock()
        self._woken = asyncio.Event()
        self._watching: asyncio.AbstractEventLoop | None = None
        self._operations = 0
        self._is_closed = False

    @abstractmethod
    def poll(self, event: int, seconds: float) -> bool: ...

    @abstractmethod
    def _close(self) -> None:
        """May wait for queued messages to leave."""

    def run(self, operation: Operation[T], timeout: float | None, awaited: str) -> T:
        self._check_open()
        deadline = math.inf if timeout is None else time.monotonic() + timeout
        while True:
            try:
                event = next(operation)
            except StopIteration as done:
                return done.value  # type: ignore[no-any-return]
            if (left := deadline - time.monotonic()) <= 0:
                raise _timed_out(timeout, awaited)
            if event == PAUSE:
                time.sleep(_PAUSE_SECONDS)
            else:
                self.poll(event, min(left, self.longest_wait))

    async def run_async(self, operation: Operation[T], timeout: float | None, awaited: str) -> T:
        """Tasks take turns, in order. One that is cancelled has sent all of a message or none."""
        try:
            async with asyncio.timeout(timeout) as clock, self._turn:
                await self._let_others_run(clock)
                while True:
                    self._check_open()
                    try:
                        event = next(operation)
                    except StopIteration as done:
                        return done.value  # type: ignore[no-any-return]
                    await self._wait(event)
        except TimeoutError:
            raise _timed_out(timeout, awaited) from None

    async def _let_others_run(self, clock: asyncio.Timeout) -> None:
        """A socket that is always ready would starve the loop. This pause is never a timeout."""
        self._operations += 1
        if self._operations % _OPERATIONS_PER_TURN == 0:
            deadline = clock.when()
            clock.reschedule(None)
            await asyncio.sleep(0)
            clock.reschedule(deadline)

    async def _wait(self, event: int) -> None:
        # ZeroMQ's descriptor signals only changes, and only those since the events were last read.
        if event == PAUSE or self.poll(event, 0):
            await asyncio.sleep(_PAUSE_SECONDS if event == PAUSE else 0)
            return
        self._woken.clear()
        self._watching = asyncio.get_running_loop()
        self._watching.add_reader(self._descriptor, self._woken.set)
        timer = self._watching.call_later(self.longest_wait, self._woken.set)
        try:
            await self._woken.wait()
        finally:
            timer.cancel()
            self._stop_watching()

    def _stop_watching(self) -> None:
        if self._watching:
            self._watching.remove_reader(self._descriptor)
            self._watching = None

    def _check_open(self) -> None:
        if self._is_closed:
            raise Closed(f"the socket for {', '.join(self.addresses)} is closed")

    def close(self) -> None:
        if not self._is_closed:
            self._is_closed = True
            self._close()

    async def close_async(self) -> None:
        self._stop_watching()
        self._woken.set()
        if not self._is_closed:
            self._is_closed = True
            await asyncio.shield(asyncio.to_thread(self._close))


def _timed_out(timeout: float | None, awaited: str) -> TimeoutError:
    return TimeoutError(f"waited {timeout} s for {awaited}")
