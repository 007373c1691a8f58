"""Calls between the supervisor and its worker, as msgpack over a socket pair."""

import asyncio
import inspect
import logging
import socket
from collections.abc import Callable, Mapping
from itertools import count
from typing import Any, Self

import msgpack

log = logging.getLogger("streamgpu")

VARIABLE = "STREAMGPU_WORKER"
"""Makes `streamgpu run` the worker. It holds the descriptors that it inherits."""


class Link:
    """Each message is a number, a method and its arguments; or a number, None and the result."""

    def __init__(
        self,
        reader: asyncio.StreamReader,
        writer: asyncio.StreamWriter,
        methods: Mapping[str, Callable[..., Any]],
    ) -> None:
        self._reader, self._writer, self._methods = reader, writer, methods
        self._numbers = count(1)
        self._awaited: dict[int, asyncio.Future[Any]] = {}
        self._answering: set[asyncio.Task[None]] = set()
        self.reading = asyncio.create_task(self._read())
        """Ends when the other side has gone."""

    @classmethod
    async def open(cls, end: socket.socket, methods: Mapping[str, Callable[..., Any]]) -> Self:
        return cls(*await asyncio.open_connection(sock=end), methods)

    def tell(self, method: str, *arguments: Any) -> None:
        self._send(0, method, arguments)

    async def call(self, method: str, *arguments: Any) -> Any:
        """None if the other side has gone, or its method has failed."""
        if self.reading.done():
            return None
        number = next(self._numbers)
        self._awaited[number] = asyncio.get_running_loop().create_future()
        self._send(number, method, arguments)
        try:
            return await self._awaited[number]
        finally:
            del self._awaited[number]

    def close(self) -> None:
        self._writer.close()

    def _send(self, *message: Any) -> None:
        if not self._writer.is_closing():
            self._writer.write(msgpack.packb(message, unicode_errors="backslashreplace"))

    async def _read(self) -> None:
        unpacker = msgpack.Unpacker()
        try:
            while chunk := await self._reader.read(1 << 20):
                unpacker.feed(chunk)
                for number, method, content in unpacker:
                    if method:
                        task = asyncio.create_task(self._answer(number, method, content))
                        self._answering.add(task)
                        task.add_done_callback(self._answering.discard)
                    elif (awaited := self._awaited.get(number)) and not awaited.done():
                        awaited.set_result(content)
        except ConnectionError:
            pass
        finally:
            for awaited in self._awaited.values():
                if not awaited.done():
                    awaited.set_result(None)

    async def _answer(self, number: int, method: str, arguments: list[Any]) -> None:
        try:
            result = self._methods[method](*arguments)
            result = await result if inspect.isawaitable(result) else result
            if number:
                self._send(number, None, result)
        except Exception:
            log.exception("%s failed", method)
            self._send(number, None, None)
