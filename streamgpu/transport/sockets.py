"""Makes sockets with the options that all of ours need, and binds or connects them."""

import errno
import ipaddress
import os
import resource
import socket as os_socket
import sys
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any, TypeAlias

import zmq
from zmq.utils.monitor import recv_monitor_message

from streamgpu.model.errors import ConfigError

Socket: TypeAlias = zmq.Socket[Any]
Context: TypeAlias = zmq.Context[Socket]

# Plain integers, as arithmetic on pyzmq's enums costs more than sending a small message.
_NOBLOCK, _MORE = int(zmq.NOBLOCK), int(zmq.SNDMORE)
_EVENTS, _POLLIN, _POLLOUT = zmq.EVENTS, int(zmq.POLLIN), int(zmq.POLLOUT)
# Without pyzmq's wrapper, which is for options that we don't use, and doubles the cost.
_send: Callable[[Socket, Any, int], object] = zmq.backend.Socket.send


def make_context(io_threads: int, sockets: int) -> Context:
    """A context with room for this many sockets, and their monitors."""
    context: Context = zmq.Context(max(io_threads, 1))  # they start with its first socket
    context.set(zmq.MAX_SOCKETS, 1023 + 3 * sockets)
    soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    if 0 <= soft < (wanted := 512 + (5 + io_threads) * sockets):
        with suppress(ValueError, OSError):
            resource.setrlimit(
                resource.RLIMIT_NOFILE, (min(wanted, hard) if hard > 0 else wanted, hard)
            )
    return context


def make_socket(context: Context, type: int) -> Socket:
    try:
        socket = context.socket(type)
    except zmq.ZMQError as error:
        raise ConfigError(f"can't open another socket: {error}") from None
    socket.linger = 0
    # Not ZeroMQ's heartbeats: they cut a healthy link that is under backpressure.
    socket.tcp_keepalive = 1
    socket.tcp_keepalive_idle, socket.tcp_keepalive_intvl, socket.tcp_keepalive_cnt = 10, 5, 3
    return socket


def attach(socket: Socket, address: str, *, bind: bool) -> None:
    socket.ipv6 = "[" in address
    try:
        if bind:
            _check_ipc_path(address)
            socket.bind(address)
        else:
            socket.connect(address)
    except zmq.ZMQError as error:
        verb = "bind" if bind else "connect to"
        hint = "; bind takes an IP address, not a name" if error.errno == errno.ENODEV else ""
        raise ConfigError(
            f"can't {verb} {address}: {zmq.strerror(error.errno or 0)}{hint}"
        ) from None


def is_local(host: str) -> bool:
    """Whether only this machine can reach what listens there."""
    with suppress(ValueError):
        return ipaddress.ip_address(host.strip("[]")).is_loopback
    return host in ("localhost", "lo")


def spread_peers(socket: Socket, descriptor: int) -> None:
    """Give each I/O thread a listener beside this one, so that Linux shares new peers out.

    ZeroMQ gives a peer to its least loaded thread, but counts that only once the thread has woken.
    So peers that connect together, as they do after a restart, would all share one or two.
    """
    if sys.platform != "linux":
        return
    threads, address = socket.context.get(zmq.IO_THREADS), socket.get_string(zmq.LAST_ENDPOINT)
    with suppress(OSError), os_socket.socket(fileno=os.dup(descriptor)) as first:
        first.setsockopt(os_socket.SOL_SOCKET, os_socket.SO_REUSEPORT, 1)
        for thread in range(1, threads):
            listener = os_socket.create_server(
                first.getsockname(),
                family=first.family,
                reuse_port=True,
                dualstack_ipv6=first.family == os_socket.AF_INET6,
            )
            # Of the threads that it may use, ZeroMQ takes the first when their loads are equal.
            socket.affinity, socket.use_fd = (1 << threads) - (1 << thread), listener.detach()
            socket.bind(address)


def _check_ipc_path(address: str) -> None:
    """ZeroMQ would replace whatever is there: a live socket, or someone's file."""
    path = Path(address.removeprefix("ipc://"))
    if not address.startswith("ipc://") or not path.exists():
        return
    if not path.is_socket():
        raise ConfigError(f"can't bind {address}: a file is in the way")
    with os_socket.socket(os_socket.AF_UNIX) as probe:
        probe.settimeout(1)
        if probe.connect_ex(str(path)) == 0:
            raise ConfigError(f"can't bind {address}: another process is serving it")


def is_readable(socket: Socket) -> bool:
    return bool(int(socket.get(_EVENTS)) & _POLLIN)


def is_writable(socket: Socket) -> bool:
    return bool(int(socket.get(_EVENTS)) & _POLLOUT)


def write(socket: Socket, parts: Sequence[Any], flags: int = _NOBLOCK) -> bool:
    """False if there was no room.

    Parts are copied, without the GIL. Lending one would keep its memory for as long as a peer
    stalls, and wake a thread of pyzmq's that costs more than copying most.
    """
    try:
        if len(parts) > 1:
            for part in parts[:-1]:
                _send(socket, part, flags | _MORE)
        _send(socket, parts[-1], flags)
    except zmq.Again:  # which only a first part raises
        return False
    return True


def write_lossily(socket: Socket, parts: Sequence[Any]) -> None:
    """On an XPUB that otherwise waits. A full queue is then left out until it has room."""
    socket.xpub_nodrop = 0
    write(socket, parts)
    socket.xpub_nodrop = 1


def events(monitor: Socket) -> Iterator[int]:
    """What a socket's monitor has to tell."""
    while is_readable(monitor):
        yield recv_monitor_message(monitor)["event"]
