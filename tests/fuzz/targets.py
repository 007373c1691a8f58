"""What is fuzzed. A target takes any bytes, and fails unless they are served or refused cleanly.

To add one, write its function here and its seeds in `seeds.py`, and list both in `TARGETS`.
"""

import socket
import tempfile
import zipfile
from collections import defaultdict
from contextlib import closing, contextmanager, suppress
from pathlib import Path

import msgpack
import numpy as np
from pydantic import ValidationError

import streamgpu as sg
from streamgpu.compiler.expression import Expression
from streamgpu.engine.admitting.fields import BadField, to_keys, to_numbers, to_sequence, to_times
from streamgpu.engine.receiving.tags import Flows
from streamgpu.engine.saving.checkpoint import CheckpointError, CheckpointFile
from streamgpu.model.batch import Column
from streamgpu.model.errors import ConfigError, Error, Rejected
from streamgpu.model.message import Message, MessageLimits
from streamgpu.transport.keys import read_key, read_public_keys
from streamgpu.transport.shm.inbound import Inbound, Orphans
from streamgpu.transport.shm.parcel import Parcel
from streamgpu.transport.shm.ring import Cell, Ring
from streamgpu.wire import Decoder, encode
from streamgpu.wire.acknowledged import read_answer, read_label
from streamgpu.wire.encodings import msgpack_values, pmt_values
from streamgpu.wire.files import csv_file as csv_reader
from streamgpu.wire.files import json_file as json_reader
from streamgpu.wire.files.cells import Notation
from streamgpu.wire.files.recording import read_recording
from streamgpu.wire.files.text import FileError
from streamgpu.wire.formats import SAMPLE_FORMATS
from streamgpu.wire.formats.gnuradio import Tagged
from streamgpu.wire.incoming import Hints
from streamgpu.wire.joining.frames import join_native
from streamgpu.wire.joining.images import ImageJoiner
from streamgpu.wire.joining.records import RecordJoiner
from streamgpu.wire.replies import decode_reply
from tests.wire.samples import INPUT_FORMATS

from . import seeds
from .seeds import BETWEEN

# Small, so that whatever takes much time or memory has got past a limit.
LIMITS = MessageLimits(message_size=1 << 18, pixels=1 << 14, rows=256, nesting=8)
_REASONS = ("undecodable", "mismatch", "dtype", "pickle", "limit")
_AUTO = Decoder(limits=LIMITS)
_NAMED = [Decoder(n, LIMITS, "F", lazy=True) for n in INPUT_FORMATS if n not in SAMPLE_FORMATS]
_RAW = [Decoder("raw", LIMITS, hints=Hints(dtype=np.dtype(name))) for name in ("u1", ">i2", "c8")]
_TAGGED = [Decoder(limits=LIMITS, hints=Hints(dtype=np.dtype(name))) for name in ("u1", "2f4")]


def _parts(data):
    return [memoryview(part) for part in data.split(BETWEEN)]


def _decoded(decoder, parts):
    """None if it is rejected."""
    try:
        return decoder.decode(parts)
    except Rejected as error:
        assert error.__cause__ is None, f"only the last resort caught {error.__cause__!r}"
        assert error.reason in _REASONS
        str(error).encode()
        return None


def _rows(message):
    with np.printoptions(threshold=1 << 20):
        return [repr(sorted(row.items())) for row in message.batch.to_rows()]


@contextmanager
def _file(content):
    with tempfile.TemporaryDirectory() as folder:
        (path := Path(folder, "input")).write_bytes(content)
        yield path


def wire(data):
    """What decodes can be sent in each format that takes any rows, and read back."""
    parts = _parts(data)
    for decoder in _NAMED:
        _decoded(decoder, parts)
    if not (message := _decoded(_AUTO, parts)):
        return
    assert all(len(c.values) == message.batch.rows for c in message.batch.columns.values())
    for format in "json", "msgpack", "arrow":
        assert sum(rows for rows, _ in encode(format, message, topic=True)) == message.batch.rows
    [(_, sent)] = encode("native", message, topic=True)
    assert Decoder("native").decode(sent).batch.rows == message.batch.rows


def raw(data):
    for decoder in _RAW:
        if (message := _decoded(decoder, parts := _parts(data))) and message.batch.rows:
            assert message.batch.columns["data"].values.tobytes() == parts[-1]


def gnuradio(data):
    """The rows hold the samples in order, and can be sent on with their tags."""
    for decoder in _TAGGED:
        if not isinstance(message := _decoded(decoder, parts := _parts(data)), Tagged):
            continue
        flows = Flows()
        flows.is_clocked = True
        flows.follow(decoder.decode(parts))
        pieces = flows.follow(message)
        samples = [piece.batch.columns["data"].values.tobytes() for piece in pieces]
        assert all(samples) and bytes(parts[-1]).endswith(b"".join(samples))
        for piece, expected in zip(pieces, samples, strict=True):
            [(_, sent)] = encode("gnuradio", piece, topic=False)
            again = Decoder(hints=decoder.hints).decode(sent)
            assert again.batch.columns["data"].values.tobytes() == expected


def pmt(data):
    """Besides, a value that is written again is read as the same."""
    wire(data)
    with suppress(Rejected):
        value = pmt_values.Reader(data, LIMITS).value()
        written = pmt_values.dump(value)
        assert pmt_values.dump(pmt_values.Reader(written, MessageLimits()).value()) == written


def joined_series(data):
    """A detector's waiting messages give the same rows and faults as each does alone."""

    def outcomes(contents):
        for content in contents:
            message = content if isinstance(content, Message) else _decoded(decoder, content)
            if not (message and message.image):
                yield message and _rows(message)
                continue
            files = message.batch.columns.pop("data", None)
            for file, row in zip(
                files.cells() if files else [message.image], _rows(message), strict=True
            ):
                yield message.series, row, file.kind, file.dtype, file.shape, bytes(file.content)

    decoder, waiting = Decoder(limits=LIMITS, lazy=True), [[part] for part in _parts(data)]
    assert list(outcomes(ImageJoiner(decoder).join(waiting))) == list(outcomes(waiting))


def joined_frames(data):
    headers = data.split(BETWEEN)
    payloads = [bytes([i % 256]) * 1024 for i in range(len(headers))]
    if joined := join_native(LIMITS, b"cam", headers, b"".join(payloads)):
        alone = [_AUTO.decode([b"cam", *parts]) for parts in zip(headers, payloads, strict=True)]
        assert _rows(joined) == [row for message in alone for row in _rows(message)]
        for number, each in enumerate(alone):
            assert (each.epoch, each.index) == (joined.epoch, joined.index + number)
            assert each.records == joined.records


def joined_records(data):
    def outcomes(contents):
        rows, rejected = defaultdict(list), 0
        for content in contents:
            if message := content if isinstance(content, Message) else _decoded(_AUTO, content):
                rows[message.source] += [(message.records, row) for row in _rows(message)]
            rejected += not message
        return rows, rejected

    width, parts, joiner = 1 + sum(data[:1]) % 2, data[1:].split(BETWEEN), RecordJoiner(_AUTO)
    if len(parts) % width == 0 and joiner.suits(parts[:width]):
        alone = [parts[at : at + width] for at in range(0, len(parts), width)]
        assert outcomes(joiner.join(parts, width)) == outcomes(alone)


def replies(data):
    try:
        decode_reply(_parts(data), _AUTO)
    except Rejected as error:
        assert error.reason in (*_REASONS, "error")


def acknowledged(data):
    parts = _parts(data)
    if label := read_label(parts):
        assert label.pack() == parts[0]
    if answer := read_answer(parts):
        assert read_answer(answer.pack()) == answer


def _check_lines(lines):
    with suppress(FileError):
        last = 1
        for number, record in lines:
            assert number >= last and all(type(name) is str for name in record)
            last = number


def csv_file(data):
    with _file(data) as path:
        _check_lines(csv_reader.read(path, Notation(",", "mdy") if len(data) % 2 else None))


def json_file(data):
    with _file(data) as path:
        _check_lines(json_reader.read(path, Hints(), LIMITS))


def recording(data):
    with _file(data) as path, suppress(Error):
        for entry in read_recording(path):
            assert all(type(part) is bytes for part in entry.parts)


def _received(packets, ring):
    """What the reading end of a link makes of these packets, which come with this ring."""
    near, far = socket.socketpair(socket.AF_UNIX, socket.SOCK_SEQPACKET | socket.SOCK_NONBLOCK)
    with far, closing(Inbound(near, 0, None, lambda *_: None, Orphans(1 << 30))) as link:
        socket.send_fds(far, packets[:1], [ring.descriptor])
        for packet in packets[1:]:
            far.send(packet)
        return list(link.read(len(packets)))


def shm_packets(data):
    for arrived in _received(data[: 1 << 15].split(BETWEEN)[:12], Ring(16, 32 << 20)):
        assert isinstance(arrived, Rejected) or all(type(part) is memoryview for part in arrived)


def parcel(data):
    """Parts of any sizes arrive as they were sent."""
    sizes = [int.from_bytes(data[at : at + 2], "little") for at in range(0, len(data[:8]), 2)]
    parts = [bytes([i]) * size for i, size in enumerate(sizes)]
    packed = Parcel(parts, None)
    cell = Cell(ring := Ring(max(packed.cell_bytes, 16), 32 << 20))
    assert _received([msgpack.packb([1, packed.entries(cell), 0, 1])], ring) == [parts]


def keys(data):
    """As a file's content, and as the setting that names a key."""
    with _file(data) as path:
        for secret in False, True:
            with suppress(ConfigError):
                assert len(read_key(path, secret=secret)) == 40
        text = data.decode(errors="surrogateescape")
        if not text.startswith(("/", "~")) and ".." not in text:  # which would leave the folder
            with suppress(ConfigError):
                read_public_keys(text, path.parent)


def checkpoint(data):
    with _file(data) as path, closing(CheckpointFile(path)) as file, suppress(CheckpointError):
        if BETWEEN in data:
            manifest, _, array = data.partition(BETWEEN)
            with zipfile.ZipFile(path, "w") as archive:
                archive.writestr("manifest.json", manifest)
                archive.writestr("0/a.npy", array)
        with file.reading() as (_, parts):
            list(parts)


def fields(data):
    """A row gets the same value in a long column as it does alone."""
    try:
        cells = msgpack_values.load(data[1:], LIMITS)
    except Rejected:
        return
    if type(cells) is list:
        column = Column.host(cells[:6])
    elif type(cells) is np.ndarray and cells.ndim and cells.dtype.kind in "biufc":
        column = Column(cells[:6])
    else:
        return
    unit = (None, "s", "ms", "us", "ns")[data[0] % 5]
    dtype = (None, "float32", "int64", "uint8", "uint64", "bool")[data[0] % 6]
    rows = np.arange(len(column.values))
    for convert in (
        lambda c: to_numbers("x", c, dtype),
        lambda c: Column(to_times("t", c, unit, 5)),
        lambda c: Column(to_sequence(c, np.zeros(len(c.values), np.int64))),
        lambda c: to_keys("key", c, "source"),
    ):
        alone = []
        for row in rows:
            with suppress(BadField):
                alone += convert(column.take(slice(row, row + 1))).cells()
        with suppress(BadField):
            together = convert(column.take(np.tile(rows, 12))).cells() if len(rows) else []
            assert repr(together[: len(rows)]) == repr(alone)


_ROW = {
    "data": np.array([[0, 100, 255]], np.uint8),
    "x": np.array([1.5], np.float32),
    "n": np.array([-3], np.int16),
    "big": np.array([2**64 - 1], np.uint64),
    "z": np.array([1 + 2j], np.complex64),
    "image": np.arange(24, dtype=np.uint16).reshape(1, 2, 4, 3),
    "boxes": np.array([[(1, 0.5), (7, np.nan)]], [("area", "i4"), ("cx", "f8")]),
}


def expressions(data):
    text = data.decode(errors="surrogateescape")
    with suppress(ConfigError, ValidationError, Rejected):
        Expression(text)  # by itself, as pydantic would take any ValueError for a refusal
        with sg.Pipeline(steps=[{"expr": text}]).open(device="cpu") as run:
            assert len(run.columns(_ROW)) == 1


TARGETS = {
    "frames": (wire, seeds.frames),
    "images": (wire, seeds.images),
    "records": (wire, seeds.records),
    "native": (wire, seeds.native),
    "arrow": (wire, seeds.arrow),
    "raw": (raw, seeds.raw),
    "base64": (wire, seeds.base64),
    "netgear": (wire, seeds.netgear),
    "gnuradio": (gnuradio, seeds.gnuradio),
    "pmt": (pmt, seeds.pmt),
    "dectris": (wire, seeds.dectris),
    "joined_series": (joined_series, seeds.joined_series),
    "joined_frames": (joined_frames, seeds.joined_frames),
    "joined_records": (joined_records, seeds.joined_records),
    "replies": (replies, seeds.replies),
    "acknowledged": (acknowledged, seeds.acknowledged),
    "csv_file": (csv_file, seeds.csv_file),
    "json_file": (json_file, seeds.json_file),
    "recording": (recording, seeds.recording),
    "shm_packets": (shm_packets, seeds.shm_packets),
    "parcel": (parcel, seeds.parcel),
    "keys": (keys, seeds.keys),
    "checkpoint": (checkpoint, seeds.checkpoint),
    "fields": (fields, seeds.fields),
    "expressions": (expressions, seeds.expressions),
}
"""By name: the function, and what gives its seeds."""
