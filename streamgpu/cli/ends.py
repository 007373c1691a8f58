"""The options of commands that talk to an address, and the sockets that they open by them."""

import math
import threading
import time
from collections.abc import Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, contextmanager
from dataclasses import dataclass
from typing import TYPE_CHECKING, Annotated, Literal

import typer

from streamgpu.cli.options import duration
from streamgpu.cli.peer import Kind, choose_socket
from streamgpu.cli.terminal import say
from streamgpu.model.errors import Error

if TYPE_CHECKING:
    from streamgpu.cli.raw import RawPublisher, RawSubscriber
    from streamgpu.client import Curve

Sending = Literal["push", "pub", "req", "pair"]
Receiving = Literal["sub", "pull", "rep", "pair"]

SendingSocket = Annotated[
    Sending | None, typer.Option(help="Default: what suits the peer; with --bind, pub.")
]
ReceivingSocket = Annotated[
    Receiving | None, typer.Option(help="Default: what suits the peer; with --bind, pull.")
]
Bind = Annotated[bool, typer.Option("--bind", help="Wait for the peer to connect.")]
Stall = Annotated[float, duration("How long to wait for a peer that stalls.", least=0.01)]
Topics = Annotated[
    list[str] | None, typer.Option(help="A source to keep, or a pattern with *. Repeatable.")
]
Secret = Annotated[str | None, typer.Option(metavar="FILE", help="For CURVE: our secret key.")]
Server = Annotated[str | None, typer.Option(metavar="FILE", help="The peer's public key.")]
Allow = Annotated[
    list[str] | None, typer.Option(metavar="FILE", help="Or a public key to admit. Repeatable.")
]

_SENDERS: dict[str, Sending] = {"rep": "req", "pull": "push", "sub": "pub", "pair": "pair"}
_RECEIVERS: dict[str, Receiving] = {"pub": "sub", "push": "pull", "req": "rep", "pair": "pair"}
_STARTING = 3  # seconds for a daemon that was started just before
_LEAVING = 1.0  # seconds for queued frames, after an interruption or a failure


@dataclass
class End:
    address: str
    bind: bool
    secret: str | None
    server: str | None
    allow: Sequence[str] | None

    def subscriber(
        self,
        socket: Receiving | None,
        topics: Sequence[str] | None,
        timeout: float | None,
        dtype: str | None = None,
    ) -> "RawSubscriber":
        from streamgpu.cli.raw import RawSubscriber

        curve, wait = self._curve(), math.inf if timeout is None else timeout
        socket = self._choose(socket, _RECEIVERS, wait, is_patient=True) or "pull"
        subscriber = RawSubscriber(
            self.address,
            socket=socket,
            bind=self.bind,
            topics=topics or None,
            dtype=dtype,
            curve=curve,
        )
        say(f"reading {subscriber.address} as {socket}", error=True)
        return subscriber

    def publishing(
        self, socket: Sending | None, name: str | None, timeout: float
    ) -> "AbstractContextManager[RawPublisher]":
        """Starts once somebody is there to hear, and ends once every message has left."""
        curve = self._curve()
        socket = self._choose(socket, _SENDERS, min(timeout, _STARTING), is_patient=False) or "pub"
        return _publishing(self.address, socket, self.bind, name, timeout, curve)

    def _curve(self) -> "Curve | None":
        from streamgpu.client import Curve

        if not (self.secret or self.server or self.allow):
            return None
        if not self.secret or bool(self.server) == bool(self.allow):
            raise Error("CURVE needs --secret, and either --server or --allow")
        return Curve(self.secret, server=self.server, allow=self.allow or None)

    def _choose(
        self, asked: Kind | None, partners: Mapping[str, Kind], wait: float, *, is_patient: bool
    ) -> Kind | None:
        def on_wait() -> None:
            if is_patient:
                say(f"waiting for somebody to listen at {self.address}", error=True)

        if self.secret and not self.bind and not asked:
            raise Error("a peer with keys doesn't tell its socket's type; give --socket")
        if self.bind or self.secret:
            return asked
        return choose_socket(self.address, asked, partners, wait, on_wait)


@contextmanager
def _publishing(
    address: str,
    socket: Sending,
    bind: bool,
    name: str | None,
    timeout: float,
    curve: "Curve | None",
) -> Iterator["RawPublisher"]:
    from streamgpu.cli.raw import RawPublisher

    peer = next(theirs for theirs, ours in _SENDERS.items() if ours == socket)
    fix = f"check that a {peer} socket is connected and reading, or raise --timeout"
    publisher = RawPublisher(
        address, socket=socket, bind=bind, source=name, timeout=timeout, linger=timeout, curve=curve
    )
    patience = _LEAVING
    try:
        if address.startswith("ipc://") and socket != "req":
            risk = "over ipc, ZeroMQ drops what a busy peer hasn't read when its sender exits"
            say(f"warning: {risk}; tcp, or a rep input, loses nothing", error=True)
        if bind:
            say(f"waiting for a {peer} socket to connect to {publisher.address}", error=True)
        if socket == "pub":
            publisher.wait_for_subscriber(timeout)
        yield publisher
        patience = timeout
    except TimeoutError as error:
        raise Error(f"{error}; {fix}") from None
    finally:
        # In a thread, as closing waits for a stalled peer, which Ctrl-C or a failure shouldn't.
        began, closing = time.monotonic(), threading.Thread(target=publisher.close, daemon=True)
        closing.start()
        closing.join(patience)
    # ZeroMQ doesn't say that it gave up; only the time that closing took shows it.
    if time.monotonic() - began > 0.99 * timeout:
        raise Error(f"the last frames hadn't left for {address} after {timeout:g} s; {fix}")
