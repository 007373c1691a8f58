"""What the formats that carry one array and some metadata share."""

from collections.abc import Callable, Iterator, Mapping
from typing import Any

import numpy as np

from streamgpu.model.batch import Batch, Column, Row
from streamgpu.model.errors import Rejected
from streamgpu.model.image_file import ImageFile
from streamgpu.model.message import Message
from streamgpu.model.schema import Array
from streamgpu.wire import arrays, records, structured
from streamgpu.wire.encodings import plain
from streamgpu.wire.incoming import Incoming
from streamgpu.wire.limits import Allowance
from streamgpu.wire.parts import Part

_RESERVED = ("dtype", "shape", "msg")


def to_batch(array: Array | None, metadata: Mapping[str, Any]) -> Batch:
    """One row. The array is `data`, so a key of that name passes through as `data_`."""
    columns = {} if array is None else {"data": Column(array[None])}
    for key, value in metadata.items():
        columns[_unused(key, metadata) if key == "data" else key] = Column.host((value,))
    return Batch(1, columns)


def of_file(source: str | None, image: ImageFile, metadata: Row | None = None) -> Message:
    """One row, whose pixels are still compressed."""
    return Message(to_batch(None, metadata) if metadata else Batch(1, {}), source, image=image)


def _unused(name: str, taken: Mapping[str, Any]) -> str:
    while name in taken:
        name += "_"
    return name


def to_message(header: dict[str, Any], source: str | None, incoming: Incoming) -> Message:
    """The last part as the header describes it: a frame, or records if its items have fields."""
    description, limits = header.pop("dtype"), incoming.limits
    has_fields = structured.is_described(description)
    dtype = structured.parse(description) if has_fields else arrays.parse_dtype(description)
    shape = arrays.parse_shape(header.pop("shape"))
    array = arrays.view(incoming.parts[-1], dtype, shape, incoming.order)
    if not array.size:
        Allowance(limits).take_if_empty(shape)
    if not has_fields:
        arrays.check_image_size(shape, limits)
        return Message(to_batch(array, header), source)
    structured.check_text(array)
    message = records.from_structured(array, source, limits)
    records.add_constants(message.batch, header, incoming)
    return message


def each_row(
    message: Message, to_parts: Callable[[Row, Part], list[Part]]
) -> Iterator[tuple[int, list[Part]]]:
    """The parts that `to_parts` makes of each row's header and payload."""
    names = array_names(message.batch)

    def encode_row(row: Row) -> tuple[int, list[Part]]:
        array = pop_array(row, names)
        for key in _RESERVED:
            if key in row:
                row[_unused(key, row)] = row[key]
                del row[key]
        row["dtype"], row["shape"] = arrays.dtype_name(array.dtype), array.shape
        return 1, to_parts(row, arrays.raw(array))

    # A generator would end at the first row that raises; a map goes on to the next.
    return map(encode_row, plain.rows(message.batch, seconds=True))


def array_names(batch: Batch) -> list[str]:
    return [name for name, column in batch.columns.items() if column.is_array]


def pop_array(row: Row, columns: list[str]) -> Array:
    """The one array that a format carries, given the batch's `array_names`."""
    # An array in a record's field stays in a host column unless a step has read it.
    names = columns or [name for name, cell in row.items() if isinstance(cell, np.ndarray)]
    if len(names) != 1:
        found = f"there are {len(names)}: {', '.join(names)}" if names else "there is none"
        cause = f"this format carries one array, and {found}; name exactly one in `send`"
        raise Rejected("format", cause)
    array: Array | None = row.pop(names[0])
    if array is None:
        cause = f"the array {names[0]!r} is null in this row; filter such rows, or change `send`"
        raise Rejected("format", cause)
    if not arrays.dtype_name(array.dtype):
        raise Rejected("format", f"{names[0]!r} is not an array of numbers; change `send`")
    return array
