"""One ZeroMQ socket."""

import math
from collections.abc import Iterable, Mapping, Sequence

import zmq

from streamgpu.client.waiting import READABLE, WRITABLE, Operation, Waiter
from streamgpu.model.errors import ConfigError, suggest
from streamgpu.transport import sockets
from streamgpu.transport.curve import Curve, Door, Guard
from streamgpu.transport.shm import is_shared
from streamgpu.wire import Part

_NOW = int(zmq.NOBLOCK)
_COPY_BYTES = 1 << 16  # a smaller part is quicker to copy than to view


def socket_type(name: str, types: Mapping[str, int]) -> int:
    if name not in types:
        raise ConfigError(f"unknown socket {name!r}; {suggest(name, types)}")
    return types[name]


def is_in_memory(addresses: Iterable[str], socket: str, curve: Curve | None) -> bool:
    if (is_on_shm := is_shared(addresses, socket)) and curve:
        raise ConfigError("`curve` is for tcp:// and ipc:// addresses")
    return is_on_shm


class Channel(Waiter):
    """Has a context of its own, so that closing it waits for its queued messages and no others."""

    def __init__(
        self,
        kind: int,
        addresses: Iterable[str],
        bind: bool,
        options: Iterable[tuple[int, int | bytes]],
        curve: Curve | None,
    ) -> None:
        self._context = zmq.Context()
        try:
            self.socket = sockets.make_socket(self._context, kind)
            for option, value in options:
                self.socket.set(option, value)
            self._door = Door(Guard(self._context), curve)
            self._door.fit(self.socket)
            super().__init__([self._attach(at, bind) for at in addresses], self.socket.fileno())
        except BaseException:
            self._context.destroy(linger=0)
            raise

    def _attach(self, address: str, bind: bool) -> str:
        sockets.attach(self.socket, address, bind=bind)
        return self.socket.get_string(zmq.LAST_ENDPOINT) if bind else address

    def is_ready(self, event: int) -> bool:
        return bool(int(self.socket.get(zmq.EVENTS)) & event)

    def write(self, parts: Sequence[Part | zmq.Frame]) -> Operation[None]:
        while not sockets.write(self.socket, parts):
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

    def poll(self, event: int, seconds: float) -> bool:
        if not seconds:
            return self.is_ready(event)
        return bool(self.socket.poll(math.ceil(seconds * 1000), event))

    def _close(self) -> None:
        self.socket.close()
        self._context.term()
