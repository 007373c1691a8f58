import time
from collections.abc import Iterator
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from streamgpu.cli import ends
from streamgpu.cli.options import Loop
from streamgpu.cli.terminal import counted, say
from streamgpu.model.errors import Error, Rejected

if TYPE_CHECKING:
    from streamgpu.wire.files.recording import Entry


def replay(
    file: Annotated[Path, typer.Argument(help="A recording, or a file of dead letters.")],
    address: Annotated[
        str | None, typer.Argument(help="Like tcp://127.0.0.1:5555. Without it, only list them.")
    ] = None,
    speed: Annotated[
        float, typer.Option(min=0, help="1 keeps the original timing, and 0 is flat out.")
    ] = 1,
    loop: Loop = False,
    socket: ends.SendingSocket = None,
    bind: ends.Bind = False,
    timeout: ends.Stall = 30,
    secret: ends.Secret = None,
    server: ends.Server = None,
    allow: ends.Allow = None,
) -> None:
    """Send recorded messages to an address, exactly as they came."""
    if not address:
        _list(file)
        return
    if not next(whole_messages(file, quiet=True), None):
        raise Error(f"{file} has no message to send")
    sent = rejected = 0
    with ends.End(address, bind, secret, server, allow).publishing(socket, None, timeout) as to:
        began = time.monotonic()
        while loop or not sent:
            for entry in _paced(whole_messages(file, quiet=bool(sent)), speed):
                sent += 1
                try:
                    to.send_parts(entry.parts)
                except Rejected:
                    rejected += 1
    took, refused = time.monotonic() - began, f", and {rejected:,} rejected" * bool(rejected)
    say(f"sent {counted(sent, 'message')} in {took:.1f} s{refused}", error=True)


def whole_messages(file: Path, *, quiet: bool = False) -> Iterator["Entry"]:
    """Without the dead letters that are only notes."""
    return (entry for entry in _entries(file, quiet) if entry.parts)


def _entries(file: Path, quiet: bool) -> Iterator["Entry"]:
    from streamgpu.wire.files.recording import CutShort, read_recording

    try:
        yield from read_recording(file)
    except CutShort as error:
        if not quiet:
            say(f"warning: {error}", error=True)


def _paced(entries: Iterator["Entry"], speed: float) -> Iterator["Entry"]:
    due, last = time.monotonic(), None
    for entry in entries:
        if speed and last is not None:
            due += max(entry.time - last, 0) / 1e9 / speed
            time.sleep(max(due - time.monotonic(), 0))
        last = entry.time
        yield entry


def _list(file: Path) -> None:
    from streamgpu.cli.rows import to_json

    for time_ns, channel, parts, notes in _entries(file, False):
        about = {"time": time_ns / 1e9, "channel": channel, "parts": list(map(len, parts))}
        say(to_json(about | notes))
