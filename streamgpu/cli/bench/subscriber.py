"""The subscriber, in a child process. It decodes only what it times, so as not to be the limit."""

import random
import time
from collections.abc import Sequence
from dataclasses import dataclass

import zmq

from streamgpu.cli.bench.child import Cues
from streamgpu.cli.bench.publishers import Timed
from streamgpu.model.message import MessageLimits
from streamgpu.wire import Decoder, Part
from streamgpu.wire.parts import OK

_PARTNERS = {"pub": zmq.SUB, "push": zmq.PULL, "pair": zmq.PAIR, "req": zmq.REP}
_DECODER = Decoder(limits=MessageLimits(message_size=1 << 40, pixels=1 << 30), lazy=True)
_TICK_MS = 20


@dataclass(frozen=True)
class Tap:
    address: str
    socket: str
    """The output's."""
    share: float
    """Of its messages, to time."""


def subscribe(taps: Sequence[Tap], cues: Cues) -> list[Timed]:
    context, poller, found = zmq.Context(), zmq.Poller(), []
    try:
        tapped = {context.socket(_PARTNERS[tap.socket]): tap for tap in taps}
        for socket, tap in tapped.items():
            socket.rcvhwm, socket.reconnect_ivl = 16, _TICK_MS
            if tap.socket == "pub":
                socket.subscribe(b"")
            socket.connect(tap.address)
            poller.register(socket, zmq.POLLIN)
        while tapped and not cues.stopping.is_set():
            for socket, _ in poller.poll(_TICK_MS):
                parts, now = socket.recv_multipart(copy=False), time.time_ns()
                if tapped[socket].socket == "req":
                    socket.send(OK)
                if random.random() < tapped[socket].share:
                    found.append((_due([part.buffer for part in parts]), now))
    finally:
        context.destroy(linger=0)
    cues.stopping.wait()
    return found


def _due(parts: Sequence[Part]) -> int:
    [due] = _DECODER.decode(parts).batch.columns["time"].take(slice(1)).cells()
    return round(due * 1e9) if isinstance(due, float) else int(due)  # JSON has seconds
