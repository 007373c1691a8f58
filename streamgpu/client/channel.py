"""One socket, and the two ways to wait for it.

The client's logic is written once, as generators that never block: they yield the socket event that
they need. `Channel.run` waits for it on the caller's thread, and `run_async` in the event loop.
"""

import asyncio
import math
import time
from collections.abc import Generator, Iterable, Mapping, Sequence
from typing import TypeAlias, TypeVar

import zmq

from streamgpu.model.errors import ConfigError, Error, suggest
from streamgpu.wire import Part

T = TypeVar("T")
Operation: TypeAlias = Generator[int, None, T]

# Plain integers, as arithmetic on pyzmq's enums costs more than sending a small message.
READABLE, WRITABLE = int(zmq.POLLIN), int(zmq.POLLOUT)
_NOW, _MORE = int(zmq.NOBLOCK), int(zmq.SNDMORE)

PAUSE = 0
"""What an operation yields to wait a moment for something that has no event."""

_PAUSE_SECONDS = 0.001
_LONGEST_POLL = 0.25  # a signal that comes just as a poll begins is only seen when that poll ends
_COPY_BYTES = 1 << 16  # a smaller part is quicker to copy than to view
_OPERATIONS_PER_TURN = 16
_KEEPALIVE = {zmq.TCP_KEEPALIVE: 1, zmq.TCP_KEEPALIVE_IDLE: 10, zmq.TCP_KEEPALIVE_INTVL: 5}


class Closed(Error):
    """The publisher or subscriber was used after it was closed."""


def socket_type(name: str, types: Mapping[str, int]) -> int:
    if name not in types:
        raise ConfigError(f"unknown socket {name!r}; {suggest(name, types)}")
    return types[name]


class Channel:
    """Has a context of its own, so that closing it waits for its queued messages and no others."""

    def __init__(
        self,
        kind: int,
        addresses: str | Iterable[str],
        bind: bool,
        options: Iterable[tuple[int, int | bytes]],
    ) -> None:
        addresses = [addresses] if isinstance(addresses, str) else list(addresses)
        if not addresses:
            raise ConfigError("at least one address is needed")
        self._context = zmq.Context()
        self.socket: zmq.Socket[bytes] = self._context.socket(kind)
        self._turn = asyncio.Lock()
        self._woken = asyncio.Event()
        self._watching: asyncio.AbstractEventLoop | None = None
        self._operations = 0
        try:
            for option, value in (*_KEEPALIVE.items(), *options):
                self.socket.set(option, value)
            self._descriptor = self.socket.fileno()
            self.addresses = [self._attach(address, bind) for address in addresses]
        except BaseException:
            self._context.destroy(linger=0)
            raise

    def _attach(self, address: str, bind: bool) -> str:
        try:
            self.socket.ipv6 = "[" in address
            (self.socket.bind if bind else self.socket.connect)(address)
        except zmq.ZMQError as error:
            action, cause = "bind" if bind else "connect to", zmq.strerror(error.errno or 0)
            raise ConfigError(f"can't {action} {address}: {cause}") from None
        return self.socket.get_string(zmq.LAST_ENDPOINT) if bind else address

    def is_ready(self, event: int) -> bool:
        return bool(int(self.socket.get(zmq.EVENTS)) & event)

    def offer(self, parts: Sequence[Part | zmq.Frame]) -> bool:
        """Parts are copied. ZeroMQ takes all of them if it takes the first."""
        try:
            for part in parts[:-1]:
                self.socket.send(part, _NOW | _MORE)
            self.socket.send(parts[-1], _NOW)
        except zmq.Again:
            return False
        return True

    def send(self, parts: Sequence[Part | zmq.Frame]) -> Operation[None]:
        while not self.offer(parts):
            yield WRITABLE

    def receive(self) -> Operation[list[Part]]:
        while True:
            try:
                frames = [self.socket.recv(_NOW, copy=False)]
                break
            except zmq.Again:
                yield READABLE
        while frames[-1].more:
            frames.append(self.socket.recv(copy=False))
        return [frame.bytes if len(frame) < _COPY_BYTES else frame.buffer for frame in frames]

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
                self.socket.poll(int(min(left, _LONGEST_POLL) * 1000) + 1, event)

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
        # The descriptor signals only changes, and only those since the events were last read.
        if event == PAUSE or self.is_ready(event):
            await asyncio.sleep(_PAUSE_SECONDS if event == PAUSE else 0)
            return
        self._woken.clear()
        self._watching = asyncio.get_running_loop()
        self._watching.add_reader(self._descriptor, self._woken.set)
        try:
            await self._woken.wait()
        finally:
            self._stop_watching()

    def _stop_watching(self) -> None:
        if self._watching:
            self._watching.remove_reader(self._descriptor)
            self._watching = None

    def _check_open(self) -> None:
        if self.socket.closed:
            raise Closed(f"the socket for {', '.join(self.addresses)} is closed")

    def close(self) -> None:
        self.socket.close()
        self._context.term()

    async def close_async(self) -> None:
        self._stop_watching()
        self._woken.set()
        self.socket.close()
        await asyncio.to_thread(self._context.term)


def _timed_out(timeout: float | None, awaited: str) -> TimeoutError:
    return TimeoutError(f"waited {timeout} s for {awaited}")
