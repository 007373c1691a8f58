"""One address of an input: its socket, and what becomes of its messages."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial

from streamgpu.engine.config import marks
from streamgpu.engine.config.ends import Input, credentials_of, curve_of, decoder_for, drops_oldest
from streamgpu.engine.config.outline import named_inputs, named_outputs
from streamgpu.engine.config.pipeline import Pipeline
from streamgpu.engine.config.sections import message_limits, shares
from streamgpu.engine.receiving.intake import SocketIntake
from streamgpu.model.errors import Rejected
from streamgpu.model.schema import Array
from streamgpu.transport.channel import Channel, ChannelOptions
from streamgpu.transport.curve import Door
from streamgpu.transport.receiver import Lane
from streamgpu.transport.shm import is_shared
from streamgpu.transport.shm.reader import Reader
from streamgpu.transport.sockets import Context
from streamgpu.transport.topics import Topics
from streamgpu.wire.formats import netgear
from streamgpu.wire.joining.frames import join_native
from streamgpu.wire.joining.images import ImageJoiner
from streamgpu.wire.joining.records import RecordJoiner

# A message over the limit is still read, so that it can be counted and answered. Only a part this
# far over is left to ZeroMQ, which cuts its sender off.
_OVERSIZE = 256 << 20


@dataclass(eq=False)
class Feed:
    input: str
    settings: Input
    address: str
    bind: bool
    handler: SocketIntake
    door: Door
    inlet: Channel | Reader
    lane: Lane | None = None

    def fits(self, settings: Input, address: str, bind: bool) -> bool:
        """Whether its socket can serve these settings."""
        is_there = (address, bind) == (self.address, self.bind)
        return is_there and _fixed(settings, address) == _fixed(self.settings, address)

    def configure(self, pipeline: Pipeline, input: str) -> None:
        """All that can change while its socket is open, but for the admission."""
        self.input, self.settings = input, (settings := named_inputs(pipeline)[input])
        handler, outputs = self.handler, named_outputs(pipeline).items()
        handler.intake.unnamed = input if self.bind else self.address
        handler.intake.direct = not pipeline.outputs
        handler.intake.flows.rate = settings.rate
        handler.intake.flows.is_clocked = settings.records.time == "rx_time"
        handler.address = self.address
        handler.decoder = decoder_for(settings, pipeline.limits)
        handler.topics = Topics(settings.topics) if settings.topics else None
        handler.replying = next(((n, o.format) for n, o in outputs if o.socket == "reply"), None)
        self.door.curve = curve_of(settings)
        if isinstance(self.inlet, Channel):
            joiners = RecordJoiner(handler.decoder), ImageJoiner(handler.decoder)
            request = settings.request.encode()
            self.inlet.adapt(_prefixes(settings), request, netgear.awaits_reply, *joiners)


def open_ring(
    pipeline: Pipeline,
    settings: Input,
    end: tuple[str, bool],
    handler: SocketIntake,
    pin: Callable[[Array], Callable[[], None]],
) -> Reader:
    limits = pipeline.limits

    def pin_if_it_fits(ring: Array) -> Callable[[], None]:
        """Pinning commits all of a ring, whose size is the peer's choice."""
        return pin(ring) if ring.nbytes <= limits.memory else lambda: None

    join = partial(join_native, message_limits(limits)) if _is_native(settings) else None
    drops, budget = drops_oldest(settings), shares(limits).queues
    return Reader([end], handler.reject, pin=pin_if_it_fits, join=join, drops=drops, budget=budget)


def open_channel(
    pipeline: Pipeline,
    settings: Input,
    end: tuple[str, bool],
    handler: SocketIntake,
    context: Context,
    door: Door,
    io_thread: int,
) -> Channel:
    assert settings.socket
    limits, mark = pipeline.limits, marks.input_mark(pipeline, settings)
    options = ChannelOptions(
        settings.socket,
        *end,
        max_part=limits.message_size + _OVERSIZE,
        max_parts=limits.parts,
        mark=mark,
        prefixes=_prefixes(settings),
        io_thread=None if end[1] else io_thread,
    )
    if not settings.queue and mark > marks.FOR_FRAMES:
        handler.expect_at_most(limits.memory // mark, mark)
    cause = f"a part was far over limits.message_size ({limits.message_size:,} bytes)"
    return Channel(context, options, door, partial(handler.reject, Rejected("limit", cause)))


def _prefixes(settings: Input) -> list[bytes]:
    prefixes = Topics(settings.topics).prefixes
    # imagezmq sends no topic: its name is in a header that starts like this.
    return sorted({*prefixes, b'{"msg"'}) if settings.topics else prefixes


def _is_native(settings: Input) -> bool:
    return settings.format in ("auto", "native") and not settings.dtype


def _fixed(settings: Input, address: str) -> object:
    assert settings.socket
    is_ring = is_shared([address], settings.socket)
    of_ring = is_ring and (drops_oldest(settings), _is_native(settings))
    return settings.socket, settings.queue, credentials_of(settings), of_ring
