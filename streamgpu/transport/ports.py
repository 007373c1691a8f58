"""Loopback ports for a daemon that has yet to start."""

import socket
import sys
from collections.abc import Iterator
from contextlib import contextmanager


@contextmanager
def reserved_port() -> Iterator[int]:
    """A port that nothing serves, and that the system gives to nobody who asks for just any.

    One that is only found to be free can be another program's by the time that it is bound.
    """
    with socket.socket() as holder:
        # While it doesn't listen, Linux lets a server with the same option bind the port too.
        holder.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
        holder.bind(("127.0.0.1", 0))
        port = holder.getsockname()[1]
        if sys.platform != "linux":
            holder.close()
        yield port


@contextmanager
def reserved_address() -> Iterator[str]:
    """The same, as ZeroMQ writes it."""
    with reserved_port() as port:
        yield f"tcp://127.0.0.1:{port}"
