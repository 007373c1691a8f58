"""A message that has arrived, as the formats see it."""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, Literal, TypeAlias

from streamgpu.model.errors import Rejected
from streamgpu.model.message import MessageLimits
from streamgpu.model.schema import DType
from streamgpu.wire.arrays import Order
from streamgpu.wire.encodings import json_values
from streamgpu.wire.parts import Part, refuse_pickle, to_name

_JSON_MAP = re.compile(rb'(?:\xef\xbb\xbf)?\s*\{\s*["}]')

Layout: TypeAlias = Literal["auto", "rows", "columns"]


@dataclass(frozen=True, slots=True)
class Hints:
    """What an input's settings say, because its messages don't."""

    layout: Layout = "auto"
    """Whether a map is one record, or holds columns."""
    roles: tuple[str, ...] = ("stream", "time")
    """The fields that can't be lists in one record, by which `auto` tells."""
    dtype: DType | None = None
    """Of one raw sample, with its channels as its shape."""


NO_HINTS = Hints()


class Incoming:
    """The parts, the input's settings, and the header that several formats would each parse."""

    __slots__ = ("header", "header_error", "hints", "limits", "order", "parts")

    def __init__(
        self, parts: Sequence[Part], limits: MessageLimits, order: Order, hints: Hints = NO_HINTS
    ) -> None:
        self.parts, self.limits, self.order, self.hints = parts, limits, order, hints
        self.header: dict[str, Any] = {}
        """The JSON map of `[header, payload]` or `[topic, header, payload]`; else empty."""
        self.header_error: Rejected | None = None
        if 2 <= len(parts) <= 3 and _JSON_MAP.match(parts[-2]):
            try:
                self.header = json_values.load(parts[-2], limits)
            except Rejected as error:
                # It may yet be a topic, or a native buffer, that happens to begin like a header.
                self.header_error = error.with_traceback(None)

    def topic(self, own_parts: int) -> str | None:
        """The name in the first part, if there is one ahead of the format's own parts."""
        if len(self.parts) <= own_parts:
            return None
        refuse_pickle(self.parts[0])
        return to_name(self.parts[0]) or None
