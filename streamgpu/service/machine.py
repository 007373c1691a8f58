"""The daemon's workers on this machine: one, or one for each device."""

import asyncio
import socket
from dataclasses import replace
from typing import TYPE_CHECKING

from streamgpu.service.child import Launch
from streamgpu.service.configs import Configs
from streamgpu.service.daemon import Daemon
from streamgpu.service.post import Post
from streamgpu.service.supervisor import Supervisor

if TYPE_CHECKING:
    from streamgpu.transport.relay import Relay


class Machine:
    """The first worker reads the configs and counts the GPUs, so this process does neither."""

    def __init__(self, configs: Configs, post: Post, watchdog: float) -> None:
        self._configs, self._post, self._watchdog = configs, post, watchdog
        self._hatch, self._theirs = socket.socketpair(type=socket.SOCK_DGRAM)
        self._launch = Launch(hatch=self._theirs.fileno())
        self._relay: Relay | None = None

    def staff(self, daemon: Daemon) -> None:
        self._daemon = daemon
        self._first = Supervisor(
            self._configs, self._post, self._watchdog, self._launch, self._spread
        )
        daemon.add(self._first)

    async def close(self) -> None:
        if self._relay:
            await asyncio.to_thread(self._relay.close)

    def _spread(self, count: int) -> Post:
        """Gives the first worker's new post."""
        first = self._first
        if count > 1:
            from streamgpu.transport.relay import Relay

            self._relay = Relay(self._hatch, count)
        for index in range(1, count):
            post = replace(first.post, seat=(index, count))
            self._daemon.add(Supervisor(first.configs.copy(), post, self._watchdog, self._launch))
        return replace(first.post, seat=(0, count))
