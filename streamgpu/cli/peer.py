"""Finds out which socket type suits an address, as ZeroMQ is silent about a mismatch.

A ZeroMQ socket names its type in its handshake: https://rfc.zeromq.org/spec/23/
"""

import re
import socket
import time
from collections.abc import Callable, Mapping
from contextlib import suppress
from functools import partial
from typing import TypeVar

from streamgpu.model.errors import Error

Kind = TypeVar("Kind", bound=str)

_GREETING = b"\xff" + bytes(8) + b"\x7f\x03\x00" + b"NULL".ljust(52, b"\0")
_SOCKET_TYPE = b"\x0bSocket-Type"
# These are answered, or the daemon would log a failed handshake. The others are not, as they would
# take this connection for a real peer, and lose messages to it.
_ANSWERS = {"rep": b"REQ", "pull": b"PUSH", "sub": b"PUB", "pub": b"SUB"}
_ALIKE = {"router": "rep", "dealer": "req", "xpub": "pub", "xsub": "sub"}
_PATIENCE = 3


def choose_socket(
    address: str,
    asked: Kind | None,
    partners: Mapping[str, Kind],
    wait: float,
    on_wait: Callable[[], None] = lambda: None,
) -> Kind:
    """Our type, from `partners`, which is by the peer's. It may take `wait` seconds to appear."""
    deadline = time.monotonic() + wait
    ask: Callable[[str], str | None] = _ask_type
    if address.startswith("shm://"):  # where any sender suits any receiver
        usual = "pull" if "pull" in partners else "pub"
        ask = partial(_ask_role, next((k for k in partners if partners[k] == asked), usual))
    if not (peer := ask(address)):
        on_wait()
    while not peer and time.monotonic() < deadline:
        time.sleep(0.1)
        peer = ask(address)
    if not peer:
        raise Error(f"nobody is listening at {address}; start the other end first, or use --bind")
    if peer not in partners:
        need = f"this command needs one of {', '.join(partners)}"
        raise Error(f"{address} is a {peer} socket, and {need}; is it the pipeline's other end?")
    if asked not in (None, partners[peer]):
        raise Error(f"{address} is a {peer} socket; use --socket {partners[peer]}, or leave it out")
    return partners[peer]


def _ask_role(hoped: str, address: str) -> str | None:
    """A peer that is too busy to greet is taken to be what was hoped for."""
    from streamgpu.transport.shm import SENDER_GREETING
    from streamgpu.transport.shm.places import Place

    if not (link := Place(address).connect()):
        return None
    with link, suppress(OSError):
        link.settimeout(0.5)
        if greeting := link.recv(16):
            types = ("pub", "push") if greeting == SENDER_GREETING else ("pull", "sub")
            return hoped if hoped in types else types[0]
    return hoped


def _ask_type(address: str) -> str | None:
    try:
        link = _connect(address)
    except (ConnectionError, FileNotFoundError, TimeoutError):
        return None
    except (OSError, UnicodeError) as error:
        raise Error(f"can't reach {address}: {getattr(error, 'strerror', error)}") from None
    try:
        with link:
            return _shake_hands(link)
    except (OSError, ValueError, IndexError):
        problem = "doesn't answer as a ZeroMQ socket without authentication does"
        raise Error(f"{address} {problem}; check the port, or give keys") from None


def _connect(address: str) -> socket.socket:
    if (tcp := re.fullmatch(r"tcp://([^*]+):(\d+)", address)) and int(tcp[2]) < 1 << 16:
        return socket.create_connection((tcp[1].strip("[]"), int(tcp[2])), _PATIENCE)
    if not (ipc := re.fullmatch(r"ipc://(.+)", address)):
        forms = "tcp://host:5555, ipc://path or shm://name"
        raise Error(f"the address must be like {forms}, got {address!r}")
    link = socket.socket(socket.AF_UNIX)
    try:
        link.settimeout(_PATIENCE)
        link.connect(re.sub("^@", "\0", ipc[1]))  # Linux's abstract names
    except OSError:
        link.close()
        raise
    return link


def _shake_hands(link: socket.socket) -> str:
    link.sendall(_GREETING)
    with link.makefile("rb") as incoming:
        if incoming.read(1) != _GREETING[:1] or b"NULL" not in incoming.read(len(_GREETING) - 1):
            raise ValueError
        is_long = incoming.read(1)[0] & 2
        size = int.from_bytes(incoming.read(8 if is_long else 1))
        value = incoming.read(min(size, 4096)).partition(_SOCKET_TYPE)[2]
    name = value[4 : 4 + value[3]].decode("ascii").lower()
    peer = _ALIKE.get(name, name)
    if answer := _ANSWERS.get(peer):
        ready = b"\x05READY" + _SOCKET_TYPE + len(answer).to_bytes(4) + answer
        link.sendall(bytes([4, len(ready)]) + ready)
        # Wait for it to hang up, so that it has read the answer by then.
        link.shutdown(socket.SHUT_WR)
        link.recv(4096)
    return peer
