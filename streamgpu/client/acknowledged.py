"""A publisher's socket that keeps each message until the daemon has confirmed it."""

import logging
import select
import threading
import time
from collections import deque
from typing import NamedTuple

import zmq

from streamgpu.client.channel import Channel
from streamgpu.client.waiting import PAUSE, READABLE, Operation
from streamgpu.model.errors import Error
from streamgpu.transport.curve import Curve
from streamgpu.transport.sockets import write
from streamgpu.wire import Part
from streamgpu.wire.acknowledged import Answer, Label, Verdict, read_answer

log = logging.getLogger(__name__)

_PROBE_EVERY, _TICK = 0.2, 0.02
_LONGEST_SILENCE_MS = 10_000
_OVERHEAD = 512  # bytes that keeping a message costs beside its own


class _Kept(NamedTuple):
    time: int
    parts: list[bytes]
    size: int


class AcknowledgedOutbox(Channel):
    """A thread of its own resends, so that the program needn't be sending at the time."""

    def __init__(
        self,
        address: str,
        *,
        bind: bool,
        epoch: int,
        budget: int,
        linger: float,
        curve: Curve | None,
    ) -> None:
        # Not IMMEDIATE, which would discard the last confirmation of a daemon that is stopping.
        options = []
        if bind:
            # A daemon whose machine is gone would take turns with its successor for 15 minutes.
            # This also cuts one that has stopped reading, which connects again and loses nothing.
            options.append((zmq.TCP_MAXRT, _LONGEST_SILENCE_MS))
        super().__init__(zmq.DEALER, [address], bind, options, curve)
        self._epoch, self._budget, self._linger = epoch, budget, linger
        self._sent: deque[_Kept] = deque()
        self._unsent: deque[_Kept] = deque()
        self._oldest = self._round = self._wanted = self._bytes = self.rejected = 0
        self._probe_at = 0.0
        self._refusal = ""
        self._lock, self._is_stopped = threading.Condition(), False
        self._thread = threading.Thread(target=self._tend, name="resender", daemon=True)
        self._thread.start()

    @property
    def unconfirmed(self) -> int:
        with self._lock:
            return len(self._sent) + len(self._unsent)

    def reserve(self, size: int) -> Operation[None]:
        yield from ()

    def send(self, parts: list[Part], cell: object = None) -> Operation[None]:
        kept = _Kept(time.time_ns(), list(map(bytes, parts)), sum(map(len, parts)) + _OVERHEAD)
        while self._bytes and self._bytes + kept.size > self._budget:
            yield from self._await_confirmation()
        with self._lock:
            self._check_refusal()
            if not self._bytes:
                self._lock.notify()
            self._unsent.append(kept)
            self._bytes += kept.size
            self._pump()

    def flush(self) -> Operation[None]:
        with self._lock:
            self._ask()
        while self._bytes:
            yield from self._await_confirmation()

    def _await_confirmation(self) -> Operation[None]:
        with self._lock:
            if self._wanted <= self._oldest:
                self._ask()
            self._pump()
            self._check_refusal()
        yield PAUSE

    def _check_refusal(self) -> None:
        if refusal := self._refusal:
            self._refusal = ""
            raise Error(f"{self.addresses[0]} can confirm nothing: {refusal}")

    def _ask(self) -> None:
        """For all so far to be confirmed now, and not only at the next checkpoint."""
        self._wanted, self._probe_at = self._oldest + self.unconfirmed, 0

    def _tend(self) -> None:
        poller = select.poll()
        poller.register(self._descriptor, select.POLLIN)
        while True:
            with self._lock:
                self._lock.wait_for(lambda: self._bytes or self._is_stopped)
                if self._is_stopped:
                    return
                self._pump()
            poller.poll(1000 * _TICK)

    def _pump(self) -> None:
        """Call it with the lock."""
        while self.is_ready(READABLE):
            answer = read_answer(self.socket.recv_multipart()[1:])
            if not answer:
                self._refusal = "it doesn't answer as a streamgpu daemon's `rep` input does"
            elif answer.epoch == self._epoch:
                self._hear(answer)
        if 2 * self._bytes >= self._budget and self._wanted <= self._oldest:
            self._ask()
        while self._unsent and self._write(self._unsent[0].time, self._unsent[0].parts):
            self._sent.append(self._unsent.popleft())
        # A probe's answer shows a daemon that has restarted, and a confirmation that was lost.
        if self._bytes and (now := time.monotonic()) >= self._probe_at and self._write(0, []):
            self._probe_at = now + _PROBE_EVERY

    def _write(self, sent_at: int, parts: list[bytes]) -> bool:
        number = self._oldest + len(self._sent)
        label = Label(self._epoch, self._round, number, self._oldest, self._wanted, sent_at)
        return write(self.socket, [b"", label.pack(), *parts])

    def _hear(self, answer: Answer) -> None:
        while self._oldest < answer.confirmed and self._bytes:
            self._bytes -= (self._sent or self._unsent).popleft().size
            self._oldest, self._refusal = self._oldest + 1, ""
        if answer.verdict == Verdict.RESEND and answer.round == self._round:
            self._round += 1
            while self._sent and self._oldest + len(self._sent) > answer.expected:
                self._unsent.appendleft(self._sent.pop())
        elif answer.verdict == Verdict.REFUSED:
            self._refusal = answer.cause
        elif answer.verdict == Verdict.REJECTED:
            self.rejected += 1
            if self.rejected.bit_count() == 1:
                log.warning("a message was rejected (%d so far): %r", self.rejected, answer.cause)

    def _close(self) -> None:
        deadline = time.monotonic() + self._linger
        try:
            for _ in self.flush():
                if time.monotonic() >= deadline and (left := self.unconfirmed):
                    messages = f"{left:,} message{'s' * (left != 1)}"
                    raise TimeoutError(f"{self.addresses[0]} hasn't confirmed {messages}")
                time.sleep(0.001)
        finally:
            with self._lock:
                self._is_stopped = True
                self._lock.notify()
            self._thread.join()
            super()._close()
