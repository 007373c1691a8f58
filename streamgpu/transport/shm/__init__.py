"""Messages between processes of one host and user, with their large parts in shared memory.

A writer keeps a ring for each reader. A Unix socket carries the ring's file descriptor, where each
message lies, and the credits that give its room back. ZeroMQ can't carry a file descriptor, and
only that lets a ring have no name: nobody else can open it, and it ends with its last user.
docs/shared-memory.md is the specification.
"""

from collections.abc import Iterable

from streamgpu.model.errors import ConfigError

SCHEME = "shm://"
VERSION = 1
PACKET_BYTES = 1 << 16
SENDER_GREETING = b"\xc0"


def is_shared(addresses: Iterable[str], socket: str) -> bool:
    """Whether one socket's addresses are of shared memory. Raises if they can't be used so."""
    kinds = {address.startswith(SCHEME) for address in addresses}
    if len(kinds) > 1:
        raise ConfigError("shm:// addresses can't share a socket with others; give them their own")
    if True in kinds and socket not in ("push", "pull", "pub", "sub"):
        raise ConfigError(f"shm:// takes push, pull, pub and sub sockets, and not {socket}")
    return True in kinds
