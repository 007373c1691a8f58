"""All of a pipeline's outputs, and the Python program as one more."""

import asyncio
from collections.abc import Callable
from contextlib import ExitStack
from dataclasses import dataclass, replace
from functools import partial

from streamgpu.engine.admitting.binding import CALLER
from streamgpu.engine.baton import Baton
from streamgpu.engine.config.ends import Output, addresses_of, call_of, credentials_of, curve_of
from streamgpu.engine.config.marks import sends_small_messages
from streamgpu.engine.config.outline import named_outputs
from streamgpu.engine.config.pipeline import Pipeline
from streamgpu.engine.config.sections import shares
from streamgpu.engine.core import Ends
from streamgpu.engine.job import Job
from streamgpu.engine.saving.lineage import pair_outputs
from streamgpu.engine.sending.callbacks import CallbackSender
from streamgpu.engine.sending.outbox import Outbox, Style
from streamgpu.engine.sending.senders import Sender, SocketSender
from streamgpu.engine.surroundings import Surroundings
from streamgpu.engine.watching.ledger import Ledger
from streamgpu.model.batch import Batch
from streamgpu.model.errors import ConfigError
from streamgpu.transport.curve import Door, Guard
from streamgpu.transport.outlet import Outlet
from streamgpu.transport.sockets import make_context


@dataclass
class Line:
    """One output, which is known by its ledger. `reply` has no sender."""

    settings: Output
    ledger: Ledger
    sender: Sender | None = None
    door: Door | None = None
    outlet: Outlet | None = None
    """One that is open, and not yet its sender's."""


Lines = dict[str, Line]


class Outputs:
    """A config's outputs come into use in three steps: `prepare`, `connect` and `switch`."""

    def __init__(
        self,
        pipeline: Pipeline,
        surroundings: Surroundings,
        loop: asyncio.AbstractEventLoop,
        baton: Baton,
        on_room: Callable[[], None],
        on_result: Callable[[], None],
        on_error: Callable[[BaseException], None],
    ) -> None:
        """`on_result` is called after each addition to `results`."""
        self._surroundings, self._loop, self._baton = surroundings, loop, baton
        self._on_room, self._on_result, self._on_error = on_room, on_result, on_error
        sockets = sum(len(addresses_of(end)) for end in pipeline.outputs)
        self._context = make_context(min(sockets, 4), sockets)
        self._guard = Guard(self._context)
        self.lines: Lines = {}
        self._senders: list[Sender] = []  # also those that are coming or going
        ledger = Ledger(f"{pipeline.name}: results")
        self.results = Outbox(ledger, _budget(pipeline), patient=True, on_room=on_room)
        self._blocking = [self.results]
        self.is_lenient = False
        """Whether to take results although an output is full."""

    @property
    def ends(self) -> Ends:
        return self.ends_of(self.lines)

    def ends_of(self, lines: Lines) -> Ends:
        ends = {CALLER: (self.results.ledger, self._to_caller)}
        return ends | {
            name: (line.ledger, line.sender.outbox.put)
            if line.sender
            else (line.ledger, partial(_to_requester, name, line.ledger))
            for name, line in lines.items()
        }

    def prepare(self, pipeline: Pipeline, undo: ExitStack) -> Lines:
        """Open the sockets that are new. Nothing else changes yet."""
        named, lines = named_outputs(pipeline), Lines()
        old = {name: _place(line.settings) for name, line in self.lines.items()}
        pairs = pair_outputs(old, {name: _place(end) for name, end in named.items()})
        before = {new: self.lines[name] for name, new in pairs.items()}
        for name, settings in named.items():
            line = lines[name] = Line(settings, Ledger(f"{pipeline.name}: {name}"))
            if name in before and _kind(before[name].settings) == _kind(settings):
                line = lines[name] = replace(before[name], settings=settings)
                if _place(before[name].settings) == _place(settings):
                    _check_backlog(name, line, 2 * shares(pipeline.limits).outputs)
                    continue
            if settings.socket and addresses_of(settings):
                line.door = Door(self._guard, curve_of(settings))
                small = sends_small_messages(pipeline, settings)
                line.outlet = self._surroundings.open_outlet(
                    self._context,
                    settings.socket,
                    addresses_of(settings),
                    line.door,
                    small=small,
                    native=settings.format == "native",
                )
                undo.callback(line.outlet.close, 0)
        return lines

    def successors(self, lines: Lines) -> dict[str, str]:
        """The name that each output has among these, if it stays."""
        names = {line.ledger: name for name, line in lines.items()}
        kept = {old: names[line.ledger] for old, line in self.lines.items() if line.ledger in names}
        return kept | {CALLER: CALLER}

    def connect(self, pipeline: Pipeline, lines: Lines) -> None:
        """Results go to the new places, and an output that is going holds nothing up any more."""
        budget = _budget(pipeline)
        for name, line in lines.items():
            settings, outlet, line.outlet = line.settings, line.outlet, None
            if line.door:
                line.door.curve = curve_of(settings)
            if isinstance(line.sender, CallbackSender) and (call := call_of(settings)):
                line.sender.call = call
            elif isinstance(line.sender, SocketSender) and outlet:
                line.sender.redirect(outlet)
            elif outlet or settings.python:
                line.sender = self._start(name, line, outlet, budget)
            if line.sender:
                drops = settings.overload == "drop_oldest"
                line.sender.outbox.configure(budget, drops, settings.max_age)
        # Beside real outputs, results that the program never reads mustn't stop the pipeline.
        self.results.configure(budget, bool(lines), None)
        self._blocking = [self.results, *(n.sender.outbox for n in lines.values() if n.sender)]

    def switch(self, pipeline: Pipeline, lines: Lines) -> None:
        """While no batch runs."""
        old, self.lines = self.lines, lines
        for name, line in old.items():
            if name not in lines or lines[name].ledger is not line.ledger:
                line.ledger.move(line.ledger.name)
        for name, line in lines.items():
            if name not in old or old[name].ledger is not line.ledger:
                counters = self._surroundings.counters
                line.ledger.move(f"{pipeline.name}: {name}", counters, (pipeline.name, name))
            if line.sender:
                has_topic = line.settings.topic and line.settings.socket == "pub"
                line.sender.outbox.style = Style(line.settings.format, has_topic)

    def dismiss_others(self, deadline: float) -> None:
        kept = {line.sender for line in self.lines.values()}
        self._dismiss([sender for sender in self._senders if sender not in kept], deadline)

    def _dismiss(self, senders: list[Sender], deadline: float) -> None:
        """They send what is left until this time, and count the rest as dropped."""
        for sender in senders:
            sender.finish(deadline)
        for sender in senders:
            sender.join()
        self._senders = [sender for sender in self._senders if sender not in senders]

    def is_blocked(self) -> bool:
        return not self.is_lenient and any(outbox.is_full for outbox in self._blocking)

    def laggard(self, before: float) -> str | None:
        """An output that promises every result, and still has some from before this time."""
        outboxes = [sender.outbox for sender in self._senders] if self.lines else [self.results]
        return next((outbox.ledger.name for outbox in outboxes if outbox.owes(before)), None)

    def hurry(self, deadline: float) -> None:
        """For the senders that are being dismissed."""
        for sender in self._senders:
            if sender.outbox.is_closed:
                sender.finish(deadline)

    def close(self, deadline: float) -> None:
        self.results.close()
        self._on_result()
        self._dismiss(self._senders, deadline)
        self._context.destroy()

    def _start(self, name: str, line: Line, outlet: Outlet | None, budget: int) -> Sender:
        outbox = Outbox(line.ledger, budget, on_room=self._on_room)
        sender: Sender
        if outlet:
            sender = SocketSender(outbox, outlet, self._baton)
        else:
            call = call_of(line.settings)
            assert call
            sender = CallbackSender(outbox, call, self._loop)
        self._surroundings.timeline.wrap(sender, "_send", f"send {name}")
        self._senders = [*self._senders, sender]
        sender.start(self._on_error)
        return sender

    def _to_caller(self, job: Job, batch: Batch) -> None:
        if job.receipt and job.receipt.output == CALLER:
            _to_requester(CALLER, self.results.ledger, job, batch)
        else:
            self.results.put(job, batch)
            self._on_result()


def _budget(pipeline: Pipeline) -> int:
    return shares(pipeline.limits).outputs // max(len(pipeline.outputs), 1)


def _check_backlog(name: str, line: Line, most: int) -> None:
    """A reload lets the waiting rows run although an output is full, which mustn't add up."""
    if line.sender and line.sender.outbox.nbytes > most:
        raise ConfigError(f"{name} has too many results waiting; mend its peer, or its address")


def _place(settings: Output) -> object:
    return settings.socket, set(addresses_of(settings)), call_of(settings), credentials_of(settings)


def _kind(settings: Output) -> object:
    return bool(addresses_of(settings)), bool(settings.python)


def _to_requester(output: str, ledger: Ledger, job: Job, batch: Batch) -> None:
    if job.receipt and job.receipt.output == output:
        job.receipt.batches.append(batch.keep())
        ledger.settle(batch.rows, "emitted")
    else:
        ledger.settle(batch.rows, "filtered", "no_request")
