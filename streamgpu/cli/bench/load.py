"""Makes what the publishers send, from the options and from what the steps read."""

from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from itertools import islice

import cv2
import numpy as np

from streamgpu.cli.bench.publishers import Key, Load
from streamgpu.cli.demo.cameras import scene
from streamgpu.cli.frames import Clip
from streamgpu.cli.terminal import counted
from streamgpu.compiler.derived import TextTest
from streamgpu.compiler.parts import COORDINATES
from streamgpu.compiler.route import Route
from streamgpu.engine.config.ends import Records
from streamgpu.model.batch import ROLES
from streamgpu.model.errors import Error
from streamgpu.model.schema import Array, Tensor
from streamgpu.wire.formats.jpeg import is_file

# Frames are held in every publishing process, as reading or drawing them would be the limit.
_MOST_BYTES, _MOST_READ, _MOST_DRAWN = 64 << 20, 256, 8


def make_load(
    route: Route,
    records: Records,
    frames: Sequence[Array | bytes],
    record: Mapping[str, object],
    streams: int,
    rows: int,
    listed: Collection[str] = (),
) -> Load:
    """A field that steps read and `record` lacks is 1, or a text that they test for.

    Those that are `listed` in the config's `streams` aren't sent, nor are a frame's coordinates.
    """
    fields: dict[str, object] = {}
    for name, is_needed in route.reads.items():
        derived = route.derived.get(name)
        if isinstance(derived, TextTest):
            fields[derived.column] = min(derived.choices, default="")
        elif is_needed:
            fields.setdefault(derived.column if derived else name, 1.0)
    unsent = *listed, *(COORDINATES if frames else ())
    fields = {name: fields[name] for name in fields if name not in unsent} | dict(record)
    # A key that steps compute with must be a number.
    is_number = records.key in records.fields or isinstance(fields.get(records.key), int | float)
    keys: list[Key] = [i if is_number else f"stream{i}" for i in range(streams)]
    if isinstance(named := fields.get(records.key), str | int) and named not in keys:
        keys[0] = named
    for name in *ROLES, "gap", records.key, records.time, *["data"] * bool(frames):
        fields.pop(name, None)
    return Load(frames, fields, rows, keys, records.key, records.time)


def read_frames(clips: Sequence[Clip]) -> Sequence[Array | bytes]:
    """The first ones. JPEG files stay compressed, if all are such."""
    if all(clip.jpeg for clip in clips):
        files = _first((clip.jpeg.read_bytes() for clip in clips if clip.jpeg), _MOST_READ)
        if all(isinstance(file, bytes) and is_file(file) for file in files):
            return files
    if frames := _first((np.array(f) for clip in clips for f in clip.read()), _MOST_READ):
        return frames
    raise Error(f"--input: {clips[0].name} holds no frames")


def draw_frames(type: Tensor, most_bytes: int) -> Sequence[Array | bytes]:
    """Discs that move over a ground, as pure noise would be all motion and all blobs."""
    if not type.nbytes:
        raise Error(f"--shape must have no size of 0, got {type}")
    if type.nbytes > most_bytes:
        limit = f"limits.message_size ({most_bytes:,} bytes)"
        raise Error(f"a frame of {type} is over {limit}; raise that, or give a smaller --shape")

    def fitted() -> Iterator[Array]:
        height, width, channels = type.extent
        for frame in islice(scene(0, 3), 8, None, 8):
            resized = cv2.resize(frame, (width, height))[..., np.arange(channels) % 3]
            values = resized > 140 if type.dtype.kind == "b" else resized
            yield np.ascontiguousarray(values.reshape(type.shape), type.dtype)

    return _first(fitted(), _MOST_DRAWN)


def describe(load: Load) -> str:
    streams = counted(len(load.streams), "stream")
    if not load.frames:
        fields = ", ".join(load.fields) or "no fields"
        return f"records of {fields}, {load.rows:,} in a message, in {streams}"
    if isinstance(first := load.frames[0], bytes):
        size = sum(map(len, load.frames)) / len(load.frames)
        return f"JPEG files of {size / 1000:,.1f} kB, in {streams}"
    return f"frames of {Tensor(first.dtype, first.shape)}, in {streams}"


def _first(frames: Iterable[Array | bytes], most: int) -> list[Array | bytes]:
    kept: list[Array | bytes] = []
    size = 0
    for frame in islice(frames, most):
        kept.append(frame)
        size += len(frame) if isinstance(frame, bytes) else frame.nbytes
        if size >= _MOST_BYTES and len(kept) > 1:
            break
    return kept
