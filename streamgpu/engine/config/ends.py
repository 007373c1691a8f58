"""The typed models of a pipeline's inputs and outputs, and what follows from each."""

import re
from typing import Annotated, Any, Literal, Self

import numpy as np
from pydantic import (
    AfterValidator,
    BeforeValidator,
    ConfigDict,
    Field,
    SecretStr,
    SerializeAsAny,
    ValidationInfo,
    field_validator,
    model_validator,
)

from streamgpu import wire
from streamgpu.compiler.functions import Function
from streamgpu.compiler.settings import Duration, Name, OneOrMore, Settings
from streamgpu.compiler.step import Step
from streamgpu.engine.config.parameters import Call, check_parameters, is_context
from streamgpu.engine.config.registry import make_step
from streamgpu.engine.config.sections import Limits, folder_of, message_limits
from streamgpu.model.schema import Color
from streamgpu.transport.curve import Curve
from streamgpu.transport.keys import read_key, read_public_keys
from streamgpu.transport.shm import is_shared
from streamgpu.wire.arrays import parse_dtype
from streamgpu.wire.formats import (
    JPEG_FORMATS,
    SAMPLE_FORMATS,
    arrow,
    find_reader,
    find_writer,
    warn_of_hidden_formats,
)
from streamgpu.wire.incoming import Hints, Layout


def _address(address: str) -> str:
    if not (match := re.fullmatch(r"tcp://.+:(?:(\d+)|\*)|(?:ipc|shm)://.+", address)):
        raise ValueError(f"must be like tcp://host:5555, ipc://path or shm://name, got {address!r}")
    if int(match[1] or 0) > 65535:
        raise ValueError(f"the port must be at most 65535, got {address!r}")
    return address


def _input_format(name: str) -> str:
    warn_of_hidden_formats()
    if name != "auto":
        find_reader(name)
    return name


def _output_format(name: str) -> str:
    warn_of_hidden_formats()
    find_writer(name)
    return name


def _sample_type(spelling: str) -> str:
    parse_dtype(spelling)
    return spelling


def _secret_key(key: Any, info: ValidationInfo) -> Any:
    is_read = isinstance(key, SecretStr)
    return key if is_read else read_key(str(key), secret=True, folder=folder_of(info))


def _public_key(key: Any, info: ValidationInfo) -> str:
    return read_key(str(key), folder=folder_of(info))


def _public_keys(keys: Any, info: ValidationInfo) -> tuple[str, ...]:
    listed = keys if isinstance(keys, list | tuple) else [keys]
    return read_public_keys(map(str, listed), folder_of(info))


Addresses = OneOrMore[Annotated[str, AfterValidator(_address)]]
Steps = tuple[Annotated[SerializeAsAny[Step], BeforeValidator(make_step)], ...]
Overload = Literal["block", "drop_oldest"]
FieldType = Literal[
    "bool", "int8", "int16", "int32", "int64", "uint8", "uint16", "uint32", "uint64",
    "float32", "float64",
]  # fmt: skip


class Records(Settings):
    """Which fields play which role."""

    key: Name = "stream"
    """The field that names a row's stream. Without it, the stream is the source."""
    time: Name = "time"
    """The field that holds a row's time. Without it, the time is that of arrival."""
    time_unit: Literal["s", "ms", "us", "ns"] | None = None
    """The unit of times that are numbers. Default: judged from their size."""
    layout: Layout = "auto"
    """Whether a map is one record or `columns`. `auto`: columns if its key or time is a list."""
    fields: dict[str, FieldType] = Field(default_factory=dict)
    """Types for fields, which else compute as float64."""
    aliases: dict[Name, Name] = Field(default_factory=dict)
    """Further columns, each from a field like `temp-c` or a nested one like `probe.celsius`."""


class Keys(Settings):
    """CURVE. Each key is a file from `streamgpu keygen`, or its 40 characters."""

    model_config = ConfigDict(hide_input_in_errors=True)

    secret: Annotated[SecretStr, BeforeValidator(_secret_key)]
    """This end's own."""
    allow: Annotated[tuple[str, ...], BeforeValidator(_public_keys)] | None = None
    """The public keys of the peers to admit, or folders of them."""
    server: Annotated[str, BeforeValidator(_public_key)] | None = None
    """In place of `allow`: the public key of a peer that has the list."""

    @model_validator(mode="after")
    def _is_coherent(self) -> Self:
        self._curve()
        return self

    def _curve(self) -> Curve:
        return Curve(self.secret.get_secret_value(), server=self.server, allow=self.allow)


class _End(Settings):
    name: Name | None = None
    """What the log and the counts call it."""
    bind: Addresses = ()
    """One address or a list."""
    connect: Addresses = ()
    """One address or a list."""
    python: Function | None = None
    """In place of a socket: `file.py:function` or `module:function`."""
    parameters: dict[Name, Any] = Field(default_factory=dict, validate_default=True, repr=False)
    """For `python`: values that its function gets by name."""
    curve: Keys | None = None
    """Encrypts its connections, and admits only known peers."""

    @field_validator("parameters")
    @classmethod
    def _suit_the_function(cls, given: dict[str, Any], info: ValidationInfo) -> dict[str, Any]:
        if (function := info.data.get("python")) is None:
            return given
        takes_row = issubclass(cls, Output) and not is_context(function)
        return check_parameters(function, given, folder_of(info), takes_row=takes_row)

    def _check_kind(self, socket: str | None, format: str, only_for_sockets: set[str]) -> None:
        if format == "arrow" and not arrow.is_installed():
            raise ValueError(arrow.MISSING)
        if (socket is None) == (self.python is None):
            raise ValueError("needs either `socket` or `python`")
        if socket and self.parameters:
            raise ValueError("`parameters` are for `python`")
        has_address = bool(self.bind or self.connect)
        if socket not in (None, "reply") and not has_address:
            raise ValueError(f"a {socket} socket needs `bind` or `connect`")
        if socket in (None, "reply") and has_address:
            raise ValueError(f"{socket or 'python'} takes no `bind` or `connect`")
        is_on_shm = socket and is_shared(self.bind + self.connect, socket)
        if self.curve and (is_on_shm or not has_address):
            raise ValueError("`curve` is for tcp:// and ipc:// addresses")
        if self.python and (unused := only_for_sockets & self.model_fields_set):
            raise ValueError(f"python takes no `{min(unused)}`")


class Input(_End):
    """Where rows come from: a socket, or a Python generator."""

    socket: Literal["sub", "pull", "rep", "req", "pair"] | None = None
    """`rep` serves REQ and DEALER peers."""
    format: Annotated[str, AfterValidator(_input_format)] = "auto"
    """`auto` recognises every format but those of plugins."""
    dtype: Annotated[str, AfterValidator(_sample_type)] | None = None
    """Of raw samples, such as `int16`, `>f4` or `complex64`. For `raw` and `gnuradio`."""
    channels: int | None = Field(default=None, ge=1, le=1 << 24)
    """With `dtype`: the values in each sample, which is GNU Radio's vector length."""
    rate: float | None = Field(default=None, gt=0)
    """Samples a second. Steps see it as the column `rate`."""
    topics: OneOrMore[str] = ()
    """For `sub`: whole names, or patterns with `*`. Default: all."""
    request: str = "next"
    """For `req`: what it sends to ask for each message."""
    records: Records = Records()
    color: Color = "bgr"
    """The order of the channels in raw frames."""
    decode: Literal["auto", "cpu"] = "auto"
    """`auto` decodes JPEG files on the GPU, if it can. `cpu` gives exactly OpenCV's pixels."""
    order: Literal["C", "F"] = "C"
    """`F` for a sender of Fortran-ordered arrays by pyzmq's recipe, whose header doesn't say."""
    queue: int | None = Field(default=None, ge=1, le=1 << 20)
    """The messages that ZeroMQ holds for each peer. Default: 1000 for records, and else 4."""
    overload: Overload | None = None
    """`block` loses nothing, and is the default except on `sub` and for live cameras."""
    max_age: Duration | None = Field(default=None, gt=0)
    """For `drop_oldest`: how long a row may wait. Default: 1s for frames, no limit for records."""
    stale_after: Duration = Field(default=10, gt=0)
    """A source that is silent for this long shows as stale, and `sub` connects to it anew."""

    @model_validator(mode="after")
    def _is_coherent(self) -> Self:
        self._check_kind(self.socket, self.format, {"format", "order", "decode", "dtype", "queue"})
        if self.format in SAMPLE_FORMATS and not self.dtype:
            needs = f"`format: {self.format}` needs `dtype`"
            raise ValueError(f"raw samples don't say their type, so {needs}")
        if self.channels and not self.dtype:
            raise ValueError("`channels` needs `dtype`")
        if self.dtype and self.format not in ("auto", *SAMPLE_FORMATS):
            raise ValueError(f"`dtype` is for raw samples; {self.format} says its own")
        if self.topics and self.socket != "sub":
            raise ValueError("`topics` needs a sub socket")
        if self.max_age and not drops_oldest(self):
            raise ValueError("`max_age` needs `overload: drop_oldest`")
        return self


class Output(_End):
    """Where results go: a socket, or a Python callback."""

    socket: Literal["pub", "push", "req", "rep", "pair", "reply"] | None = None
    """`rep` sends a message when asked. `reply` answers `rep` inputs with their results."""
    format: Annotated[str, AfterValidator(_output_format)] = "native"
    topic: bool = True
    """For `pub`: whether the stream's name is sent as a first part."""
    send: OneOrMore[Name] | None = None
    """The columns to emit. Default: every scalar and table, and the column written last."""
    steps: Steps = ()
    """Steps for this output alone."""
    overload: Overload = "block"
    """What happens when the peer is slower than the pipeline."""
    max_age: Duration | None = Field(default=None, gt=0)
    """For `drop_oldest`: how long a row may wait. Default: 1s for frames, no limit for records."""

    @model_validator(mode="after")
    def _is_coherent(self) -> Self:
        self._check_kind(self.socket, self.format, {"format", "topic"})
        if self.format in JPEG_FORMATS and self.send is not None and len(self.send) != 1:
            cause = f"the format {self.format} carries one image"
            raise ValueError(f"{cause}, so `send` must name one column")
        if self.socket in ("pub", "reply") and "overload" in self.model_fields_set:
            raise ValueError(f"{self.socket} never waits for a peer, and takes no `overload`")
        if self.max_age and self.overload == "block":
            raise ValueError("`max_age` needs `overload: drop_oldest`")
        return self


def call_of(end: _End) -> Call | None:
    return None if end.python is None else Call(end.python, end.parameters)


def addresses_of(end: _End) -> list[tuple[str, bool]]:
    """Each address, and whether to bind it."""
    return [(at, True) for at in end.bind] + [(at, False) for at in end.connect]


def place_of(end: _End) -> str:
    """Where it leads, in words that last across a restart."""
    return " ".join(sorted(end.bind + end.connect)) or getattr(end.python, "__name__", "")


def curve_of(end: _End) -> Curve | None:
    return end.curve._curve() if end.curve else None


def credentials_of(end: _End) -> object:
    """What of `curve` can't change while a socket is open."""
    return end.curve and (end.curve.secret, end.curve.server)


def drops_oldest(end: Input) -> bool:
    if end.overload:
        return end.overload == "drop_oldest"
    is_live = getattr(end.python, "is_live", False)
    return end.socket == "sub" or (is_live(end.parameters) if callable(is_live) else is_live)


def reconnects(end: Input) -> bool:
    """Only when asked to, where a message that is on its way just then mustn't be lost."""
    return end.socket == "sub" or "stale_after" in end.model_fields_set


def decoder_for(end: Input, limits: Limits) -> wire.Decoder:
    records, dtype = end.records, parse_dtype(end.dtype) if end.dtype else None
    if dtype is not None and end.channels:
        dtype = np.dtype((dtype, (end.channels,)))
    key, time = (records.aliases.get(name, name) for name in (records.key, records.time))
    hints = Hints(records.layout, (key, time), dtype)
    return wire.Decoder(end.format, message_limits(limits), end.order, lazy=True, hints=hints)
