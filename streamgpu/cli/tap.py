import sys
import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack, suppress
from itertools import islice
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from streamgpu.cli import ends
from streamgpu.cli.options import duration
from streamgpu.cli.terminal import counted, say
from streamgpu.model.errors import Error

if TYPE_CHECKING:
    from streamgpu.client import Row, Subscriber


def tap(
    address: Annotated[str, typer.Argument(help="Like tcp://127.0.0.1:5556.")],
    save: Annotated[
        Path | None, typer.Option(metavar="DIR", file_okay=False, help="Save the rows in here.")
    ] = None,
    topic: ends.Topics = None,
    count: Annotated[int | None, typer.Option(min=1, help="Stop after this many rows.")] = None,
    timeout: Annotated[float | None, duration("Stop after this long without a row.")] = None,
    dtype: Annotated[
        str | None, typer.Option(help="Of raw samples, such as GNU Radio's complex64.")
    ] = None,
    socket: ends.ReceivingSocket = None,
    bind: ends.Bind = False,
    secret: ends.Secret = None,
    server: ends.Server = None,
    allow: ends.Allow = None,
) -> None:
    """Print or save what an address publishes, in any format."""
    from streamgpu.cli.rows import Recording

    with ExitStack() as stack:
        take = stack.enter_context(Recording(save)).add if save else _printer()
        end = ends.End(address, bind, secret, server, allow)
        subscriber = stack.enter_context(end.subscriber(socket, topic, timeout, dtype))
        rows = 0
        try:
            for row in islice(_receive(subscriber, timeout), count):
                rows += 1  # first, as whoever has seen the row may interrupt at once
                take(row)
        finally:
            losses = f"{subscriber.missed:,} missed, {subscriber.rejected:,} undecodable"
            say(f"{counted(rows, 'row')}, {losses}", error=True)
    if rows < (count or 1):
        fix = "check that the peer is sending, and --topic and --socket"
        raise Error(f"no row came from {subscriber.address} for {timeout:g} s; {fix}")


def _receive(subscriber: "Subscriber", timeout: float | None) -> Iterator["Row"]:
    """Until a silence of `timeout`. Reports gaps, at most once a second."""
    reported, quiet_until = 0, 0.0
    while (row := _next_row(subscriber, timeout)) is not None:
        if subscriber.missed > reported and time.monotonic() >= quiet_until:
            say(f"gap: {counted(subscriber.missed - reported, 'row')} lost or filtered", error=True)
            reported, quiet_until = subscriber.missed, time.monotonic() + 1
        yield row


def _next_row(subscriber: "Subscriber", timeout: float | None) -> "Row | None":
    with suppress(TimeoutError):
        return subscriber.receive(timeout)
    return None


def _printer() -> Callable[["Row"], None]:
    from streamgpu.cli.rows import to_json

    if not sys.stdout.isatty():
        return lambda row: say(to_json(row))

    from rich.console import Console
    from rich.highlighter import JSONHighlighter

    console, highlight = Console(soft_wrap=True), JSONHighlighter()
    return lambda row: console.print(highlight(to_json(row)))
