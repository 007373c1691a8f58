import logging
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from streamgpu.cli.notation import Dates, Decimal
from streamgpu.cli.terminal import quiet_opencv, say
from streamgpu.model.errors import Error, Rejected, suggest

if TYPE_CHECKING:
    from streamgpu.cli.records import RecordFile
    from streamgpu.engine.config import Output, Records
    from streamgpu.engine.pipeline import Pipeline

_Call = tuple[str, Any, dict[str, Any]]
"""A place in the file, its data, and the keywords that go with them."""


def apply(
    config: Annotated[Path, typer.Argument(help="A YAML file.")],
    file: Annotated[
        Path, typer.Argument(help="CSV, JSON Lines, JSON, .npy, a video, an image or a folder.")
    ],
    out: Annotated[
        Path | None,
        typer.Option("--out", "-o", help="A .jsonl or .csv file. Default: standard output."),
    ] = None,
    output: Annotated[
        str | None,
        typer.Option(metavar="NAME", help="Whose steps and `send` to use. Default: the first."),
    ] = None,
    device: Annotated[
        str | None, typer.Option(help="auto, cpu, cuda or cuda:N, in place of the config's own.")
    ] = None,
    name: Annotated[
        str | None, typer.Option(help="The stream of rows without a key. Default: the file's name.")
    ] = None,
    stack: Annotated[
        bool, typer.Option("--stack", help="A .npy file has frames along its first axis.")
    ] = False,
    decimal: Decimal = None,
    dates: Dates = None,
) -> None:
    """Run a pipeline over a file of records or a video, without sockets."""
    quiet_opencv()
    from streamgpu.cli.records import RecordFile
    from streamgpu.cli.results import open_results
    from streamgpu.engine.ledger import summary
    from streamgpu.engine.offline import Offline
    from streamgpu.engine.pipeline import Pipeline
    from streamgpu.wire.files.cells import Notation

    pipeline = Pipeline.load(config)
    if not file.exists():
        raise Error(f"{file}: no such file or folder")
    for read in config, file, pipeline.streams:
        if out and isinstance(read, Path) and out.exists() and out.samefile(read):
            raise Error(f"{out} is being read, and would be overwritten; give -o another name")
    settings = pipeline.caller_input()
    with open_results(out) as write, Offline(pipeline, _choose(pipeline, output), device) as run:
        hints = settings.decoder(pipeline.limits.of_message).hints
        sent = (column for route in run.route.walk() for column in route.send or ())
        names = {*run.route.reads, *hints.roles, *sent}
        records = RecordFile(file, Notation(decimal, dates), hints, names)
        calls = (
            _records(records, settings.records)
            if records.holds_records
            else _frames(file, stack, settings.records.time)
        )
        with _Locator() as locator:
            for locator.place, data, labels in calls:
                with suppress(Rejected):  # it has been counted and logged
                    run(data, stream=name or file.absolute().stem, **labels)
                locator.place = ""
                for batch in run.take_batches():
                    write(batch)
        run.flush()
        for batch in run.take_batches():
            write(batch)
        totals = run.stats()
        say(summary(totals), error=True)
        if totals["failed"] or 0 < totals["received"] == totals["rejected"]:
            raise Error("rows failed" if totals["failed"] else "every row was rejected")


def _choose(pipeline: "Pipeline", name: str | None) -> "Output | None":
    outputs = pipeline.named_outputs()
    if name is not None and name not in outputs:
        raise Error(f"there is no output {name!r}; {suggest(name, outputs)}")
    name = name or next(iter(outputs), "")
    if len(outputs) > 1:
        say(f"as for {name}, of {', '.join(outputs)}; --output chooses", error=True)
    return outputs.get(name)


def _records(file: "RecordFile", settings: "Records") -> Iterator[_Call]:
    """A file without the config's key or time would give results that look right, and aren't."""
    unseen = {getattr(settings, role) for role in {"key", "time"} & settings.model_fields_set}
    fields: set[str] = set()
    for piece in file.read():
        if unseen:
            records = piece.records
            fields = set(records[0] if isinstance(records, list) else records.dtype.names or ())
            unseen -= fields
        yield piece.place, piece.records, {}
    if unseen and fields:
        missing = min(unseen)
        raise Error(f"{file.path} has no field {missing!r}; {suggest(missing, fields)}")


def _frames(path: Path, stack: bool, time: str) -> Iterator[_Call]:
    """A video's frames get their place in it as their time, so that results are repeatable."""
    import numpy as np

    from streamgpu.cli.frames import open_clips

    for clip in open_clips(str(path), stack=stack):
        for number, frame in enumerate(clip.read()):
            labels = (
                {time: np.datetime64(round(number * 1e9 / clip.rate), "ns")} if clip.rate else {}
            )
            yield f"{path}, frame {number}", frame, labels


class _Locator(logging.Filter):
    """Starts what the engine logs with the place in the file that it is working on."""

    place = ""

    def filter(self, record: logging.LogRecord) -> bool:
        if self.place:
            record.msg, record.args = f"{self.place}: {record.getMessage()}", None
        return True

    def __enter__(self) -> "_Locator":
        logging.getLogger("streamgpu").addFilter(self)
        return self

    def __exit__(self, *_: object) -> None:
        logging.getLogger("streamgpu").removeFilter(self)
