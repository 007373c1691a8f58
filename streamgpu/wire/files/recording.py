"""Messages as they were on the wire, in an MCAP file.

docs/formats.md is its specification. Every later release must read version 1.
"""

from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import IO, Any, NamedTuple

import msgpack
from mcap import records
from mcap.stream_reader import StreamReader
from mcap.writer import Writer

from streamgpu.model.errors import Error
from streamgpu.wire.parts import Part, to_name

VERSION = "1"
_MARK, _ENCODING = "streamgpu.recording", "msgpack"


class Entry(NamedTuple):
    time: int
    """Of its arrival, in UTC nanoseconds."""
    channel: str
    parts: list[bytes]
    notes: dict[str, Any]


class CutShort(Error):
    """A recording ends early, or is damaged from some place on."""


class RecordingWriter:
    """It has no chunks, so that all that was flushed survives its writer's death."""

    def __init__(self, file: IO[bytes]) -> None:
        self._file = file
        self._writer = Writer(file, use_chunking=False, enable_data_crcs=True)
        self._writer.start(library="streamgpu")
        self._channels: dict[str, int] = {}

    def add(
        self, time: int, channel: str, parts: Sequence[Part], notes: Mapping[str, Any] = {}
    ) -> None:
        if channel not in self._channels:
            self._channels[channel] = self._writer.register_channel(
                to_name(channel), _ENCODING, 0, {_MARK: VERSION}
            )
        content = msgpack.packb({"parts": parts, **notes}, unicode_errors="backslashreplace")
        self._writer.add_message(self._channels[channel], time, content, time)

    def close(self) -> None:
        with self._file:
            self._writer.finish()  # type: ignore[no-untyped-call, unused-ignore]


def read_recording(path: Path) -> Iterator[Entry]:
    """Raises `CutShort` after the last whole message, if the file doesn't end as it should."""
    channels: dict[int, str] = {}
    count = 0
    with path.open("rb") as file:
        try:
            size = path.stat().st_size
            for record in StreamReader(file, validate_crcs=True, record_size_limit=size).records:
                if isinstance(record, records.Channel) and _is_ours(path, record):
                    channels[record.id] = record.topic
                elif isinstance(record, records.Message) and record.channel_id in channels:
                    notes = msgpack.unpackb(record.data)
                    parts = [bytes(memoryview(part)) for part in notes.pop("parts")]
                    count += 1
                    yield Entry(record.log_time, channels[record.channel_id], parts, notes)
        except (Error, OSError):
            raise
        except Exception:
            if not channels:
                raise Error(f"{path} is no recording: it isn't MCAP, or has no message") from None
            raise CutShort(f"{path} is cut short or damaged, after {count:,} messages") from None
    if not channels:
        raise Error(f"{path} has no message that `streamgpu record` wrote")


def _is_ours(path: Path, channel: records.Channel) -> bool:
    if (version := channel.metadata.get(_MARK)) not in (None, VERSION):
        raise Error(f"{path} is of version {version}, and this reads {VERSION}; upgrade streamgpu")
    return version is not None
