"""Encrypts a socket's connections with CURVE, and admits only the peers that are listed."""

import logging
import threading
import time
from collections.abc import Callable, Iterable
from itertools import count
from typing import Any
from weakref import WeakValueDictionary

import zmq
from zmq.utils import z85

from streamgpu.model.errors import ConfigError
from streamgpu.transport.keys import Key, read_key, read_public_keys
from streamgpu.transport.sockets import Context, Socket

log = logging.getLogger("streamgpu")

_QUIET = 10  # seconds between two lines about refused peers, which try again and again


class Curve:
    """One end's keys. Each is a file from `streamgpu keygen`, or a key's 40 characters.

    `secret` is its own. Of two peers one has `allow`, the public keys that it admits or a folder
    of them. The other has `server`, the first one's public key. Either may be the one that binds.
    """

    def __init__(
        self, secret: Key, *, server: Key | None = None, allow: Key | Iterable[Key] | None = None
    ) -> None:
        if (server is None) == (allow is None):
            raise ConfigError("needs either `allow`, its peers' keys, or `server`, its peer's key")
        self._secret = read_key(secret, secret=True).encode()
        self._server = None if server is None else read_key(server).encode()
        self._allowed = frozenset(key.encode() for key in read_public_keys(allow or ()))


def spelled(curve: Curve | None) -> dict[str, Any] | None:
    """The arguments that make it again, in another process."""
    if not curve:
        return None
    server = curve._server and curve._server.decode()
    allow = None if server else [key.decode() for key in curve._allowed]
    return {"secret": curve._secret.decode(), "server": server, "allow": allow}


class Guard:
    """Answers ZeroMQ's question whether to admit a peer. Without that, CURVE admits anyone.

    Its thread starts with the first door that needs it, and ends with the context.
    """

    def __init__(self, context: Context) -> None:
        self._context, self._is_started = context, False
        self._doors: WeakValueDictionary[bytes, Door] = WeakValueDictionary()
        self._numbers = count()
        self._quiet_until = 0.0

    def watch(self, door: "Door") -> bytes:
        """The name by which ZeroMQ is to ask about it."""
        if not self._is_started:
            # Of a shadow, so that destroying the context doesn't close it under its thread.
            socket: Socket = zmq.Context.shadow(self._context.underlying).socket(zmq.REP)
            socket.bind("inproc://zeromq.zap.01")
            threading.Thread(target=self._answer, args=[socket], name="guard", daemon=True).start()
            self._is_started = True
        self._doors[domain := b"%d" % next(self._numbers)] = door
        return domain

    def _answer(self, socket: Socket) -> None:
        """https://rfc.zeromq.org/spec/27/"""
        try:
            while True:
                version, request, domain, address, _, _, *keys = socket.recv_multipart()
                status = b"200" if self._admits(domain, address, b"".join(keys)) else b"400"
                socket.send_multipart([version, request, status, b"", b"", b""])
        except zmq.ContextTerminated:
            pass
        finally:
            socket.close(0)

    def _admits(self, domain: bytes, address: bytes, key: bytes) -> bool:
        door, key = self._doors.get(domain), z85.encode(key)
        if door and door.curve and key in door.curve._allowed:
            return True
        if time.monotonic() >= self._quiet_until:
            self._quiet_until = time.monotonic() + _QUIET
            peer = address.decode(errors="replace") or "this machine"
            log.warning("refused a peer at %s, as its key %s isn't in `allow`", peer, key.decode())
        return False


class Door:
    """Puts one end's keys, if it has any, on its sockets. Keep it for as long as they are open."""

    def __init__(self, guard: Guard, curve: Curve | None) -> None:
        self._curve = curve
        self.on_change: Callable[[Curve], object] = lambda _: None
        self._domain = guard.watch(self) if curve and not curve._server else b""

    @property
    def curve(self) -> Curve | None:
        """One that differs only in `allow` may take its place, for later connections."""
        return self._curve

    @curve.setter
    def curve(self, curve: Curve | None) -> None:
        self._curve = curve
        if curve:
            self.on_change(curve)

    def fit(self, socket: Socket) -> None:
        """Before it binds or connects."""
        if not (curve := self.curve):
            return
        socket.curve_secretkey = curve._secret
        socket.curve_publickey = zmq.curve_public(curve._secret)
        if curve._server:
            socket.curve_serverkey = curve._server
        else:
            socket.curve_server, socket.zap_domain = True, self._domain
            socket.zap_enforce_domain = True
