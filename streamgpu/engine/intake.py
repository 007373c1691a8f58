"""Where one input's messages enter the queues, whether from a socket or from Python."""

import logging
import math
import threading
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from typing import Any

from streamgpu import wire
from streamgpu.engine.admission import Admission
from streamgpu.engine.job import Receipt
from streamgpu.engine.scheduler import Resume, Scheduler
from streamgpu.model.batch import Batch
from streamgpu.model.errors import Rejected
from streamgpu.model.message import Message, MessageLimits
from streamgpu.transport.inlet import Content
from streamgpu.transport.receiver import Reply
from streamgpu.transport.topics import Topics
from streamgpu.wire.parts import ERROR, OK, from_name

log = logging.getLogger("streamgpu")


@dataclass
class Intake:
    admission: Admission
    scheduler: Scheduler
    limits: MessageLimits
    unnamed: str
    """The source of messages that name none."""
    direct: bool
    """Results go to the Python program too."""

    def enqueue(
        self, message: Message, receipt: Receipt | None, resume: Resume
    ) -> tuple[bool, Rejected | None]:
        """Whether there is room for more, and why the message was rejected if all of it was."""
        admitted = self.admission.admit(message, self.unnamed, self.direct)
        if receipt:
            receipt.source = admitted.source.name
            for job in admitted.jobs:
                job.receipt = receipt
        has_room = self.scheduler.put(admitted.source, admitted.jobs, resume)
        return has_room, None if admitted.jobs else admitted.error

    def feed(
        self,
        data: Any,
        stream: str | int | None = None,
        metadata: Mapping[str, Any] | None = None,
        receipt: Receipt | None = None,
    ) -> None:
        """Queue a Python value, and wait until there is room for another. Raises `Rejected`."""
        message = self.admission.from_value(data, stream, metadata or {}, self.unnamed, self.limits)
        message.batch.lent = tuple(message.batch.columns)
        message.batch.keep()
        resumed = threading.Event()
        has_room, error = self.enqueue(message, receipt, resumed.set)
        self.scheduler.wake()
        if error:
            raise error
        if receipt:
            receipt.release()
        if not has_room:
            resumed.wait()


@dataclass
class SocketIntake:
    """The receiver's handler for one socket."""

    intake: Intake
    decoder: wire.Decoder
    topics: Topics | None
    replying: tuple[str, str] | None
    """The name and format of the reply output, if there is one."""
    _outsized: float = math.inf
    _mark: int = 0

    def expect_at_most(self, size: int, mark: int) -> None:
        """ZeroMQ's mark was chosen for messages up to this size. Warn once of a larger one."""
        self._outsized, self._mark = size, mark

    def take(self, parts: Content, reply: Reply | None, resume: Resume) -> bool:
        if not (message := parts if isinstance(parts, Message) else self._decode(parts, reply)):
            return True
        if self.topics and not self.topics.matches(message.source or ""):
            return True
        receipt = None
        if reply and self.replying:
            receipt = Receipt(self.replying[0], lambda done: self._answer(reply, done.error, done))
        has_room, error = self.intake.enqueue(message, receipt, resume)
        if receipt:
            receipt.release(error)
        elif reply:
            self._answer(reply, error)
        return has_room

    def refuse(self, reply: Reply) -> None:
        self.reject(Rejected("shutdown", "the daemon is stopping; send it again"), reply)

    def reject(
        self, error: Rejected, reply: Reply | None = None, names: Iterable[str] = ()
    ) -> None:
        self.intake.admission.reject(error, self.intake.unnamed, names)
        if reply:
            self._answer(reply, error)

    def _decode(self, parts: list[memoryview], reply: Reply | None) -> Message | None:
        if (size := sum(map(len, parts))) > self._outsized:
            self._outsized = math.inf
            log.warning(
                "%s: ZeroMQ may hold %d messages for each peer, which at %s bytes is more than "
                "limits.memory; set `queue: 4` on this input",
                *(self.intake.unnamed, self._mark, f"{size:,}"),
            )
        try:
            return self.decoder.decode(parts)
        except Rejected as rejection:
            # A new one, as the log may keep it, and its traceback holds the message.
            self.reject(Rejected(*rejection.args), reply, self.decoder.likely_sources(parts))
            return None

    def _answer(self, reply: Reply, error: Exception | None, done: Receipt | None = None) -> None:
        if not self.replying:
            reply([ERROR + from_name(error) if error else OK])
            return
        rows = Message(Batch.join(done.batches), done.source) if done and done.batches else None
        reply(wire.encode_reply(self.replying[1], rows, str(error) if error else None))
