"""A file for each format. To add one, copy its neighbour and list it here."""

from collections.abc import Iterator, Mapping
from typing import Protocol

from streamgpu.model.message import Message
from streamgpu.wire.formats import arrow, imagezmq, jpeg, json, msgpack, native, numpy, png, raw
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

    def encode_reply(self, message: Message, /) -> list[Part]: ...

    def encode_error(self, error: str, /) -> list[Part]: ...


# `auto` tries these in order. Formats with a header come first, as a payload can begin with any
# bytes at all; then those with a long signature; then records, which have next to none. Raw samples
# have none at all, and are recognised only on an input that names their type.
READERS: Mapping[str, Reader] = {
    "imagezmq": imagezmq,
    "numpy": numpy,
    "native": native,
    "jpeg": jpeg,
    "png": png,
    "arrow": arrow,
    "json": json,
    "msgpack": msgpack,
    "raw": raw,
}

WRITERS: Mapping[str, Writer] = {
    "native": native,
    "numpy": numpy,
    "imagezmq": imagezmq,
    "jpeg": jpeg,
    "json": json,
    "msgpack": msgpack,
    "arrow": arrow,
}
