import math
import time
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from streamgpu.cli import ends
from streamgpu.cli.terminal import counted, say
from streamgpu.model.errors import Error

if TYPE_CHECKING:
    from streamgpu.cli.raw import RawSubscriber
    from streamgpu.wire import Part

_FLUSH_EVERY = 0.5


def record(
    address: Annotated[str, typer.Argument(help="Like tcp://camera:5555.")],
    file: Annotated[Path, typer.Argument(help="A new .mcap file.")],
    topic: ends.Topics = None,
    count: Annotated[int | None, typer.Option(min=1, help="Stop after this many messages.")] = None,
    seconds: Annotated[float | None, typer.Option(min=0, help="Stop after this long.")] = None,
    socket: ends.ReceivingSocket = None,
    bind: ends.Bind = False,
    secret: ends.Secret = None,
    server: ends.Server = None,
    allow: ends.Allow = None,
) -> None:
    """Save an address's messages, byte for byte and with their times, for `replay`."""
    from streamgpu.wire.files.recording import RecordingWriter

    if file.exists():
        raise Error(f"{file} exists, and a recording is never replaced; choose another name")
    end, messages = ends.End(address, bind, secret, server, allow), 0
    with end.subscriber(socket, topic, seconds) as subscriber, file.open("xb") as opened:
        writer, flushed_at = RecordingWriter(opened), time.monotonic()
        try:
            for parts in _receive(subscriber, seconds, bool(topic)):
                if parts is not None:
                    writer.add(time.time_ns(), subscriber.address, parts)
                    messages += 1
                if messages == count:
                    break
                if time.monotonic() - flushed_at >= _FLUSH_EVERY:
                    flushed_at = time.monotonic()
                    opened.flush()
        finally:
            if messages:
                writer.close()
                say(f"recorded {counted(messages, 'message')} in {file}", error=True)
            else:
                file.unlink()
    if not messages:
        raise Error(f"no message came from {address}; check that the peer is sending")


def _receive(
    subscriber: "RawSubscriber", seconds: float | None, by_topic: bool
) -> Iterator[list["Part"] | None]:
    """None after each short silence."""
    end = time.monotonic() + (math.inf if seconds is None else seconds)
    while (left := end - time.monotonic()) > 0:
        parts = None
        with suppress(TimeoutError):
            parts = subscriber.receive_parts(min(left, _FLUSH_EVERY), by_topic=by_topic)
        yield parts
