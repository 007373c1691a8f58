"""Parts in, a message out."""

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, field

import numpy as np

from streamgpu.model.batch import Batch, Column
from streamgpu.model.errors import ConfigError, Rejected
from streamgpu.model.image_file import ImageFile
from streamgpu.model.message import LONGEST_NAME, Message, MessageLimits
from streamgpu.wire.arrays import Order
from streamgpu.wire.formats import NEED_HEADER, READERS, SAMPLE_FORMATS, Reader, find_reader
from streamgpu.wire.incoming import NO_HINTS, Hints, Incoming
from streamgpu.wire.limits import exceeded
from streamgpu.wire.parts import Part, brief, refuse_pickle, to_name


@dataclass(frozen=True, slots=True)
class Decoder:
    """Reads one input's messages. It keeps no state, so threads may share it."""

    format: str = "auto"
    limits: MessageLimits = field(default_factory=MessageLimits)
    order: Order = "C"
    """How raw payloads with a JSON header are laid out, which the header doesn't say."""
    lazy: bool = False
    """Leave image files compressed."""
    hints: Hints = NO_HINTS
    _readers: tuple[Reader, ...] = field(init=False, repr=False, compare=False)
    _headless: tuple[Reader, ...] = field(init=False, repr=False, compare=False)

    def __post_init__(self) -> None:
        names = self._candidates if self.format == "auto" else (self.format,)
        readers, has_dtype = tuple(map(find_reader, names)), self.hints.dtype is not None
        if self.format != "auto" and (self.format in SAMPLE_FORMATS) != has_dtype:
            raise ConfigError("raw samples need an input with `dtype`, which takes no other format")
        object.__setattr__(self, "_readers", readers)
        object.__setattr__(self, "_headless", tuple(r for r in readers if r not in NEED_HEADER))

    @property
    def _candidates(self) -> tuple[str, ...]:
        """The formats that `auto` would try."""
        return tuple(READERS) if self.hints.dtype is None else SAMPLE_FORMATS

    def decode(self, parts: Sequence[Part]) -> Message:
        """The message, whose arrays may be views of the parts. Raises only `Rejected`."""
        limits = self.limits
        if not parts:
            raise Rejected("undecodable", "the message has no parts")
        if len(parts) > limits.parts:
            raise exceeded(limits, "parts", f"the message has {len(parts)} parts")
        if (size := sum(map(len, parts))) > limits.message_size:
            raise exceeded(limits, "message_size", f"the message has {size} bytes")
        try:
            incoming = Incoming(parts, limits, self.order, self.hints)
            for reader in self._readers if incoming.header else self._headless:
                if reader.recognises(incoming):
                    message = reader.decode(incoming)
                    message.wire_bytes = size
                    if message.image and not self.lazy:
                        _decompress(message.batch, message.image)
                    return message
            raise self._unrecognised(incoming)
        except Rejected:
            raise
        except MemoryError:
            raise Rejected("limit", f"there is no memory for a message of {size} bytes") from None
        except Exception as error:
            # Whatever a library makes of hostile bytes, it must cost only this message.
            raise Rejected("undecodable", f"decoding failed: {brief(error)}") from error

    def likely_sources(self, parts: Sequence[Part]) -> list[str]:
        """What a message that was rejected has where a source's name would be."""
        names = [parts[0][:LONGEST_NAME]] if len(parts) > 1 else []
        named = None
        if len(parts) > 1 and len(parts[-2]) <= self.limits.message_size:
            with suppress(Exception):
                named = Incoming(parts, self.limits, self.order).header.get("msg")
        return [*map(to_name, names), *([to_name(named)] if type(named) in (str, int) else [])]

    def _unrecognised(self, incoming: Incoming) -> Rejected:
        """The likeliest reason why no format took the message."""
        for name in self._candidates:
            if READERS[name].recognises(incoming):
                cause = f"the message looks like {name}, not {self.format}; set format to auto"
                return Rejected("undecodable", cause)
        for part in incoming.parts[:-1] if incoming.header else incoming.parts:
            refuse_pickle(part)
        if error := incoming.header_error:
            return Rejected(error.reason, f"the header can't be read: {error}")
        if incoming.header:
            return Rejected(
                "undecodable",
                f"the header has the keys {brief(list(incoming.header))}; "
                "it needs both dtype and shape, unless the payload is a JPEG or PNG image",
            )
        expected = "an array with a header, an image, or records (a JSON or msgpack map or a list)"
        if self.format != "auto" or self.hints.dtype is not None:
            expected = self._readers[-1].LAYOUT
        return Rejected("undecodable", f"expected {expected}, got {_describe(incoming.parts)}")


def _decompress(batch: Batch, first: ImageFile) -> None:
    files = batch.columns.pop("data", None)
    frames = np.array([f.pixels() for f in files.cells()]) if files else first.pixels()[None]
    batch.columns = {"data": Column(frames), **batch.columns}


def _describe(parts: Sequence[Part]) -> str:
    shown = [f"{len(part)} bytes starting {bytes(part[:12])!r}" for part in parts[:3]]
    return f"[{', '.join(shown)}{f', and {len(parts) - 3} more' if len(parts) > 3 else ''}]"
