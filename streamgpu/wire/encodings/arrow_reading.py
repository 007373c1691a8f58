"""An Arrow IPC stream as a batch. Columns of numbers without nulls stay where they arrived."""

import struct
from typing import Any

import numpy as np
import pyarrow as pa

from streamgpu.model.batch import Batch, Column
from streamgpu.model.errors import Rejected
from streamgpu.model.message import MessageLimits
from streamgpu.model.schema import TIME
from streamgpu.wire.encodings.arrow_sizes import check_size
from streamgpu.wire.encodings.arrow_values import to_values
from streamgpu.wire.limits import BYTES_PER_VALUE, Allowance, check_nesting, check_rows
from streamgpu.wire.parts import brief


def read(stream: memoryview, limits: MessageLimits) -> Batch:
    try:
        check_size(stream, limits)
        table = pa.ipc.open_stream(pa.py_buffer(stream)).read_all()
        check_rows(table.num_rows, limits)
        table.validate(full=True)  # or a bad offset would read memory that isn't the message's
        names = table.column_names
    except (pa.ArrowException, OSError, struct.error, UnicodeError) as error:
        hint = "send a whole stream, with its schema, as pyarrow.ipc.new_stream writes it"
        raise Rejected("undecodable", f"invalid Arrow: {brief(str(error))}; {hint}") from None
    # Ample for values that were each sent, even as one byte, or as a bit for a boolean.
    columns, allowance = {}, Allowance(limits, at_least=2 * BYTES_PER_VALUE * len(stream))
    for name, chunks in zip(names, table.columns, strict=True):
        if name in columns:
            raise Rejected("undecodable", f"two Arrow columns are named {brief(name)}")
        try:
            columns[name] = _column(_in_one_piece(chunks), allowance)
            allowance.take_if_empty(columns[name].values.shape)
        except Rejected:
            raise
        # Python's own types refuse some values: a date past 9999, or a map with a key twice.
        except (pa.ArrowException, ValueError, OverflowError, LookupError) as error:
            raise Rejected("dtype", f"the Arrow column {brief(name)}: {error}") from None
    return Batch(table.num_rows, columns)


def _in_one_piece(chunks: Any) -> Any:
    if not chunks.num_chunks:  # of which pyarrow can't combine every type
        return pa.nulls(0, chunks.type)
    return chunks.chunk(0) if chunks.num_chunks == 1 else chunks.combine_chunks()


def _column(array: Any, allowance: Allowance) -> Column:
    kind, types = array.type, pa.types
    valid = array.is_valid().to_numpy(zero_copy_only=False) if array.null_count else None
    if types.is_dictionary(kind):
        if not len(array.dictionary):
            return Column.host([None] * len(array))
        words = _column(array.dictionary, allowance)
        if words.is_array:  # each row would get a copy
            words = Column.host(to_values(array.dictionary, allowance))
        column = words.take(array.indices.fill_null(0).to_numpy())
        if valid is not None and column.is_host:
            column.values[~valid] = None
        elif valid is not None:
            column.valid = valid if column.valid is None else valid & column.valid
        return column
    if types.is_timestamp(kind) or types.is_date(kind):
        counts = array.cast(pa.timestamp("ns")).cast(pa.int64())
        return Column(_column(counts, allowance).values.view(TIME), valid)
    if types.is_duration(kind):
        counts = array.cast(pa.duration("ns")).cast(pa.int64())
        return Column(_column(counts, allowance).values / 1e9, valid)
    if types.is_decimal(kind):
        return _column(array.cast(pa.string()).cast(pa.float64()), allowance)  # the nearest float
    if types.is_boolean(kind) or types.is_integer(kind) or types.is_floating(kind):
        if valid is not None:
            array = array.fill_null(pa.array(np.zeros(1, kind.to_pandas_dtype()))[0])
        return Column(array.to_numpy(zero_copy_only=False), valid)
    if isinstance(kind, pa.FixedShapeTensorType):
        if (flat := _column(array.storage, allowance)).is_host:
            return flat
        axes = [1 + axis for axis in kind.permutation or range(len(kind.shape))]
        return Column(flat.values.reshape(len(array), *kind.shape).transpose(0, *axes), flat.valid)
    if types.is_fixed_size_list(kind) and (tensor := _tensor(array, valid, allowance)):
        return tensor
    cells = to_values(array, allowance)
    check_nesting(cells, allowance.limits)  # the list counts as a record's map does
    return Column.host(cells)


def _tensor(array: Any, valid: Any, allowance: Allowance) -> Column | None:
    """None unless the lists hold numbers, and no nulls."""
    size = array.type.list_size
    items = _column(array.values.slice(array.offset * size, len(array) * size), allowance)
    if items.values.dtype.kind not in "biuf":
        return None
    if items.valid is not None:
        are_whole = items.valid.reshape(len(array), size).all(axis=1)
        if not (are_whole if valid is None else are_whole | ~valid).all():
            return None
    return Column(items.values.reshape(len(array), size, *items.values.shape[1:]), valid)
