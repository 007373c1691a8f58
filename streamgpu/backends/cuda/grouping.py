"""Finds which of a batch's rows belong to which stream: `order` and `starts` of batch.cuh.

The host does it for rows that have their stream's id, and the GPU for those with only a key.
"""

from collections.abc import Sequence
from functools import partial
from typing import TYPE_CHECKING, Any

import numpy as np
import pycuda.driver as driver

from streamgpu.backends.cuda.device import Device
from streamgpu.compiler.operation import THREADS
from streamgpu.model.schema import Array
from streamgpu.model.streams import Streams

if TYPE_CHECKING:
    from streamgpu.backends.cuda.layout import Layout

SOURCE = '#include "grouping.cu"\n'
_TILE, _DIGITS = 1024, THREADS
_FIRST_LESSON = 1 << 16


def scratch_bytes(rows: int) -> int:
    """Two arrays of pairs, the digits' totals, and their counts in each tile."""
    return 16 * rows + 4 * _DIGITS * (1 + -(-rows // _TILE))


def group_ids(pieces: Sequence[Array], layout: "Layout") -> Array:
    """Gives the distinct streams. The grouping is left on the host, to go up with the slots."""
    grouping = layout.grouping
    if len(pieces) == 1 and len(pieces[0]) == 1:
        grouping[:3] = 0, 0, 1
        return pieces[0]
    ids = np.concatenate(pieces)
    # NumPy's stable sort is a radix sort only up to 16 bits.
    keys = ids.astype(np.uint16) if len(ids) > 256 and ids.max() < 1 << 16 else ids
    order = grouping[: len(ids)] = keys.argsort(kind="stable")
    ids = ids[order]
    starts = np.concatenate(([0], np.flatnonzero(ids[1:] != ids[:-1]) + 1, [len(ids)]))
    grouping[len(ids) :][: len(starts)] = starts
    return ids[starts[:-1]]


class KeyGrouper:
    """One slot's, with that slot's CUDA stream and its own copy of the table of keys."""

    def __init__(self, device: Device, stream: Any) -> None:
        self._device, self._stream = device, stream
        self._table: Any = None
        self._table_bytes = self._version = 0

    def group(
        self, layout: "Layout", keys: Sequence[Any], streams: Streams, uploaded: Any
    ) -> Array:
        """Gives the distinct streams. Rows whose stream was refused are in no group."""
        self._stream.wait_for_event(uploaded)
        ids, has_unknown = self._sort(layout, streams)
        most = _FIRST_LESSON  # as the GPU finds the other rows of these keys far more quickly
        while has_unknown and most:
            unknown = self._unknown(layout, keys)
            streams.learn(unknown[:most])
            ids, has_unknown = self._sort(layout, streams)
            most = 4 * most if len(unknown) > most else 0
        streams.hear(ids)
        return ids

    def send_slots(self, layout: "Layout", streams: int) -> None:
        """By a kernel, as a copy would wait behind later batches' uploads."""
        for slots, address in layout.slots if streams else ():
            blocks = -(-streams // THREADS)
            self._launch(layout, "fetch", blocks, streams, slots.ctypes.data, address)

    def _unknown(self, layout: "Layout", keys: Sequence[Any]) -> Array:
        assert layout.program.plan.refused
        flags, address = np.empty(layout.rows, bool), layout.address_of(layout.program.plan.refused)
        driver.memcpy_dtoh_async(flags, address, self._stream)
        self._stream.synchronize()
        return np.asarray((np.concatenate(keys) if len(keys) > 1 else keys[0])[flags])

    def _launch(self, layout: "Layout", name: str, blocks: int, *arguments: int) -> None:
        assert layout.program.grouping
        function = layout.program.grouping.function(name, arguments)
        function.prepared_async_call((blocks, 1), (THREADS, 1, 1), self._stream, *arguments)

    def _sort(self, layout: "Layout", streams: Streams) -> tuple[Array, bool]:
        program, rows, tiles = layout.program, layout.rows, -(-layout.rows // _TILE)
        assert program.plan.keys and program.plan.refused
        launch, blocks = partial(self._launch, layout), -(-tiles * 32 // THREADS)
        bits, factor, unknown = self._copy_table(streams)
        keys, flags = layout.address_of(program.plan.keys), layout.address_of(program.plan.refused)
        pairs, other, totals = (layout.scratch + 8 * rows * i for i in range(3))
        counts, table = totals + 4 * _DIGITS, int(self._table)
        launch("find", -(-rows // THREADS), rows, keys, table, bits, factor, unknown, pairs, flags)
        for shift in range(0, unknown.bit_length(), 8):
            launch("count_digits", blocks, rows, tiles, shift, pairs, counts)
            launch("scan", _DIGITS, tiles, counts, totals)
            launch("scatter", blocks, rows, tiles, shift, pairs, counts, totals, other)
            pairs, other = other, pairs
        # The array that is free takes the number of groups, and then their ids.
        launch("count_groups", blocks, rows, tiles, pairs, counts)
        launch("scan", 1, tiles, counts, other)
        order, starts = layout.start, layout.start + 4 * rows
        launch("list_groups", blocks, rows, tiles, pairs, counts, order, starts, other + 4)
        found = layout.grouping[: 1 + min(rows, unknown + 1)]
        driver.memcpy_dtoh_async(found, other, self._stream)
        self._stream.synchronize()
        has_unknown = int(found[found[0]]) == unknown
        return found[1 : 1 + found[0] - has_unknown].copy(), has_unknown

    def _copy_table(self, streams: Streams) -> tuple[int, int, int]:
        """Its bits and its factor, and a number above all of its ids."""
        with streams.lock:
            table = streams.table
            if table.version != self._version:
                if table.entries.nbytes != self._table_bytes:
                    self._table, self._table_bytes = None, 0
                    self._table = self._device.allocate(table.entries.nbytes)
                    self._table_bytes = table.entries.nbytes
                # CUDA copies from pageable memory before it returns.
                entries = table.entries.view(np.uint8)
                driver.memcpy_htod_async(int(self._table), entries, self._stream)
                self._version = table.version
            return table.bits, table.factor, streams.bound
