"""All of a pipeline's outputs, and the Python program as one more."""

import asyncio
from collections.abc import Callable
from functools import partial

from streamgpu.engine.baton import Baton
from streamgpu.engine.binding import CALLER
from streamgpu.engine.config import Output
from streamgpu.engine.job import Job
from streamgpu.engine.ledger import Ledger
from streamgpu.engine.marks import sends_small_messages
from streamgpu.engine.outbox import Outbox
from streamgpu.engine.pipeline import Pipeline
from streamgpu.engine.runner import Deliver
from streamgpu.engine.senders import CallbackSender, Sender, SocketSender
from streamgpu.engine.timeline import Timeline
from streamgpu.model.batch import Batch
from streamgpu.transport.outlet import open_outlet
from streamgpu.transport.sockets import make_context


class Outputs:
    def __init__(
        self, pipeline: Pipeline, on_room: Callable[[], None], on_result: Callable[[], None]
    ) -> None:
        """`on_result` is called after each addition to `results`."""
        self._pipeline, self._on_room, self._on_result = pipeline, on_room, on_result
        self._budget = pipeline.limits.for_outputs // max(len(pipeline.outputs), 1)
        sockets = sum(len(end.bind) + len(end.connect) for end in pipeline.outputs)
        self._context = make_context(min(sockets, 4), sockets)
        self._senders: list[Sender] = []
        # Beside real outputs, results that the program never reads mustn't stop the pipeline.
        self.results = Outbox(
            Ledger(f"{pipeline.name}: results"),
            self._budget,
            drops=bool(pipeline.outputs),
            patient=True,
            on_room=on_room,
        )
        self._outboxes = [self.results]
        self.ends: dict[str, tuple[Ledger, Deliver]] = {
            CALLER: (self.results.ledger, self._to_caller)
        }

    def open(self, loop: asyncio.AbstractEventLoop, timeline: Timeline, baton: Baton) -> None:
        for name, settings in self._pipeline.named_outputs().items():
            ledger = Ledger(f"{self._pipeline.name}: {name}")
            if settings.socket == "reply":
                self.ends[name] = ledger, partial(_to_requester, name, ledger)
                continue
            drops = settings.overload == "drop_oldest"
            outbox = Outbox(
                ledger, self._budget, drops=drops, max_age=settings.max_age, on_room=self._on_room
            )
            self._senders.append(self._sender(outbox, settings, loop, baton))
            timeline.wrap(self._senders[-1], "_send", f"send {name}")
            self._senders[-1].start()
            self._outboxes.append(outbox)
            self.ends[name] = ledger, outbox.put

    def is_blocked(self) -> bool:
        return any(outbox.is_full for outbox in self._outboxes)

    def close(self, deadline: float) -> None:
        """Send what is left until this time, and count the rest as dropped."""
        self.results.close()
        self._on_result()
        for sender in self._senders:
            sender.finish(deadline)
        for sender in self._senders:
            sender.join()
        self._context.destroy()

    def _sender(
        self, outbox: Outbox, settings: Output, loop: asyncio.AbstractEventLoop, baton: Baton
    ) -> Sender:
        if settings.python:
            return CallbackSender(outbox, settings.python, loop)
        assert settings.socket
        ends = [(at, True) for at in settings.bind] + [(at, False) for at in settings.connect]
        small = sends_small_messages(self._pipeline, settings)
        outlet = open_outlet(self._context, settings.socket, ends, small=small)
        return SocketSender(outbox, outlet, settings, baton)

    def _to_caller(self, job: Job, batch: Batch) -> None:
        if job.receipt and job.receipt.output == CALLER:
            _to_requester(CALLER, self.results.ledger, job, batch)
        else:
            self.results.put(job, batch)
            self._on_result()


def _to_requester(output: str, ledger: Ledger, job: Job, batch: Batch) -> None:
    if job.receipt and job.receipt.output == output:
        job.receipt.batches.append(batch.keep())
        ledger.settle(batch.rows, "emitted")
    else:
        ledger.settle(batch.rows, "filtered", "no_request")
