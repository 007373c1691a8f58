"""A slot's memory, and where a batch of some plan and size lies in it."""

from collections import OrderedDict
from collections.abc import Callable, Hashable, Iterable
from itertools import accumulate
from typing import Any

import numpy as np

from streamgpu.backends.cuda.bindings import Graph
from streamgpu.backends.cuda.device import Device
from streamgpu.backends.cuda.grouping import scratch_bytes
from streamgpu.backends.cuda.program import CudaProgram
from streamgpu.backends.cuda.room import Room
from streamgpu.backends.cuda.shelf import SHELF_HEAD, Shelf
from streamgpu.compiler.graph import Value
from streamgpu.compiler.opaque import DeviceArray
from streamgpu.model.schema import Array

_SMALL = 1 << 20  # crosses PCIe in less time than ordering three CUDA streams takes
_MOST_LAYOUTS = 64
_MOST_GRAPHS = 8  # for each stretch of one layout
_SIGHTINGS = 3  # before recording, which costs as much as several launches


def _offsets(sizes: Iterable[int]) -> list[int]:
    return list(accumulate(((size + 255) & ~255 for size in sizes), initial=0))


class Layout:
    """Both sides start with the grouping of rows and then the inputs, so one copy takes them up."""

    def __init__(self, program: CudaProgram, rows: int, memory: "SlotMemory") -> None:
        plan, buffers = program.plan, program.buffers
        self.program, self.rows = program, rows
        grouping = 4 * ((2 + len(plan.states)) * rows + 1) if program.is_grouped else 0
        # The GPU groups rows by key, and then only lists of streams and of slots cross.
        lists = 4 * (max(len(plan.states), 1) * rows + 1) if plan.keys else grouping
        staged, mirrored = program.staged, [*program.staged, *program.downloaded]
        capacities = {items: program.room_for(items, rows) for items in plan.items}
        shelves = [SHELF_HEAD + count * v.type.nbytes for v, count in capacities.items()]
        scratch = scratch_bytes(rows) if plan.keys else 0
        on_device = _offsets([grouping, *(n * rows for n in buffers.sizes), *shelves, scratch])
        on_host = _offsets([lists, *(v.type.nbytes * rows for v in mirrored), *shelves])
        self.start, host = memory.reserve(on_device[-1], on_host[-1])
        *addresses, self.scratch = [self.start + offset for offset in on_device[1:-1]]
        self.addresses = addresses[: len(buffers.sizes)]
        """By buffer."""
        places = zip(addresses[len(buffers.sizes) :], on_host[1 + len(mirrored) :], strict=False)
        self.shelves = {
            items: Shelf(address, host[offset:], items.type.dtype, count)
            for (items, count), (address, offset) in zip(capacities.items(), places, strict=True)
        }
        views = [
            np.ndarray((rows, *value.type.shape), value.type.dtype, host.data, offset)
            for value, offset in zip(mirrored, on_host[1:], strict=False)
        ]
        self.grouping = host[:lists].view(np.int32)
        self.slots = [
            (self.grouping[i * rows if plan.keys else at :][:rows], self.start + 4 * at)
            for i, at in enumerate(range(2 * rows + 1, grouping // 4, rows))
        ]
        """For each state, where its `slots` are on the host and on the device."""
        self.staging = dict(zip(staged, views, strict=False))
        self.all_staging = host[: on_host[1 + len(staged)]]
        self.results = dict(zip(program.downloaded, views[len(staged) :], strict=True))
        self.downloads: list[tuple[Array, int]] = [
            (result.reshape(-1).view(np.uint8), self.address_of(value))
            for value, result in self.results.items()
        ]
        self.downloads += [(shelf.asked, shelf.address) for shelf in self.shelves.values()]
        is_small = on_host[1 + len(mirrored)] <= _SMALL
        is_one_graph = not any(stretch.opaque for stretch in program.stretches)
        self.is_small = is_small and is_one_graph and not program.unstaged and not plan.keys
        self._graphs: dict[Hashable, Graph | int] = {}  # or how often it was wanted
        self._recorder = memory.recorder

    def address_of(self, value: Value) -> int:
        return self.addresses[self.program.buffers.index[value]]

    def array(self, value: Value) -> DeviceArray:
        return DeviceArray(self.address_of(value), (self.rows, *value.type.shape), value.type.dtype)

    def enqueue(self, key: Hashable, work: Callable[[Any], None], stream: Any) -> None:
        """Queue what `work` queues, which `key` settles. Once that repeats, it is one graph."""
        graph = self._graphs.get(key, 0)
        if isinstance(graph, int):
            if not graph and len(self._graphs) >= _MOST_GRAPHS * len(self.program.stretches):
                self.close()
            if graph + 1 < _SIGHTINGS:
                self._graphs[key] = graph + 1
                work(stream)
                return
            graph = self._graphs[key] = Graph(work, self._recorder)
        graph.launch(stream)

    def close(self) -> None:
        while self._graphs:
            if isinstance(graph := self._graphs.popitem()[1], Graph):
                graph.close()


class SlotMemory:
    """It grows to the largest batch so far, and is then reused. Use it with the device current."""

    def __init__(self, device: Device, device_bytes: int, host_bytes: int) -> None:
        self.room = Room(device, device_bytes, host_bytes)
        self._layouts: OrderedDict[tuple[CudaProgram, int], Layout] = OrderedDict()
        self.recorder = device.new_stream()

    def layout(self, program: CudaProgram, rows: int) -> Layout:
        if layout := self._layouts.get((program, rows)):
            self._layouts.move_to_end((program, rows))
            return layout
        layout = self._layouts[program, rows] = Layout(program, rows, self)
        if len(self._layouts) > _MOST_LAYOUTS:
            self._layouts.popitem(last=False)[1].close()
        return layout

    def reserve(self, *needed: int) -> tuple[int, Array]:
        return self.room.reserve(*needed, before_moving=self._forget_layouts)

    def close(self) -> None:
        self._forget_layouts()
        self.room.close()
        self.recorder = None

    def _forget_layouts(self) -> None:
        while self._layouts:
            self._layouts.popitem()[1].close()
