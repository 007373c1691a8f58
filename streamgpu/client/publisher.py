"""Sends frames and records in the native format."""

import os
from typing import Any, Literal, Self

import zmq

from streamgpu.client import convert
from streamgpu.client.channel import READABLE, Channel, Operation, socket_type
from streamgpu.client.convert import Time
from streamgpu.client.outbox import Outbox, first_mark
from streamgpu.model.batch import Row
from streamgpu.model.errors import ConfigError
from streamgpu.model.message import Message, MessageLimits
from streamgpu.model.values import Columns, Data, from_columns, from_data
from streamgpu.wire import Decoder, encode
from streamgpu.wire.replies import decode_reply

# XPUB is a PUB that tells when someone subscribes.
_SOCKETS = {"push": zmq.PUSH, "pub": zmq.XPUB, "req": zmq.REQ, "pair": zmq.PAIR}
_REPLIES = Decoder(limits=MessageLimits(message_size=1 << 30))


class _Publishing:
    """All of a publisher but the waiting."""

    def __init__(
        self,
        address: str,
        *,
        socket: Literal["push", "pub", "req", "pair"] = "push",
        bind: bool = False,
        source: str | None = None,
        timeout: float | None = None,
        linger: float = 5.0,
    ) -> None:
        """Connect to `address`, or bind it.

        `source` names this sender, and is its topic; without it, each send's `stream` does.
        `timeout` is how many seconds a send may wait, for room or for its reply.
        `linger` is how many seconds closing may wait for queued messages to leave.
        """
        kind = socket_type(socket, _SOCKETS)
        mark = first_mark(kind, bound=bind)
        options = {zmq.SNDHWM: mark, zmq.LINGER: round(max(linger, 0) * 1000)}
        if kind == zmq.REQ:
            # After a timeout the next request may go, and the late reply is not taken for its own.
            options |= {zmq.REQ_RELAXED: 1, zmq.REQ_CORRELATE: 1}
        self._channel = Channel(kind, address, bind, options.items())
        self._outbox = Outbox(self._channel, kind, bound=bind, timeout=timeout)
        self._kind, self._source, self._timeout = kind, source, timeout
        self._awaited = f"{'a reply from' if kind == zmq.REQ else 'room to send to'} {self.address}"
        self._epoch = int.from_bytes(os.urandom(8)) >> 1
        self._sent: dict[str | None, int] = {}
        self._has_subscriber = False

    @property
    def address(self) -> str:
        """The address, with the port filled in if the system chose it."""
        return self._channel.addresses[0]

    def _send(
        self, message: Message, stream: str | int | None, time: Time | None, metadata: Row
    ) -> Operation[list[Row] | None]:
        convert.label(message.batch, stream, time, metadata)
        source = self._source or (None if stream is None else str(stream))
        index = self._sent.get(source, 0)
        message.source, message.epoch, message.index = source, self._epoch, index
        [(rows, parts)] = encode("native", message, topic=True)
        if self._kind == zmq.XPUB:
            self._read_subscriptions()
        yield from self._outbox.send(parts)
        self._sent[source] = index + rows
        if self._kind != zmq.REQ:
            return None
        reply = decode_reply((yield from self._channel.receive()), _REPLIES)
        return None if reply is None else [row for each in reply for row in convert.to_rows(each)]

    def _read_subscriptions(self) -> None:
        """Unread, they would pile up for as long as subscribers come and go."""
        while self._channel.is_ready(READABLE):
            self._has_subscriber |= self._channel.socket.recv().startswith(b"\x01")

    def _wait_for_subscriber(self) -> Operation[None]:
        if self._kind != zmq.XPUB:
            raise ConfigError("only a publisher with socket='pub' has subscribers to wait for")
        self._read_subscriptions()
        while not self._has_subscriber:
            yield READABLE
            self._read_subscriptions()


class Publisher(_Publishing):
    """Sends frames and records. Use it from one thread at a time.

    with Publisher("tcp://127.0.0.1:5555") as publisher:
        publisher.send(frame, stream="door", exposure=0.02)
    """

    def send(
        self,
        data: Data,
        /,
        *,
        stream: str | int | None = None,
        time: Time | None = None,
        **metadata: Any,
    ) -> list[Row] | None:
        """Send an array as one frame, a dict as one record, or a list of dicts.

        The data may be reused as soon as this returns. `time` is a datetime, float seconds or
        integer nanoseconds. On `req` this returns the reply's rows, or None for a plain `OK`, and
        raises `Rejected` with the peer's error.
        """
        sending = self._send(from_data(data), stream, time, metadata)
        return self._channel.run(sending, self._timeout, self._awaited)

    def send_columns(
        self,
        columns: Columns,
        /,
        *,
        stream: str | int | None = None,
        time: Time | None = None,
        **metadata: Any,
    ) -> list[Row] | None:
        """Like `send`, for many rows as arrays or lists of equal length."""
        sending = self._send(from_columns(columns), stream, time, metadata)
        return self._channel.run(sending, self._timeout, self._awaited)

    def wait_for_subscriber(self, timeout: float | None = None) -> None:
        """On `pub`, wait for the first subscription: what is sent before it goes to nobody."""
        self._channel.run(self._wait_for_subscriber(), timeout, f"a subscriber at {self.address}")

    def close(self) -> None:
        self._channel.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *error: object) -> None:
        self.close()


class AsyncPublisher(_Publishing):
    """A `Publisher` for asyncio. Tasks of one event loop may share it."""

    async def send(
        self,
        data: Data,
        /,
        *,
        stream: str | int | None = None,
        time: Time | None = None,
        **metadata: Any,
    ) -> list[Row] | None:
        sending = self._send(from_data(data), stream, time, metadata)
        return await self._channel.run_async(sending, self._timeout, self._awaited)

    async def send_columns(
        self,
        columns: Columns,
        /,
        *,
        stream: str | int | None = None,
        time: Time | None = None,
        **metadata: Any,
    ) -> list[Row] | None:
        sending = self._send(from_columns(columns), stream, time, metadata)
        return await self._channel.run_async(sending, self._timeout, self._awaited)

    async def wait_for_subscriber(self, timeout: float | None = None) -> None:
        awaited = f"a subscriber at {self.address}"
        await self._channel.run_async(self._wait_for_subscriber(), timeout, awaited)

    async def close(self) -> None:
        await self._channel.close_async()

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *error: object) -> None:
        await self.close()
