"""Where one input's messages enter the queues, whether from a socket or from Python."""

import logging
import math
import threading
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

from streamgpu import wire
from streamgpu.engine.admitting.admission import Admission, Admitted
from streamgpu.engine.job import Receipt
from streamgpu.engine.receiving.tags import Flows
from streamgpu.engine.running.scheduler import Resume, Scheduler
from streamgpu.engine.saving.acknowledgements import Acknowledgements
from streamgpu.model.batch import Batch
from streamgpu.model.errors import Error, Rejected
from streamgpu.model.message import Content, Message, MessageLimits
from streamgpu.transport.receiver import Reply
from streamgpu.transport.topics import Topics
from streamgpu.wire.acknowledged import Label, read_label
from streamgpu.wire.formats import netgear
from streamgpu.wire.formats.gnuradio import Tagged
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
    rows: int = 0
    """That it has admitted."""
    flows: Flows = field(default_factory=Flows)

    def enqueue(
        self, message: Message, receipt: Receipt | None, resume: Resume
    ) -> tuple[bool, Rejected | None]:
        """Whether there is room for more, and why the message was rejected if all of it was.

        Call it with the scheduler's gate.
        """
        if type(message) is Tagged:
            admitted = self._admit_each(self.flows.follow(message))
        else:
            admitted = self.admission.admit(message, self.unnamed, self.direct)
        self.rows += message.batch.rows
        if message.sent_at is not None:
            admitted.source.is_acknowledged, admitted.source.drops = True, False
        if receipt:
            receipt.source = admitted.source.name
            for job in admitted.jobs:
                job.receipt = receipt
        if admitted.ended:
            self.scheduler.end(admitted.source, admitted.ended)
        has_room = self.scheduler.put(admitted.source, admitted.jobs, resume)
        return has_room, None if admitted.jobs else admitted.error

    def _admit_each(self, messages: list[Message]) -> Admitted:
        """For the pieces of what came as one message."""
        each = [self.admission.admit(message, self.unnamed, self.direct) for message in messages]
        error = next((admitted.error for admitted in each if admitted.error), None)
        return Admitted(each[0].source, [job for admitted in each for job in admitted.jobs], error)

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
        with self.scheduler.gate:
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
    acknowledgements: Acknowledgements
    decoder: wire.Decoder
    topics: Topics | None = None
    replying: tuple[str, str] | None = None
    """The name and format of the reply output, if there is one."""
    address: str = ""
    messages: int = 0
    """That have come, of any kind."""
    _outsized: float = math.inf
    _mark: int = 0

    def expect_at_most(self, size: int, mark: int) -> None:
        """ZeroMQ's mark was chosen for messages up to this size. Warn once of a larger one."""
        self._outsized, self._mark = size, mark

    def take(self, parts: Content, reply: Reply | None, resume: Resume) -> bool:
        self.messages += 1
        if isinstance(parts, Message):
            message: Message | Rejected = parts
        elif reply and (label := read_label(parts)):
            with self.intake.scheduler.gate:
                return self._take_acknowledged(label, parts[1:], reply, resume)
        else:
            message = self._decode(parts)
        answer = reply and self._answer(parts, reply)
        if isinstance(message, Rejected):
            if answer:
                answer.send(message)
            return True
        if self.topics and not self.topics.matches(message.source or ""):
            return True
        receipt = None
        if answer and self.replying:
            receipt = Receipt(self.replying[0], lambda done: answer.send(done.error, done))
        with self.intake.scheduler.gate:
            has_room, error = self.intake.enqueue(message, receipt, resume)
        if receipt:
            receipt.release(error)
        elif answer:
            answer.send(error)
        return has_room

    def refuse(self, parts: Content, reply: Reply) -> None:
        if isinstance(parts, Message) or not read_label(parts):  # else it will come again
            self.reject(error := Rejected("shutdown", "the daemon is stopping; send it again"))
            self._answer(parts, reply).send(error)

    def reject(self, error: Rejected, parts: Sequence[memoryview] = ()) -> None:
        names = self.decoder.likely_sources(parts)
        self.intake.admission.reject(error, self.intake.unnamed, names, parts)

    def _answer(self, parts: Content, reply: Reply) -> "_Answer":
        is_netgear = not isinstance(parts, Message) and netgear.awaits_reply(parts)
        format = self.replying[1] if self.replying else None
        return _Answer(reply, format, self.address if is_netgear else None)

    def _take_acknowledged(
        self, label: Label, parts: list[memoryview], reply: Reply, resume: Resume
    ) -> bool:
        if not self.acknowledgements.takes(label, reply, is_probe=not parts):
            return True
        message, has_room = self._decode(parts), True
        if isinstance(message, Message):
            message.sent_at = label.time
            has_room, error = self.intake.enqueue(message, None, resume)
        else:
            error = message
        if error:
            self.acknowledgements.reject(label.epoch, str(error))
        return has_room

    def _decode(self, parts: list[memoryview]) -> Message | Rejected:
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
            error = Rejected(*rejection.args)
        self.reject(error, parts)
        return error


@dataclass(slots=True)
class _Answer:
    """What one request is owed."""

    reply: Reply
    format: str | None
    """Of the reply output, if there is one."""
    netgear_address: str | None
    """Where it came, if from NetGear, which reads only replies of its own kind."""

    def send(self, error: Exception | None, done: Receipt | None = None) -> None:
        cause = error and (str(error) if isinstance(error, Error) else repr(error))
        rows = Message(Batch.join(done.batches), done.source) if done and done.batches else None
        if self.netgear_address is not None:
            self.reply(netgear.reply(self.netgear_address, rows, cause or None))
        elif self.format:
            self.reply(wire.encode_reply(self.format, rows, cause or None))
        else:
            self.reply([ERROR + from_name(cause) if error else OK])
