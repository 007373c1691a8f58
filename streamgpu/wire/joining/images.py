"""Makes a camera's waiting files one message, which costs little more to admit than one."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from itertools import groupby
from typing import cast

import numpy as np

from streamgpu.model.batch import Batch, Column
from streamgpu.model.errors import Rejected
from streamgpu.model.message import Content, Message
from streamgpu.wire.decoder import Decoder
from streamgpu.wire.formats import base64, dectris_v1, dectris_v2, jpeg
from streamgpu.wire.joining.series import join_images


class ImageJoiner:
    def __init__(self, decoder: Decoder) -> None:
        self._decoder = decoder

    def suits(self, parts: Sequence[memoryview]) -> bool:
        return self._decoder.lazy and (
            jpeg.is_file(parts[-1])
            or base64.is_file(parts[-1])
            or dectris_v2.is_frame(parts)
            or dectris_v1.is_frame(parts)
        )

    def join(self, waiting: list[list[memoryview]]) -> Iterator[Content]:
        """What can't be decoded is left as it came, for the decoder to blame."""
        is_series = dectris_v2.is_frame(waiting[0])
        contents = join_images(self._decoder, waiting) if is_series else waiting
        for kind, run in groupby(map(self._decode, contents), _kind):
            alike = list(run)
            yield from [_joined(cast(list[Message], alike))] if kind and len(alike) > 1 else alike

    def _decode(self, parts: Content) -> Content:
        if isinstance(parts, Message):
            return parts
        try:
            return self._decoder.decode(parts) if self.suits(parts) else parts
        except Rejected:
            return parts


def _kind(content: Content) -> object:
    """Equal for those that can be joined."""
    if not isinstance(content, Message) or not (image := content.image) or content.batch.rows > 1:
        return None
    kind = image.kind, image.dtype, image.shape
    return content.source, content.series, kind, *content.batch.columns


def _joined(messages: list[Message]) -> Message:
    first, columns = messages[0], {"data": Column.host([message.image for message in messages])}
    for name in first.batch.columns:
        columns[name] = Column(np.concatenate([m.batch.columns[name].values for m in messages]))
    size, batch = sum([message.wire_bytes for message in messages]), Batch(len(messages), columns)
    return replace(first, batch=batch, wire_bytes=size, is_joined=True)
