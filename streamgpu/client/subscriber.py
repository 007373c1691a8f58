"""Receives rows in any format that the daemon reads or writes."""

import logging
import sys
from collections import deque
from collections.abc import Iterable
from typing import Literal, Self

import numpy as np
import zmq
from numpy.typing import DTypeLike

from streamgpu.client.channel import Channel, is_in_memory, socket_type
from streamgpu.client.gaps import Gaps
from streamgpu.client.rows import to_rows
from streamgpu.client.shared import SharedInbox
from streamgpu.client.waiting import READABLE, Closed, Operation
from streamgpu.model.batch import Row
from streamgpu.model.errors import ConfigError, Rejected
from streamgpu.model.message import MessageLimits
from streamgpu.model.schema import DType
from streamgpu.transport.curve import Curve
from streamgpu.transport.sockets import write
from streamgpu.transport.topics import Topics
from streamgpu.wire import Decoder, Part
from streamgpu.wire.arrays import parse_dtype
from streamgpu.wire.formats import netgear
from streamgpu.wire.incoming import Hints
from streamgpu.wire.parts import ERROR, OK, from_name

log = logging.getLogger(__name__)

_SOCKETS = {"sub": zmq.SUB, "pull": zmq.PULL, "pair": zmq.PAIR, "rep": zmq.REP}
_LIMITS = MessageLimits(message_size=1 << 30)
_REPLY_LINGER_MS = 1000

# 100 MB of 1080p frames for each peer. A full queue loses nothing here: it pushes back through TCP,
# whose buffers hold a burst of small messages. Changing the mark later could stall the connection.
_MARK = 16


def _sample_type(dtype: DTypeLike) -> DType:
    try:
        return parse_dtype(dtype if isinstance(dtype, str) else np.dtype(dtype).str)
    except (Rejected, TypeError) as error:
        raise ConfigError(str(error)) from None


class _Subscribing:
    """All of a subscriber but the waiting."""

    def __init__(
        self,
        address: str | Iterable[str],
        *,
        socket: Literal["sub", "pull", "pair", "rep"] | None = None,
        bind: bool = False,
        topics: str | Iterable[str] | None = None,
        format: str = "auto",
        dtype: DTypeLike | None = None,
        acknowledged: bool = False,
        curve: Curve | None = None,
    ) -> None:
        """Connect to one address or several, or bind them.

        `topics` are the sources to keep, as whole names or as patterns with `*`. `dtype` is that
        of raw samples, such as GNU Radio's.

        `socket` is `sub` by default. An `acknowledged` subscriber instead needs a `req` output. It
        acknowledges a message once its rows have been dealt with: when the next is asked for.
        """
        socket = socket or ("rep" if acknowledged else "sub")
        if acknowledged and socket != "rep":
            raise ConfigError(
                f"an acknowledged subscriber needs a req output, so it is no {socket}"
            )
        self._is_acknowledged, self._owed = acknowledged, b""
        kind = socket_type(socket, _SOCKETS)
        hints = Hints(dtype=None if dtype is None else _sample_type(dtype))
        self._decoder = Decoder(format, _LIMITS, hints=hints)
        self._topics = Topics([topics] if isinstance(topics, str) else topics)
        self._kind = kind
        addresses = [address] if isinstance(address, str) else list(address)
        if not addresses:
            raise ConfigError("at least one address is needed")
        self._channel: Channel | SharedInbox
        if is_in_memory(addresses, socket, curve):
            self._channel = SharedInbox(addresses, bind=bind, on_reject=self._reject)
        else:
            linger = _REPLY_LINGER_MS if kind in (zmq.REP, zmq.PAIR) else 0
            options: list[tuple[int, int | bytes]] = [(zmq.RCVHWM, _MARK), (zmq.LINGER, linger)]
            if kind == zmq.SUB:
                options += [(zmq.SUBSCRIBE, prefix) for prefix in self._topics.prefixes]
            self._channel = Channel(kind, addresses, bind, options, curve)
        self._awaited = f"a message from {', '.join(self._channel.addresses)}"
        self._rows: deque[Row] = deque()
        self._gaps = Gaps()
        self._rejected = 0

    @property
    def address(self) -> str:
        """The first address, with the port filled in if the system chose it."""
        return self._channel.addresses[0]

    @property
    def missed(self) -> int:
        """How many rows were missed: by the senders' own count in `native`, or else by `seq`."""
        return self._gaps.missed

    @property
    def rejected(self) -> int:
        """How many messages could not be decoded. They are logged and skipped."""
        return self._rejected

    def acknowledge(self) -> None:
        """Say now that the rows so far are dealt with. It counts if they end a message."""
        if self._owed and not self._rows:
            self._reply()

    def _reply(self) -> None:
        reply, self._owed = self._owed, b""
        if reply and isinstance(self._channel, Channel):
            write(self._channel.socket, [reply])  # for which a REP socket never waits

    def _answer(self, parts: list[Part], error: Rejected | None = None) -> bytes:
        """What the message's sender waits for, if anything."""
        if self._kind in (zmq.REP, zmq.PAIR) and netgear.awaits_reply(parts):
            return bytes(netgear.reply(self.address, error=str(error) if error else None)[0])
        if self._kind != zmq.REP:
            return b""
        return ERROR + from_name(error) if error else OK

    def _leave(self) -> None:
        """The rows that were in hand when an exception came are sent again."""
        if sys.exception() is None:
            self.acknowledge()
        self._owed = b""

    def _receive(self) -> Operation[Row]:
        self.acknowledge()
        while not self._rows:
            self._owed = self._take((yield from self._channel.receive()))
            if not (self._is_acknowledged and self._rows):
                self._reply()
            if not self._rows:
                yield READABLE  # so that a flood of unwanted messages can't outlast the timeout
        return self._rows.popleft()

    def _take(self, parts: list[Part]) -> bytes:
        """Queue the message's rows, and give the answer that it is owed."""
        try:
            message = self._decoder.decode(parts)
        except Rejected as error:
            self._reject(error)
            return self._answer(parts, error)
        if self._topics.matches(message.source or ""):
            rows = to_rows(message)
            self._gaps.see(message, rows)
            self._rows.extend(rows)
        return self._answer(parts)

    def _reject(self, error: Rejected) -> None:
        self._rejected += 1
        if self._rejected.bit_count() == 1:
            log.warning("skipped a message (%d so far): %s", self._rejected, str(error))


class Subscriber(_Subscribing):
    """Receives rows, as dicts that own their memory. Use it from one thread at a time.

    with Subscriber("tcp://127.0.0.1:5556", topics=["cam*"]) as subscriber:
        for row in subscriber:
            print(row["stream"], row["seq"])
    """

    def receive(self, timeout: float | None = None) -> Row:
        """The next row, or `TimeoutError` after `timeout` seconds."""
        return self._channel.run(self._receive(), timeout, self._awaited)

    def close(self) -> None:
        self._leave()
        self._channel.close()

    def __iter__(self) -> Self:
        return self

    def __next__(self) -> Row:
        try:
            return self.receive()
        except Closed:
            raise StopIteration from None

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *error: object) -> None:
        self.close()


class AsyncSubscriber(_Subscribing):
    """A `Subscriber` for asyncio. Closing it ends any `async for` over it."""

    async def receive(self, timeout: float | None = None) -> Row:
        """The next row, or `TimeoutError` after `timeout` seconds. Cancelling it loses no row."""
        return await self._channel.run_async(self._receive(), timeout, self._awaited)

    async def close(self) -> None:
        self._leave()
        await self._channel.close_async()

    def __aiter__(self) -> Self:
        return self

    async def __anext__(self) -> Row:
        try:
            return await self.receive()
        except Closed:
            raise StopAsyncIteration from None

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *error: object) -> None:
        await self.close()
