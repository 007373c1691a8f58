"""The threads that empty outboxes: what all share, and the one for a socket."""

import secrets
import threading
import time
from collections import deque
from collections.abc import Callable

from streamgpu import wire
from streamgpu.engine.baton import Baton
from streamgpu.engine.sending.outbox import Item, Outbox, Shortcut, Style
from streamgpu.model.batch import Batch
from streamgpu.model.errors import Rejected
from streamgpu.model.message import Message
from streamgpu.transport.outlet import Outlet, Refused

_IDLE_TICK = 0.05
_LINGER = 5  # seconds for what ZeroMQ has taken for an address that is given up
_SLOW_SUBSCRIBER = "a subscriber is too slow, and misses rows; `socket: push` would wait for it"


class Sender:
    """Runs from `start` until its outbox is closed and empty, or its deadline has passed."""

    def __init__(self, outbox: Outbox) -> None:
        self.outbox, self._ledger = outbox, outbox.ledger
        self._deadline = float("inf")
        self._shortcut: Shortcut | None = None
        self._sending_since: float | None = None
        self._unsent = 0
        """Rows of the item in hand."""
        self._seconds = 0.0
        self._lock = threading.Lock()
        self._thread = threading.Thread(target=self._run, name="sender", daemon=True)

    @property
    def seconds(self) -> float:
        """Spent on sending, and on waiting for the peer."""
        since, now = self._sending_since, time.monotonic()
        return self._seconds + now - (since or now)

    def start(self, on_error: Callable[[BaseException], None]) -> None:
        self._on_error = on_error
        self._thread.start()

    def finish(self, deadline: float) -> None:
        self._deadline = min(deadline, self._deadline)
        self.outbox.close()

    def join(self) -> None:
        """What is left then counts as dropped."""
        if self._thread.is_alive():
            self._thread.join(self._patience())
        self._give_up()

    def _run(self) -> None:
        try:
            while not self._is_late():
                is_last = self.outbox.is_closed
                if item := self.outbox.take(_IDLE_TICK, self._shortcut):
                    self._unsent = item.batch.rows
                    self._sending_since = began = time.monotonic()
                    try:
                        self._send(item)
                    except Exception as error:
                        self._settle(self._unsent, error, "output")
                    self._sending_since = None
                    self._seconds += time.monotonic() - began
                    del item
                elif is_last:
                    break
                else:
                    self._idle()
        except Exception as error:
            self._on_error(error)
        finally:
            self._close(max(self._deadline - time.monotonic(), 0))

    def _is_late(self) -> bool:
        return time.monotonic() >= self._deadline

    def _settle(self, rows: int, error: BaseException | None = None, reason: str = "") -> None:
        with self._lock:
            rows = min(rows, self._unsent)
            self._unsent -= rows
        if error is None or not rows:
            self._ledger.settle(rows, "emitted")
        else:
            self._ledger.lose(rows, "rejected" if reason == "format" else "failed", reason, error)

    def _give_up(self) -> None:
        with self._lock:
            rows, self._unsent = self._unsent, 0
        while item := self.outbox.take(0):
            rows += item.batch.rows
        if rows:
            self._ledger.lose(rows, "dropped", "shutdown", "nobody took them within drain_timeout")

    def _patience(self) -> float | None:
        """How long `join` waits."""
        return None

    def _send(self, item: Item) -> None:
        raise NotImplementedError

    def _idle(self) -> None:
        """Called now and then while there is nothing to send."""

    def _close(self, linger: float) -> None:
        """Called last, in the thread."""


class SocketSender(Sender):
    def __init__(self, outbox: Outbox, outlet: Outlet, baton: Baton) -> None:
        super().__init__(outbox)
        self._outlet, self._baton = outlet, baton
        self._next_outlets: deque[Outlet] = deque()
        self._epoch = secrets.randbits(63)
        self._shortcut = self._offer_timed

    def redirect(self, outlet: Outlet) -> None:
        """What hasn't been sent goes there instead."""
        self._next_outlets.append(outlet)

    def _follow_redirects(self) -> None:
        while self._next_outlets:
            self._outlet.close(_LINGER)
            self._outlet = self._next_outlets.popleft()

    def _is_interrupted(self) -> bool:
        return bool(self._next_outlets) or self._is_late()

    def _offer_timed(self, source: str, batch: Batch, index: int, style: Style) -> int:
        if self._next_outlets:
            return 0
        began = time.monotonic()
        sent = self._offer(source, batch, index, style)
        self._seconds += time.monotonic() - began
        return sent

    def _offer(self, source: str, batch: Batch, index: int, style: Style) -> int:
        """Whatever goes wrong is left for `_send_waiting` to meet and report."""
        sent, message = 0, Message(batch, source, self._epoch, index)
        try:
            for rows, parts in wire.encode(style.format, message, topic=style.topic):
                if not self._outlet.offer(parts):
                    break
                sent += rows
        except Exception:
            pass
        self._ledger.settle(sent, "emitted")
        return sent

    def _send(self, item: Item) -> None:
        """And those behind it. With the baton nobody adds to them, so the shortcut reopens."""
        self._follow_redirects()
        with self._baton:
            while True:
                sent = self._offer(item.source, item.batch, item.index, item.style)
                if sent < item.batch.rows:
                    break
                if not (following := self.outbox.take(0)):
                    self._unsent = 0
                    return
                item = following
        self._unsent = item.batch.rows - sent
        rest = item.batch.after(sent)
        self._send_waiting(Message(rest, item.source, self._epoch, item.index + sent), item.style)

    def _send_waiting(self, message: Message, style: Style) -> None:
        encoded = wire.encode(style.format, message, topic=style.topic)
        sent = 0  # rows are settled before each wait, as a lock costs more than a small message
        try:
            while self._unsent > sent:
                try:
                    rows, parts = next(encoded)
                except Rejected as error:
                    lost = self._unsent - sent if style.format in wire.BATCH_FORMATS else 1
                    self._settle(lost, error, error.reason)
                    continue
                if not self._outlet.offer(parts):
                    self._settle(sent)
                    sent = 0
                    try:
                        while not self._outlet.send(parts, self._is_interrupted):
                            if self._is_late():
                                return
                            self._follow_redirects()
                    except Refused as error:
                        self._settle(rows, error, "peer")
                        continue
                    if self._outlet.has_skipped:
                        self._ledger.warn("subscriber", _SLOW_SUBSCRIBER)
                sent += rows
        finally:
            self._settle(sent)

    def _idle(self) -> None:
        self._follow_redirects()
        self._outlet.tend()

    def _close(self, linger: float) -> None:
        self._follow_redirects()
        self._outlet.close(linger)
