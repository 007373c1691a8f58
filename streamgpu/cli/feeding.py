"""Runs a file through a pipeline without sockets, for `apply` and `test`."""

import logging
from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from functools import partial
from pathlib import Path

import numpy as np

from streamgpu.cli.frames import open_clips
from streamgpu.cli.records import RecordFile
from streamgpu.cli.replay import whole_messages
from streamgpu.engine.config.ends import Output, Records, decoder_for
from streamgpu.engine.config.outline import caller_input, named_outputs
from streamgpu.engine.config.pipeline import Pipeline
from streamgpu.engine.offline import Offline
from streamgpu.model.batch import Batch
from streamgpu.model.errors import Error, Rejected, suggest
from streamgpu.wire.files.cells import Notation

Call = tuple[str, Callable[[], object]]
"""A place in the file, and what runs its data."""
Run = Callable[..., object]


def choose_output(pipeline: Pipeline, name: str | None) -> Output | None:
    outputs = named_outputs(pipeline)
    if name is not None and name not in outputs:
        fix = "to name the file of results, use -o" if Path(name).suffix else suggest(name, outputs)
        raise Error(f"there is no output {name!r}; {fix}")
    return outputs.get(name or next(iter(outputs), ""))


def calls_for(
    run: Offline, pipeline: Pipeline, file: Path, name: str | None, notation: Notation, stack: bool
) -> Iterator[Call]:
    """`name` is the stream of rows without a key."""
    if not file.exists():
        raise Error(f"{file}: no such file or folder")
    name, settings = name or file.absolute().stem, caller_input(pipeline)
    if file.suffix.lower() == ".mcap":
        return (
            (f"{file}, message {number}", partial(run.receive, entry.parts, entry.time, name))
            for number, entry in enumerate(whole_messages(file))
        )
    hints = decoder_for(settings, pipeline.limits).hints
    sent = (column for route in run.route.walk() for column in route.send or ())
    records = RecordFile(file, notation, hints, {*run.route.reads, *hints.roles, *sent})
    if records.holds_records:
        return _records(partial(run, stream=name), records, settings.records)
    return _frames(partial(run, stream=name), file, stack, settings.records.time)


def results_of(run: Offline, calls: Iterable[Call]) -> Iterator[Batch]:
    """They end with the windows that are still open."""
    with _Locator() as locator:
        for locator.place, call in calls:
            with suppress(Rejected):  # it has been counted and logged
                call()
            locator.place = ""
            yield from run.take_batches()
    run.flush()
    yield from run.take_batches()


def _records(run: Run, file: RecordFile, settings: Records) -> Iterator[Call]:
    """A file without the config's key or time would give results that look right, and aren't."""
    unseen = {getattr(settings, role) for role in {"key", "time"} & settings.model_fields_set}
    paths = {name: settings.aliases.get(name, name) for name in unseen}
    fields: set[str] = set()
    for piece in file.read():
        if unseen:
            records = piece.records
            fields = set(records[0] if isinstance(records, list) else records.dtype.names or ())
            for name, path in paths.items():
                if name in fields or path in fields or path.partition(".")[0] in fields:
                    unseen.discard(name)
        yield piece.place, partial(run, piece.records)
    if unseen and fields:
        missing = paths[min(unseen)]
        raise Error(f"{file.path} has no field {missing!r}; {suggest(missing, fields)}")


def _frames(run: Run, path: Path, stack: bool, time: str) -> Iterator[Call]:
    """A video's frames get their place in it as their time, so that results are repeatable."""
    for clip in open_clips(str(path), stack=stack):
        for number, frame in enumerate(clip.read()):
            labels = (
                {time: np.datetime64(round(number * 1e9 / clip.rate), "ns")} if clip.rate else {}
            )
            yield f"{path}, frame {number}", partial(run, frame, **labels)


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
