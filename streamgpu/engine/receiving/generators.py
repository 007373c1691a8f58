"""Python inputs: a generator, sync or async, that is started again when it raises."""

import asyncio
import inspect
import threading
from collections.abc import AsyncGenerator, Callable, Iterator
from concurrent.futures import CancelledError, Future
from contextlib import closing, suppress
from typing import Any

from streamgpu.engine.backoff import Backoff
from streamgpu.engine.config.parameters import Call
from streamgpu.engine.receiving.intake import Intake
from streamgpu.engine.watching.ledger import Ledger
from streamgpu.model.errors import Rejected

_CANCELLED = CancelledError, asyncio.CancelledError
_HANDOVER = 2  # seconds that it waits for one that it replaces


class GeneratorInput:
    """It yields arrays, records or lists of records, each alone or as `(stream, value)`.

    A third item is metadata. A `Rejected` is counted, and None only lets it be stopped.
    It has a thread of its own, so it may block. An async one runs on the engine's event loop.
    """

    def __init__(
        self,
        call: Call,
        intake: Intake,
        ledger: Ledger,
        loop: asyncio.AbstractEventLoop,
        on_end: Callable[[], None],
    ) -> None:
        self.call, self.intake, self._ledger = call, intake, ledger
        self._loop, self._on_end = loop, on_end
        self.backoff = Backoff()
        self._stopping = threading.Event()
        self._is_abandoned = self.has_ended = False
        self._awaited: Future[Any] | None = None
        self._earlier: list[threading.Thread] = []
        self._thread = threading.Thread(target=self._run, name="generator", daemon=True)

    def follow(self, others: list["GeneratorInput"]) -> None:
        """It starts once they have stopped, as they may hold a device or a name that it needs."""
        if not self._thread.ident:
            self._earlier = [other._thread for other in others]

    def start(self) -> None:
        if not self._thread.ident:
            self._thread.start()

    def stop(self) -> None:
        self._stopping.set()
        if self._awaited:
            self._awaited.cancel()

    def join(self, timeout: float) -> None:
        """One that is blocked in its own code is left behind."""
        if self._thread.is_alive():
            self._thread.join(timeout)
        self._is_abandoned = True

    def _run(self) -> None:
        while self._earlier:
            if (thread := self._earlier.pop()).is_alive():
                thread.join(_HANDOVER)
        while not self._stopping.is_set():
            try:
                self._drain()
                self.has_ended = True
                self._on_end()
                return
            except BaseException as error:  # sys.exit too
                if self._stopping.is_set() and isinstance(error, _CANCELLED):
                    return
                text = f"{self.intake.unnamed} raised {error!r}, and is started again"
                self._ledger.warn("generator", text, error)
                self._stopping.wait(max(self.backoff.failed(), 0.01))

    def _drain(self) -> None:
        with closing(self._values()) as values:
            for value in values:
                if self._is_abandoned:
                    values.throw(asyncio.CancelledError())  # so it knows that this wasn't taken
                    return
                if value is not None:
                    self._feed(value)
                    self.backoff.worked()
                if self._stopping.is_set():
                    return

    def _feed(self, value: Any) -> None:
        stream, metadata = None, None
        if isinstance(value, tuple) and len(value) > 1 and isinstance(value[0], str | int | None):
            if len(value) == 2:
                stream, value = value
            elif len(value) == 3 and isinstance(value[2], dict):
                stream, value, metadata = value
        if isinstance(value, Rejected):
            names = [] if stream is None else [str(stream)]
            self.intake.admission.reject(value, self.intake.unnamed, names)
            return
        with suppress(Rejected):  # it has been counted and logged
            self.intake.feed(value, stream, metadata)

    def _values(self) -> Any:
        made = self.call()
        yield from self._awaiting(made) if inspect.isasyncgen(made) else made

    def _awaiting(self, generator: AsyncGenerator[Any, Any]) -> Iterator[Any]:
        end = object()

        async def step() -> Any:
            return await anext(generator, end)

        try:
            while not self._stopping.is_set():
                self._awaited = asyncio.run_coroutine_threadsafe(step(), self._loop)
                if self._stopping.is_set():  # and `stop` may have found only the last one
                    self._awaited.cancel()
                if (value := self._awaited.result()) is end:
                    return
                yield value
        finally:
            if not (self._awaited and self._awaited.cancelled()):
                asyncio.run_coroutine_threadsafe(generator.aclose(), self._loop).result()
