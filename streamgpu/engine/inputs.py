"""All of a pipeline's inputs: opens them, and stops them."""

import asyncio
import time
from collections.abc import Callable
from functools import partial

from streamgpu.backends.cpu import cores
from streamgpu.engine import marks
from streamgpu.engine.config import Input
from streamgpu.engine.core import Core
from streamgpu.engine.generators import GeneratorInput
from streamgpu.engine.intake import Intake, SocketIntake
from streamgpu.engine.pipeline import Pipeline
from streamgpu.engine.scheduler import Scheduler
from streamgpu.model.errors import Rejected
from streamgpu.model.schema import Array
from streamgpu.transport.channel import Channel, ChannelOptions
from streamgpu.transport.receiver import Receiver
from streamgpu.transport.shm import is_shared
from streamgpu.transport.shm.reader import Reader
from streamgpu.transport.sockets import make_context
from streamgpu.transport.topics import Topics
from streamgpu.wire.joining import join_native
from streamgpu.wire.record_joining import RecordJoiner

_MOST_THREADS = 16
# A message over the limit is still read, so that it can be counted and answered. Only a part this
# far over is left to ZeroMQ, which cuts its sender off.
_OVERSIZE = 256 << 20


class Inputs:
    def __init__(
        self,
        pipeline: Pipeline,
        core: Core,
        scheduler: Scheduler,
        on_end: Callable[[BaseException | None], None],
    ) -> None:
        """`on_end` is called with a fatal error, or with None once every input has ended."""
        self._pipeline, self._core, self._scheduler = pipeline, core, scheduler
        self._on_end = on_end
        sockets = sum(len(end.bind) + len(end.connect) for end in pipeline.inputs)
        most = min(cores(), _MOST_THREADS)
        # A bound socket may have any number of peers, and ZeroMQ spreads them over I/O threads.
        self._io_threads = most if any(end.bind for end in pipeline.inputs) else min(sockets, most)
        self._context = make_context(self._io_threads, sockets)
        self._receiver = Receiver(scheduler.dispatch, on_end, core.runner.baton)
        self._generators: dict[str, GeneratorInput] = {}
        self._unfinished = set(pipeline.named_inputs())
        self._sockets = 0

    def open(self, loop: asyncio.AbstractEventLoop) -> None:
        limits, direct = self._pipeline.limits.of_message, not self._pipeline.outputs
        for name, settings in self._pipeline.named_inputs().items():
            intake = partial(Intake, self._core.admission(settings), self._scheduler, limits)
            if settings.python:
                on_end = partial(self._finished, name)
                self._generators[name] = GeneratorInput(
                    settings.python, intake(name, direct), self._core.ledger, loop, on_end
                )
            for address in settings.bind:
                self._open_socket(settings, address, intake(name, direct), bind=True)
            for address in settings.connect:
                self._open_socket(settings, address, intake(address, direct), bind=False)

    def start(self) -> None:
        if self._sockets:
            self._receiver.start()
        for generator in self._generators.values():
            generator.start()

    def restarts(self) -> dict[str, int]:
        return {name: generator.backoff.failures for name, generator in self._generators.items()}

    def stop(self, grace: float, deadline: float) -> None:
        """Take in what is on its way, for up to `grace` seconds, and then nothing more."""
        end = time.monotonic() + grace
        self._receiver.stop(grace)
        for generator in self._generators.values():
            generator.stop()
        self._receiver.join(max(deadline - time.monotonic(), 0))
        for generator in self._generators.values():
            generator.join(max(end - time.monotonic(), 0))

    def close(self, linger: float) -> None:
        """Send the last replies, and free the ports."""
        self._receiver.close(linger)
        self._context.destroy()

    def _finished(self, name: str) -> None:
        self._unfinished.discard(name)
        if not self._unfinished:
            self._on_end(None)

    def _open_socket(self, settings: Input, address: str, intake: Intake, *, bind: bool) -> None:
        assert settings.socket
        limits, outputs = intake.limits, self._pipeline.named_outputs().items()
        replying = next(
            ((name, end.format) for name, end in outputs if end.socket == "reply"), None
        )
        topics = Topics(settings.topics)
        decoder = settings.decoder(limits)
        handler = SocketIntake(intake, decoder, topics if settings.topics else None, replying)
        self._core.timeline.wrap(handler, "take", "receive")
        self._sockets += 1
        if is_shared([address], settings.socket):
            join = partial(join_native, limits) if decoder.format in ("auto", "native") else None
            ends, drops = [(address, bind)], settings.drops
            budget = self._pipeline.limits.for_queues
            reader = Reader(
                ends, handler.reject, pin=self._pin, join=join, drops=drops, budget=budget
            )
            self._receiver.add(reader, handler)
            return
        options = ChannelOptions(
            settings.socket,
            address,
            bind,
            max_part=limits.message_size + _OVERSIZE,
            max_parts=limits.parts,
            mark=marks.input_mark(self._pipeline, settings),
            # imagezmq sends no topic: its name is in a header that starts like this.
            prefixes=[*topics.prefixes, b'{"msg"'] if settings.topics else topics.prefixes,
            request=settings.request.encode(),
            io_thread=None if bind else self._sockets % self._io_threads,
        )
        cause = f"a part was far over limits.message_size ({limits.message_size:,} bytes)"
        on_cut = partial(handler.reject, Rejected("limit", cause))
        if not settings.queue and options.mark > marks.FOR_FRAMES:
            handler.expect_at_most(self._pipeline.limits.memory // options.mark, options.mark)
        channel = Channel(self._context, options, on_cut, RecordJoiner(decoder))
        self._receiver.add(channel, handler)

    def _pin(self, ring: Array) -> Callable[[], None]:
        """Pinning commits all of a ring, whose size is the peer's choice."""
        fits = ring.nbytes <= self._pipeline.limits.memory
        return self._core.backend.pin(ring) if fits else lambda: None
