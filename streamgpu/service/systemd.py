"""Tells systemd how the daemon is, if systemd started it. See sd_notify(3)."""

import asyncio
import os
import socket
import time
from contextlib import suppress


def notify(**fields: object) -> None:
    if not (address := os.environ.get("NOTIFY_SOCKET")):
        return
    text = "".join(f"{name.upper()}={value}\n" for name, value in fields.items())
    with suppress(OSError), socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM) as link:
        link.setblocking(False)
        link.sendto(text.encode(), "\0" + address[1:] if address[0] == "@" else address)


def notify_reloading() -> None:
    notify(reloading=1, monotonic_usec=time.monotonic_ns() // 1000)


async def feed_watchdog() -> None:
    """systemd watches the supervisor, which watches the worker."""
    microseconds, pid = os.environ.get("WATCHDOG_USEC", ""), str(os.getpid())
    while microseconds.isdigit() and os.environ.get("WATCHDOG_PID", pid) == pid:
        notify(watchdog=1)
        await asyncio.sleep(int(microseconds) / 3e6)
