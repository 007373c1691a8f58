"""Another package's format: its `decode` and `encode`, which deal only in Python's own values."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np

from streamgpu.model.batch import Row
from streamgpu.model.errors import Rejected
from streamgpu.model.message import Message
from streamgpu.model.values import from_data
from streamgpu.wire import arrays, frames, records
from streamgpu.wire.encodings import plain
from streamgpu.wire.incoming import Incoming
from streamgpu.wire.limits import check_rows
from streamgpu.wire.parts import Part, brief, from_name


@dataclass
class Plugin:
    name: str
    theirs: Any

    LAYOUT = "what the plugin decodes"

    def recognises(self, incoming: Incoming) -> bool:
        """It is asked only on an input that names it."""
        return True

    def decode(self, incoming: Incoming) -> Message:
        made = self.theirs.decode([memoryview(part).toreadonly() for part in incoming.parts])
        if isinstance(made, np.ndarray) and made.dtype.names:
            check_rows(made.size, incoming.limits)
            return from_data(made)
        made = {"data": made} if isinstance(made, np.ndarray) else made
        if type(made) is not dict or not isinstance(array := made.get("data"), np.ndarray):
            return records.to_message(made, None, incoming)
        if array.dtype.kind not in "biufc":
            raise Rejected("dtype", f"{self.name} must decode to numbers, not to {array.dtype}")
        arrays.check_image_size(array.shape, incoming.limits)
        metadata = {str(key): value for key, value in made.items() if key != "data"}
        return Message(frames.to_batch(array, metadata))

    def encode(self, message: Message, topic: bool) -> Iterator[tuple[int, list[Part]]]:
        def encode_row(row: Row) -> tuple[int, list[Part]]:
            first = [from_name(row.get("stream", ""))] if topic else []
            try:
                made = self.theirs.encode(row)
                listed = made if isinstance(made, list | tuple) else [made]
                # Copies, as the function may use its buffer again before this one is sent.
                parts = [
                    part if type(part) is bytes else bytes(memoryview(part)) for part in listed
                ]
            except Exception as error:
                raise Rejected(
                    "format", f"encoding as {self.name} failed: {brief(error)}"
                ) from None
            if not parts:
                raise Rejected("format", f"encoding as {self.name} gave no parts")
            return 1, [*first, *parts]

        # A generator would end at the first row that raises; a map goes on to the next.
        pieces = plain.in_pieces(message.batch, seconds=True)
        return map(encode_row, (row for piece in pieces for row in piece))
