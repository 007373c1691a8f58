"""All of a pipeline's inputs: opens them, changes them, and stops them."""

import asyncio
import time
from collections.abc import Callable
from contextlib import ExitStack
from functools import partial
from itertools import count

from streamgpu.backends.cpu import cores
from streamgpu.engine.config.ends import Input, addresses_of, call_of, curve_of, decoder_for
from streamgpu.engine.config.outline import named_inputs
from streamgpu.engine.config.pipeline import Pipeline
from streamgpu.engine.config.sections import message_limits
from streamgpu.engine.core import Core
from streamgpu.engine.receiving.feeds import Feed, open_channel, open_ring
from streamgpu.engine.receiving.generators import GeneratorInput
from streamgpu.engine.receiving.intake import Intake, SocketIntake
from streamgpu.engine.running.scheduler import Scheduler
from streamgpu.engine.saving.acknowledgements import Acknowledgements
from streamgpu.model.errors import ConfigError
from streamgpu.transport.curve import Door, Guard
from streamgpu.transport.receiver import Receiver
from streamgpu.transport.shm import is_shared
from streamgpu.transport.sockets import make_context

_MOST_THREADS = 16
_LINGER = 0.2  # seconds for the last replies of a socket that a new config lacks

Feeds = dict[Feed, str]
"""With the name of each one's input."""


class Inputs:
    """A config's inputs come into use by `prepare`, then `switch`, and then `start`."""

    def __init__(
        self,
        pipeline: Pipeline,
        core: Core,
        scheduler: Scheduler,
        acknowledgements: Acknowledgements,
        loop: asyncio.AbstractEventLoop,
        on_end: Callable[[BaseException | None], None],
    ) -> None:
        """`on_end` is called with a fatal error, or with None once every input has ended."""
        self._core, self._scheduler, self._acknowledgements = core, scheduler, acknowledgements
        self._loop, self._on_end = loop, on_end
        sockets = sum(len(addresses_of(end)) for end in pipeline.inputs)
        most = min(cores(), _MOST_THREADS)
        # A bound socket may have any number of peers, and ZeroMQ spreads them over I/O threads.
        is_bound = any(end.bind for end in pipeline.inputs)
        self._io_threads = most if is_bound else min(max(sockets, 1), most)
        self._context = make_context(self._io_threads, sockets)
        self._guard, self._numbers = Guard(self._context), count(1)
        self.receiver = Receiver(scheduler.dispatch, on_end, core.runner.baton)
        self.feeds: list[Feed] = []
        self.generators: dict[str, GeneratorInput] = {}
        self._retired: list[Feed] = []

    def prepare(self, pipeline: Pipeline, undo: ExitStack) -> Feeds:
        """Open the sockets that are new. Nothing else changes yet."""
        free: dict[str, list[Feed]] = {}
        for feed in self.feeds:
            free.setdefault(feed.address, []).append(feed)
        feeds = Feeds()
        for name, settings in named_inputs(pipeline).items():
            for end in addresses_of(settings):
                there = (feed for feed in free.get(end[0], ()) if feed not in feeds)
                if not (kept := next((f for f in there if f.fits(settings, *end)), None)):
                    kept = self._open(pipeline, name, end)
                    undo.callback(kept.inlet.close, 0)
                elif kept.input != name and not settings.name and not kept.settings.name:
                    fix = f"give it `name: {kept.input}`, so that it keeps its streams"
                    raise ConfigError(f"{kept.input} would become {name}; {fix}")
                feeds[kept] = name
        return feeds

    def switch(self, pipeline: Pipeline, feeds: Feeds) -> None:
        """Call it through the receiver, with the scheduler's gate."""
        for feed in self.feeds:
            if feed not in feeds and feed.lane:
                self.receiver.retire(feed.lane)
                self._retired.append(feed)
        named = named_inputs(pipeline)
        admissions = {name: self._core.admission(name, named[name]) for name in named}
        for feed, name in feeds.items():
            feed.configure(pipeline, name)
            feed.handler.intake.admission = admissions[name]
            feed.lane = feed.lane or self.receiver.add(feed.inlet, feed.handler)
            self.receiver.look_at(feed.lane)
        self.feeds, old, generators = list(feeds), dict(self.generators), {}
        for name, settings in named.items():
            if not (call := call_of(settings)):
                continue
            if same := next((n for n, each in old.items() if each.call == call), None):
                generator = old.pop(same)
            else:
                intake, ledger = self._intake(pipeline, name), self._core.ledger
                generator = GeneratorInput(call, intake, ledger, self._loop, self._finished)
            intake, generators[name] = generator.intake, generator
            intake.admission, intake.unnamed = admissions[name], name
            intake.direct = not pipeline.outputs
        self.generators = generators
        for name, generator in old.items():
            # What it is about to feed must be for the steps that will run it.
            generator.intake.admission = self._core.admission(name, Input.model_construct())
            generator.stop()
        for generator in generators.values():
            generator.follow(list(old.values()))

    def start(self) -> None:
        """Those that are new."""
        self.receiver.start()
        for generator in self.generators.values():
            generator.start()

    def close_retired(self) -> None:
        """Once their rows have run, and so have had their replies."""
        while self._retired:
            if lane := self._retired.pop().lane:
                deadline = time.monotonic() + _LINGER
                self.receiver.call(partial(self.receiver.remove, lane, _LINGER, deadline))

    def restarts(self) -> dict[str, int]:
        return {name: generator.backoff.failures for name, generator in self.generators.items()}

    def stop(self, grace: float, deadline: float) -> None:
        """Take in what is on its way, for up to `grace` seconds, and then nothing more."""
        end = time.monotonic() + grace
        self.receiver.stop(grace)
        for generator in self.generators.values():
            generator.stop()
        self.receiver.join(max(deadline - time.monotonic(), 0))
        for generator in self.generators.values():
            generator.join(max(end - time.monotonic(), 0))

    def close(self, linger: float) -> None:
        """Send the last replies, and free the ports."""
        self.receiver.close(linger)
        self._context.destroy()

    def _finished(self) -> None:
        if not self.feeds and all(each.has_ended for each in self.generators.values()):
            self._on_end(None)

    def _intake(self, pipeline: Pipeline, name: str) -> Intake:
        """`switch` gives it its input's admission."""
        admission = self._core.admission(name, named_inputs(pipeline)[name])
        return Intake(admission, self._scheduler, message_limits(pipeline.limits), name, False)

    def _open(self, pipeline: Pipeline, name: str, end: tuple[str, bool]) -> Feed:
        settings = named_inputs(pipeline)[name]
        assert settings.socket
        decoder = decoder_for(settings, pipeline.limits)
        handler = SocketIntake(self._intake(pipeline, name), self._acknowledgements, decoder)
        self._core.timeline.wrap(handler, "take", "receive")
        door = Door(self._guard, curve_of(settings))
        opening = pipeline, settings, end, handler
        inlet = (
            open_ring(*opening, self._core.backend.pin)
            if is_shared([end[0]], settings.socket)
            else open_channel(*opening, self._context, door, next(self._numbers) % self._io_threads)
        )
        return Feed(name, settings, *end, handler, door, inlet)
