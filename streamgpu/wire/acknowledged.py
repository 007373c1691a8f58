"""The parts by which an acknowledged publisher and the daemon keep count.

docs/formats.md is their specification.
"""

import struct
from collections.abc import Sequence
from enum import IntEnum
from typing import NamedTuple

from streamgpu.wire.parts import Part, from_name, to_name

_MAGIC = b"\x00streamgpu-ack\x00\x01"
_LABEL, _ANSWER = struct.Struct("<16s5Qq"), struct.Struct("<16s5Q")


class Label(NamedTuple):
    """Goes before a message's parts. Alone it is a probe, which asks for an answer."""

    epoch: int
    round: int
    """How often the publisher has gone back to resend."""
    number: int
    """Of this message; in a probe, of the next."""
    oldest: int
    """The first number that the publisher still keeps."""
    wanted: int
    """It is waiting to have the messages before this confirmed."""
    time: int
    """When the message was first sent, in UTC nanoseconds."""

    def pack(self) -> bytes:
        return _LABEL.pack(_MAGIC, *self)


class Verdict(IntEnum):
    FINE = 0
    RESEND = 1
    REJECTED = 2
    """A message couldn't be served. It is confirmed like any other."""
    REFUSED = 3
    """Nothing can be confirmed."""


class Answer(NamedTuple):
    epoch: int
    round: int
    expected: int
    """The number of the next message that the daemon takes."""
    confirmed: int
    """The messages before this are done with."""
    verdict: int = Verdict.FINE
    cause: str = ""

    def pack(self) -> list[bytes]:
        return [_ANSWER.pack(_MAGIC, *self[:-1]), from_name(self.cause)]


def read_label(parts: Sequence[Part]) -> Label | None:
    if not parts or len(parts[0]) != _LABEL.size or parts[0][: len(_MAGIC)] != _MAGIC:
        return None
    return Label(*_LABEL.unpack(parts[0])[1:])


def read_answer(parts: Sequence[Part]) -> Answer | None:
    if len(parts) != 2 or len(parts[0]) != _ANSWER.size or parts[0][: len(_MAGIC)] != _MAGIC:
        return None
    return Answer(*_ANSWER.unpack(parts[0])[1:])._replace(cause=to_name(parts[1]))
