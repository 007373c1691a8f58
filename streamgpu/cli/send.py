import sys
import time
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from streamgpu.cli import ends
from streamgpu.cli.options import Dates, Decimal, Loop, Stack
from streamgpu.cli.terminal import counted, quiet_opencv, say
from streamgpu.model.errors import Error, Rejected

if TYPE_CHECKING:
    from streamgpu.cli.frames import Clip
    from streamgpu.cli.records import RecordFile

_PACED_MESSAGES = 100  # a second; past that, records share messages


def send(
    sources: Annotated[
        list[str],
        typer.Argument(help="Videos, images, folders, .npy, CSV or JSON files, or a webcam."),
    ],
    address: Annotated[str, typer.Argument(help="Like tcp://127.0.0.1:5555.")],
    rate: Annotated[
        float | None,
        typer.Option(min=0, help="Rows a second; 0 is flat out. Default: a video's own, else 0."),
    ] = None,
    loop: Loop = False,
    count: Annotated[int | None, typer.Option(min=1, help="Stop after this many rows.")] = None,
    stream: Annotated[str | None, typer.Option(help="The stream. Default: the source's.")] = None,
    stack: Stack = False,
    socket: ends.SendingSocket = None,
    bind: ends.Bind = False,
    timeout: ends.Stall = 30,
    secret: ends.Secret = None,
    server: ends.Server = None,
    allow: ends.Allow = None,
    decimal: Decimal = None,
    dates: Dates = None,
) -> None:
    """Send a video, a webcam, images, arrays or a file of records to an address."""
    quiet_opencv()
    from rich.console import Console
    from rich.progress import MofNCompleteColumn, Progress

    from streamgpu.cli.frames import open_clips
    from streamgpu.cli.records import RecordFile
    from streamgpu.cli.rows import to_json
    from streamgpu.wire.files.cells import Notation

    clips: list[Clip | RecordFile] = []
    for source in sources:
        file = RecordFile(Path(source), Notation(decimal, dates))
        clips += [file] if file.holds_records else open_clips(source, stack=stack)
    noun = "record" if any(isinstance(clip, RecordFile) for clip in clips) else "frame"
    name = stream or clips[0].name
    publishing = ends.End(address, bind, secret, server, allow).publishing(socket, name, timeout)
    progress = Progress(
        *Progress.get_default_columns(),
        MofNCompleteColumn(),
        console=Console(stderr=True),
        transient=True,
        redirect_stdout=sys.stdout.isatty(),
        disable=not sys.stderr.isatty(),
    )
    task, sent = progress.add_task("sending", total=_total(clips, loop, count)), 0
    with publishing as publisher, progress:
        began = time.monotonic()
        for data, rows, place in _play(clips, rate, loop, count):
            try:
                replies = publisher.send(data)
            except Rejected as error:
                what = place or f"frame {sent}"
                raise Error(f"{address} rejected {what}: {str(error)!r}") from None
            for row in replies or ():
                say(to_json(row))
            sent += rows
            progress.advance(task, rows)
    say(f"sent {counted(sent, noun)} as {name} in {time.monotonic() - began:.1f} s", error=True)


def _total(clips: Sequence["Clip | RecordFile"], loop: bool, count: int | None) -> int | None:
    lengths = [clip.length for clip in clips if clip.length is not None]
    if loop or len(lengths) < len(clips):
        return count
    return min(sum(lengths), count or sum(lengths))


def _play(
    clips: Sequence["Clip | RecordFile"], rate: float | None, loop: bool, count: int | None
) -> Iterator[tuple[Any, int, str]]:
    """Each message's data and number of rows, and for records their place in the file."""
    due, left = None, count or sys.maxsize
    while True:
        for clip in clips:
            pace = clip.rate if rate is None else rate
            for data, rows, place in _messages(clip, pace):
                now = time.monotonic()
                due = max(due or now, now - 0.1)  # a stall isn't made up for with a burst
                if due > now:
                    time.sleep(due - now)
                due += rows / pace if pace else 0
                yield data[:left] if rows > left else data, min(rows, left), place
                if (left := left - rows) <= 0:
                    return
        if not loop or due is None:
            return


def _messages(clip: "Clip | RecordFile", pace: float) -> Iterator[tuple[Any, int, str]]:
    from streamgpu.cli.records import RecordFile

    if not isinstance(clip, RecordFile):
        return ((frame, 1, "") for frame in clip.read())
    pieces = clip.read(max(int(pace / _PACED_MESSAGES), 1)) if pace else clip.read()
    return ((piece.records, len(piece.records), piece.place) for piece in pieces)
