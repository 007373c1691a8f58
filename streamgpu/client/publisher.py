"""Sends frames and records in the native format."""

import os
from collections.abc import AsyncIterator, Awaitable, Iterator, Mapping
from contextlib import asynccontextmanager, contextmanager
from types import MappingProxyType
from typing import Any, Literal, Self, TypeAlias

import numpy as np
import zmq
from numpy.typing import DTypeLike

from streamgpu.client import outgoing
from streamgpu.client.acknowledged import AcknowledgedOutbox
from streamgpu.client.channel import is_in_memory, socket_type
from streamgpu.client.outbox import Outbox
from streamgpu.client.outgoing import Arrays, Shape, Stream, Time, Types
from streamgpu.client.rows import to_rows
from streamgpu.client.shared import SharedOutbox
from streamgpu.client.waiting import READABLE, Operation, T
from streamgpu.model.batch import Row
from streamgpu.model.errors import ConfigError
from streamgpu.model.message import Message, MessageLimits
from streamgpu.model.schema import Array
from streamgpu.model.values import Columns, Data, from_columns, from_data
from streamgpu.transport.curve import Curve
from streamgpu.transport.shm.parcel import aligned
from streamgpu.transport.shm.ring import Cell
from streamgpu.wire import Decoder, encode
from streamgpu.wire.replies import decode_reply

Reply: TypeAlias = list[Row] | None

# XPUB is a PUB that tells when someone subscribes.
_SOCKETS = {"push": zmq.PUSH, "pub": zmq.XPUB, "req": zmq.REQ, "pair": zmq.PAIR}
_REPLIES = Decoder(limits=MessageLimits(message_size=1 << 30))


class _Publishing:
    """All of a publisher but the waiting."""

    def __init__(
        self,
        address: str,
        *,
        socket: Literal["push", "pub", "req", "pair"] | None = None,
        bind: bool = False,
        source: str | None = None,
        timeout: float | None = None,
        linger: float = 5.0,
        acknowledged: bool = False,
        unconfirmed_bytes: int = 64 << 20,
        curve: Curve | None = None,
    ) -> None:
        """Connect to `address`, or bind it.

        `source` names this sender, and is its topic; without it, each send's `stream` does.
        `timeout` is how many seconds a send may wait, for room or for its reply.
        `linger` is how many seconds closing may wait for queued messages to leave.

        `socket` is `push` by default. An `acknowledged` publisher instead needs a `rep` input. It
        keeps up to `unconfirmed_bytes` of messages, and resends them until they are confirmed.
        """
        if not isinstance(address, str):
            raise ConfigError(f"a publisher takes one address, as text, not {address!r}")
        socket = socket or ("req" if acknowledged else "push")
        if acknowledged and socket != "req":
            raise ConfigError(
                f"an acknowledged publisher talks to a rep input, so it is no {socket}"
            )
        kind = socket_type(socket, _SOCKETS)
        self._epoch = epoch = int.from_bytes(os.urandom(8)) >> 1
        self._outbox: Outbox | SharedOutbox | AcknowledgedOutbox
        if is_in_memory([address], socket, curve):
            self._outbox = SharedOutbox(address, bind=bind, lossy=socket == "pub", timeout=timeout)
        elif acknowledged:
            self._outbox = AcknowledgedOutbox(
                address,
                bind=bind,
                epoch=epoch,
                budget=unconfirmed_bytes,
                linger=linger,
                curve=curve,
            )
        else:
            self._outbox = Outbox(
                address, kind, bind=bind, timeout=timeout, linger=linger, curve=curve
            )
        self._kind, self._source, self._timeout = kind, source, timeout
        asks = kind == zmq.REQ and not acknowledged
        self._awaited = f"{'a reply from' if asks else 'room to send to'} {self.address}"
        self._sent: dict[str | None, int] = {}

    @property
    def address(self) -> str:
        """The address, with the port filled in if the system chose it."""
        return self._outbox.addresses[0]

    @property
    def unconfirmed(self) -> int:
        """How many messages an acknowledged publisher is keeping."""
        return self._acknowledged.unconfirmed

    @property
    def rejected(self) -> int:
        """How many of an acknowledged publisher's messages the daemon has said it rejected."""
        return self._acknowledged.rejected

    @property
    def _acknowledged(self) -> AcknowledgedOutbox:
        if not isinstance(self._outbox, AcknowledgedOutbox):
            raise ConfigError("only a publisher with acknowledged=True gets confirmations")
        return self._outbox

    def _send(
        self, message: Message, stream: Stream, time: Time, metadata: Row, cell: Cell | None = None
    ) -> Operation[Reply]:
        outgoing.label(message.batch, stream, time, metadata)
        source = self._source or (None if stream is None else str(stream))
        index = self._sent.get(source, 0)
        message.source, message.epoch, message.index = source, self._epoch, index
        [(rows, parts)] = encode("native", message, topic=True)
        yield from self._outbox.send(parts, cell)
        self._sent[source] = index + rows
        if not isinstance(self._outbox, Outbox) or not self._outbox.asks:
            return None
        reply = decode_reply((yield from self._outbox.receive()), _REPLIES)
        return None if reply is None else [row for each in reply for row in to_rows(each)]

    def _blank(self, models: Mapping[str, Array]) -> Operation[tuple[Arrays, Cell | None]]:
        """Arrays like these, which lie in one cell if there is shared memory."""
        size = sum(aligned(model.nbytes) for model in models.values())
        if not size or not (cell := (yield from self._outbox.reserve(size))):
            return {name: np.empty(m.shape, m.dtype) for name, m in models.items()}, None
        arrays, offset = {}, 0
        for name, model in models.items():
            arrays[name] = cell.memory(offset, model.nbytes).view(model.dtype).reshape(model.shape)
            offset += aligned(model.nbytes)
        return arrays, cell

    def _wait_for_subscriber(self) -> Operation[None]:
        if self._kind != zmq.XPUB or isinstance(self._outbox, AcknowledgedOutbox):
            raise ConfigError("only a publisher with socket='pub' has subscribers to wait for")
        while not self._outbox.has_subscriber():
            yield READABLE


class Publisher(_Publishing):
    """Sends frames and records. Use it from one thread at a time.

    with Publisher("tcp://127.0.0.1:5555") as publisher:
        publisher.send(frame, stream="door", exposure=0.02)
    """

    def send(
        self, data: Data, /, *, stream: Stream = None, time: Time = None, **metadata: Any
    ) -> Reply:
        """Send an array as one frame, a dict as one record, or a list or an array of records.

        The data may be reused as soon as this returns. `time` is a datetime, float seconds or
        integer nanoseconds. On `req` this returns the reply's rows, or None for a plain `OK`, and
        raises `Rejected` with the peer's error.
        """
        return self._run(self._send(from_data(data), stream, time, metadata))

    def send_columns(
        self, columns: Columns, /, *, stream: Stream = None, time: Time = None, **metadata: Any
    ) -> Reply:
        """Like `send`, for many rows as arrays or lists of equal length."""
        return self._run(self._send(from_columns(columns), stream, time, metadata))

    @contextmanager
    def frame(
        self,
        shape: Shape,
        dtype: DTypeLike = np.uint8,
        *,
        stream: Stream = None,
        time: Time = None,
        **metadata: Any,
    ) -> Iterator[Array]:
        """An array to fill, which is sent when the block ends, unless that is by an exception.

        On shm:// it lies in shared memory, and is never copied. Don't use it after the block.
        """
        arrays, cell = self._run(self._blank(outgoing.model_frame(shape, dtype)))
        with outgoing.lending(arrays):
            yield arrays["data"]
        self._run(self._send(from_data(arrays["data"]), stream, time, metadata, cell))

    @contextmanager
    def columns(
        self, rows: int, dtypes: Types, *, stream: Stream = None, time: Time = None, **metadata: Any
    ) -> Iterator[Mapping[str, Array]]:
        """Like `frame`, with an array of `rows` items for each column: `{"value": np.float32}`."""
        arrays, cell = self._run(self._blank(outgoing.model_columns(rows, dtypes)))
        with outgoing.lending(arrays):
            yield MappingProxyType(arrays)
        self._run(self._send(from_columns(arrays), stream, time, metadata, cell))

    def wait_for_subscriber(self, timeout: float | None = None) -> None:
        """On `pub`, wait for the first subscription: what is sent before it goes to nobody."""
        self._outbox.run(self._wait_for_subscriber(), timeout, f"a subscriber at {self.address}")

    def flush(self, timeout: float | None = None) -> None:
        """If it is acknowledged, wait until all that it has sent is confirmed."""
        self._outbox.run(self._acknowledged.flush(), timeout, f"{self.address} to confirm")

    def close(self) -> None:
        """If it is acknowledged, this raises `TimeoutError` if `linger` leaves any unconfirmed."""
        self._outbox.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *error: object) -> None:
        self.close()

    def _run(self, operation: Operation[T]) -> T:
        return self._outbox.run(operation, self._timeout, self._awaited)


class AsyncPublisher(_Publishing):
    """A `Publisher` for asyncio. Tasks of one event loop may share it."""

    async def send(
        self, data: Data, /, *, stream: Stream = None, time: Time = None, **metadata: Any
    ) -> Reply:
        return await self._run(self._send(from_data(data), stream, time, metadata))

    async def send_columns(
        self, columns: Columns, /, *, stream: Stream = None, time: Time = None, **metadata: Any
    ) -> Reply:
        return await self._run(self._send(from_columns(columns), stream, time, metadata))

    @asynccontextmanager
    async def frame(
        self,
        shape: Shape,
        dtype: DTypeLike = np.uint8,
        *,
        stream: Stream = None,
        time: Time = None,
        **metadata: Any,
    ) -> AsyncIterator[Array]:
        arrays, cell = await self._run(self._blank(outgoing.model_frame(shape, dtype)))
        with outgoing.lending(arrays):
            yield arrays["data"]
        await self._run(self._send(from_data(arrays["data"]), stream, time, metadata, cell))

    @asynccontextmanager
    async def columns(
        self, rows: int, dtypes: Types, *, stream: Stream = None, time: Time = None, **metadata: Any
    ) -> AsyncIterator[Mapping[str, Array]]:
        arrays, cell = await self._run(self._blank(outgoing.model_columns(rows, dtypes)))
        with outgoing.lending(arrays):
            yield MappingProxyType(arrays)
        await self._run(self._send(from_columns(arrays), stream, time, metadata, cell))

    async def wait_for_subscriber(self, timeout: float | None = None) -> None:
        awaited = f"a subscriber at {self.address}"
        await self._outbox.run_async(self._wait_for_subscriber(), timeout, awaited)

    async def flush(self, timeout: float | None = None) -> None:
        flushing = self._acknowledged.flush()
        await self._outbox.run_async(flushing, timeout, f"{self.address} to confirm")

    async def close(self) -> None:
        await self._outbox.close_async()

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *error: object) -> None:
        await self.close()

    def _run(self, operation: Operation[T]) -> Awaitable[T]:
        return self._outbox.run_async(operation, self._timeout, self._awaited)
