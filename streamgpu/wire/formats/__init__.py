"""A file for each format. To add one, copy its neighbour and list it here.

Other packages' formats come through `plugin.py`.
"""

from collections.abc import Iterator, Mapping
from functools import cache
from typing import Protocol

from streamgpu.model.errors import ConfigError
from streamgpu.model.message import Message
from streamgpu.model.plugins import load_plugin, warn_of_hidden
from streamgpu.wire.formats import (
    arrow,
    base64,
    dectris_v1,
    dectris_v2,
    gnuradio,
    imagezmq,
    jpeg,
    json,
    msgpack,
    native,
    netgear,
    numpy,
    pmt,
    png,
    raw,
)
from streamgpu.wire.formats.plugin import Plugin
from streamgpu.wire.incoming import Incoming
from streamgpu.wire.parts import Part


class Reader(Protocol):
    """What the file of an input format holds."""

    LAYOUT: str
    """The parts, in a few words for an error message."""

    def recognises(self, incoming: Incoming, /) -> bool:
        """Whether the message is meant as this format, even if it then proves to be damaged."""

    def decode(self, incoming: Incoming, /) -> Message:
        """The rows of a message that was recognised, or `Rejected`."""


class Writer(Protocol):
    """What the file of an output format holds."""

    def encode(self, message: Message, topic: bool, /) -> Iterator[tuple[int, list[Part]]]: ...


class Replier(Protocol):
    """What it also holds, if it has its own way to answer a request."""

    def encode_reply(self, message: Message, /) -> list[Part]: ...

    def encode_error(self, error: str, /) -> list[Part]: ...


# `auto` tries these in order. Formats with a header come first, as a payload can begin with any
# bytes at all; then those with a long signature; then records, which have next to none. What can't
# be mistaken for records comes after them, so that the smallest messages don't wait for it.
READERS: Mapping[str, Reader] = {
    "netgear": netgear,
    "imagezmq": imagezmq,
    "numpy": numpy,
    "native": native,
    "jpeg": jpeg,
    "png": png,
    "arrow": arrow,
    "dectris_v1": dectris_v1,
    "dectris_v2": dectris_v2,
    "json": json,
    "msgpack": msgpack,
    "base64": base64,
    "pmt": pmt,
    "gnuradio": gnuradio,
    "raw": raw,
}
NEED_HEADER = (imagezmq, numpy)
"""These aren't asked about a message without `Incoming.header`."""
SAMPLE_FORMATS = ("gnuradio", "raw")
"""Their samples are of the input's `dtype`, and an input with one takes no other format."""

WRITERS: Mapping[str, Writer] = {
    "native": native,
    "numpy": numpy,
    "imagezmq": imagezmq,
    "jpeg": jpeg,
    "json": json,
    "msgpack": msgpack,
    "arrow": arrow,
    "base64": base64,
    "raw": raw,
    "gnuradio": gnuradio,
    "pmt": pmt,
}
REPLIERS: Mapping[str, Replier] = {"native": native, "json": json, "msgpack": msgpack}
"""The others answer with the parts of all their messages, or `OK` for none, or `ERROR: text`."""
JPEG_FORMATS = ("jpeg", "base64")
"""Their outputs compress one column, and send nothing else."""


@cache
def find_reader(name: str) -> Reader:
    """Ours, or a plugin's. Raises `ConfigError`."""
    return READERS.get(name) or _plugin(name, ("auto", *READERS), "decode", "inputs")


@cache
def find_writer(name: str) -> Writer:
    return WRITERS.get(name) or _plugin(name, tuple(WRITERS), "encode", "outputs")


def warn_of_hidden_formats() -> None:
    warn_of_hidden("format", ("auto", *READERS))


def _plugin(name: str, built_in: tuple[str, ...], function: str, ends: str) -> Plugin:
    theirs = load_plugin("format", name, built_in)
    if not callable(getattr(theirs, function, None)):
        raise ConfigError(f"the format {name!r} has no function `{function}`, so isn't for {ends}")
    return Plugin(name, theirs)
