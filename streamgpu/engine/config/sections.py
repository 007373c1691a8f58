"""The typed models of a config's `batch`, `state`, `dead_letters` and `limits`."""

from pathlib import Path
from typing import Annotated, NamedTuple

from pydantic import AfterValidator, Field, ValidationInfo

from streamgpu.backends.base import Budget
from streamgpu.compiler.settings import Duration, Settings, Size
from streamgpu.model.message import MessageLimits

_MESSAGE = MessageLimits()


def folder_of(info: ValidationInfo) -> Path:
    """The config's own, which its paths are relative to."""
    return Path((info.context or {}).get("folder", ""))


def _file(path: Path, info: ValidationInfo) -> Path:
    if (found := (folder_of(info) / path.expanduser()).resolve()).is_dir():
        raise ValueError(f"{found} is a folder; name a file in it")
    return found


File = Annotated[Path, AfterValidator(_file)]


class Batching(Settings):
    """A batch leaves at once when the device is idle. These bound it while the device is busy."""

    size: int | None = Field(default=None, ge=1)
    """The most rows. Default: what fits a slot."""
    wait: Duration = 0.005
    """The longest that a row waits for its batch to fill."""


class Checkpoints(Settings):
    """Where every stream's state is saved, to go on from after a restart."""

    path: File
    every: Duration = Field(default=10, gt=0)
    """The longest time between two checkpoints, while rows come."""


class DeadLetters(Settings):
    """Where rejected messages are kept, as a recording."""

    path: File
    size: Size = Field(default=64 << 20, ge=1 << 16)
    """Of this file and the one before it, together."""


class Limits(Settings):
    """Bounds on memory, and on what is accepted."""

    memory: Size = Field(default=2 << 30, ge=1 << 20)
    """Host memory for waiting rows, slots, waiting results and the CPU's state."""
    gpu_memory: Size | None = Field(default=None, ge=1 << 20)
    """GPU memory for slots and state. Default: half of the GPU's."""
    message_size: Size = _MESSAGE.message_size
    """Of one message, over all its parts."""
    pixels: int = Field(default=_MESSAGE.pixels, ge=1, le=1 << 30)
    """Width times height of one image."""
    parts: int = Field(default=_MESSAGE.parts, ge=1)
    """Of one message."""
    nesting: int = Field(default=_MESSAGE.nesting, ge=1, le=190)
    """The depth of lists and maps."""
    rows: int = Field(default=_MESSAGE.rows, ge=1)
    """In one message."""
    streams: int = Field(default=1_000_000, ge=1)
    """Rows of further streams are rejected."""
    idle: Duration = Field(default=86400, gt=0)
    """A stream that is silent for this long expires: its windows come out, and its state goes."""


def message_limits(limits: Limits) -> MessageLimits:
    return MessageLimits(
        limits.message_size, limits.pixels, limits.parts, limits.nesting, limits.rows
    )


class Shares(NamedTuple):
    """How `limits.memory` is divided, in bytes."""

    queues: int
    backend: Budget
    outputs: int
    snapshots: int
    """A larger state is written to its checkpoint without a copy, while batches wait."""


def shares(limits: Limits) -> Shares:
    whole = limits.memory
    backend = Budget(whole // 4, 3 * whole // 8, limits.gpu_memory)
    return Shares(queues=whole // 4, backend=backend, outputs=whole // 8, snapshots=whole // 8)
