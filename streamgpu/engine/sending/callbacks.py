"""Python outputs: a function of a row, or a context manager that gives one."""

import asyncio
import inspect
import time
from collections import deque
from concurrent.futures import Future
from contextlib import (
    AbstractAsyncContextManager,
    ExitStack,
    asynccontextmanager,
    contextmanager,
    nullcontext,
)
from typing import Any

import numpy as np

from streamgpu.engine.backoff import Backoff
from streamgpu.engine.config.parameters import Call, is_context
from streamgpu.engine.sending.outbox import Item, Outbox
from streamgpu.engine.sending.senders import Sender
from streamgpu.model.batch import Batch, Row
from streamgpu.model.errors import Error, Rejected
from streamgpu.model.schema import TIME
from streamgpu.model.times import Time

_MOST_ROWS, _MOST_BYTES = 1000, 8 << 20  # between two flushes
_IDLE_FLUSH = 0.5
_TRIES = 3  # for a row on its own, each time after opening anew
_CLOSING = 0.5  # seconds past the deadline, for a context manager's exit


class CallbackSender(Sender):
    """Calls a function with each row. A coroutine runs on the engine's event loop.

    A row is emitted when the call returns, or if the callback has `flush`, when that next does.
    """

    def __init__(self, outbox: Outbox, call: Call, loop: asyncio.AbstractEventLoop) -> None:
        super().__init__(outbox)
        self.call = call
        """A reload may set another, which gets the rows that still wait."""
        self._loop, self._backoff = loop, Backoff()
        self._awaited: Future[Any] | None = None
        self._opened: Call | None = None
        self._callback: Any = None
        self._flush: Any = None
        self._exits = ExitStack()
        self._flushed_at = self._resume_at = 0.0

    def join(self) -> None:
        super().join()
        if self._awaited:
            self._awaited.cancel()
        if is_context(self.call.function) and self._thread.is_alive():
            self._thread.join(max(self._deadline + _CLOSING - time.monotonic(), 0))

    def _patience(self) -> float:
        """A callback that doesn't return is left behind."""
        return max(self._deadline + 0.2 - time.monotonic(), 0)

    def _send(self, item: Item) -> None:
        rows, nbytes = deque(_callback_rows(item.batch)), item.nbytes
        while self._flush and len(rows) < _MOST_ROWS and nbytes < _MOST_BYTES:
            if not (following := self.outbox.take(0, holding=True)):
                break
            with self._lock:
                self._unsent += following.batch.rows
            rows += _callback_rows(following.batch)
            nbytes += following.nbytes
        tries = suspects = 0  # after a failure those rows go one by one, to find any that caused it
        while rows and self._wait_until_open():
            most = _MOST_ROWS if self._flush and suspects <= 0 else 1
            before = len(rows)
            if not (error := self._hand_over(rows, most)):
                self._backoff.worked()
                tries, suspects = 0, suspects - (before - len(rows))
                continue
            tries, suspects = tries + (most == 1), max(suspects, min(most, len(rows)))
            assert self._opened
            if tries >= _TRIES or not is_context(self._opened.function):
                rows.popleft()
                self._settle(1, error, "callback")
                tries, suspects = 0, suspects - 1
            self._failed(error)

    def _hand_over(self, rows: deque[Row], most: int) -> BaseException | None:
        """Takes those that are settled out of `rows`."""
        given: list[Row] = []
        try:
            while rows and len(given) < most and not self._is_late():
                given.append(rows.popleft())
                try:
                    self._result(self._callback(dict(given[-1])))
                except Rejected as error:
                    given.pop()
                    self._settle(1, error, "format" if error.reason == "format" else "peer")
            self._flush_now()
        except BaseException as error:  # sys.exit and CancelledError too
            rows.extendleft(reversed(given))
            return error
        self._settle(len(given))
        return None

    def _idle(self) -> None:
        if self._try_to_open() and time.monotonic() > self._flushed_at + _IDLE_FLUSH:
            try:
                self._flush_now()
            except BaseException as error:
                self._failed(error)

    def _flush_now(self) -> None:
        if self._flush:
            self._flushed_at = time.monotonic()
            self._result(self._flush())

    def _wait_until_open(self) -> bool:
        while not self._is_late():
            if self._try_to_open():
                return True
            time.sleep(0.01)
        return False

    def _try_to_open(self) -> bool:
        call = self.call
        if self._opened is not call and self._opened and self._opened != call:
            self._close(0)
            self._backoff.worked()
            self._resume_at = 0
        self._opened = call
        # In a drain, a plain callback's rows needn't wait for their turn to fail.
        is_hurried = self.outbox.is_closed and not is_context(call.function)
        if time.monotonic() < self._resume_at and not is_hurried:
            return False
        if self._callback is None:
            try:
                self._open(call)
            except BaseException as error:
                self._failed(error)
        return self._callback is not None

    def _open(self, call: Call) -> None:
        manager = call() if is_context(call.function) else nullcontext(call)
        if inspect.isgenerator(made := manager):
            manager = contextmanager(lambda: made)()
        elif inspect.isasyncgen(made):
            manager = asynccontextmanager(lambda: made)()
        if isinstance(manager, AbstractAsyncContextManager) and is_context(call.function):
            callback = self._result(manager.__aenter__())
            self._exits.callback(lambda: self._result(manager.__aexit__(None, None, None)))
        else:
            callback = self._exits.enter_context(manager)
        if not callable(callback):
            raise TypeError(f"it must give a function of a row, not {type(callback).__name__}")
        self._callback, self._flush = callback, getattr(callback, "flush", None)

    def _failed(self, error: BaseException) -> None:
        if self._opened and is_context(self._opened.function) and not self._is_late():
            said = f"{error}; trying again"
            if not isinstance(error, Error):
                said = f"it raised {error!r}, and is opened again"
            self._ledger.warn("restart", said, error)
            self._close(0)
        self._resume_at = time.monotonic() + self._backoff.failed()

    def _close(self, linger: float) -> None:
        self._callback = self._flush = None
        try:
            self._exits.close()
        except BaseException as error:
            self._ledger.warn("closing", f"closing it raised {error!r}", error)

    def _result(self, returned: Any) -> Any:
        if not inspect.isawaitable(returned):
            return returned

        async def wait() -> Any:
            return await returned

        self._awaited = asyncio.run_coroutine_threadsafe(wait(), self._loop)
        return self._awaited.result()


def own_rows(batch: Batch) -> list[Row]:
    """Rows that can be changed freely, though other outputs have the same batch."""
    return [
        {name: cell.copy() if isinstance(cell, np.ndarray) else cell for name, cell in row.items()}
        for row in batch.to_rows()
    ]


def _callback_rows(batch: Batch) -> list[Row]:
    rows = own_rows(batch)
    for name, column in batch.columns.items():
        for row in rows if column.values.dtype == TIME else ():
            if type(row[name]) is int:
                row[name] = Time(row[name])
    return rows
