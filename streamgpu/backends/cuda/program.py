"""A plan as CUDA runs it: modules, and launches whose arguments are settled but for addresses."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from streamgpu.backends.cuda.device import Device, Module
from streamgpu.backends.cuda.jpeg import JpegCodec
from streamgpu.backends.state import Lease
from streamgpu.compiler.buffers import assign_buffers
from streamgpu.compiler.fusion import Pass, fuse
from streamgpu.compiler.graph import Value
from streamgpu.compiler.operation import THREADS, Launch
from streamgpu.compiler.plan import Plan
from streamgpu.compiler.source import Source, write_source
from streamgpu.model.errors import Rejected

_MOST_DEVICE_BYTES = 1 << 30  # for a batch of several rows, so that kernels can index with 32 bits
# Inputs that need no pinned memory of ours come so fast that it takes 32 frames of 1080p to make a
# batch's Python small beside them.
_MOST_FILES, _UNSTAGED_BYTES = 64, 192 << 20
_NO_GROUPS = (0, 0, 0, 0)

Groups = tuple[int, int, int, int]
"""`streams`, `order`, `starts` and `slots` of batch.cuh."""


@dataclass(frozen=True)
class _Call:
    module: int
    name: str
    step: str | None
    """Set if it has state."""
    per_stream: bool
    threads: int
    arguments: tuple[int | float, ...]
    """All of them, with 0 for what only a batch settles."""
    buffers: tuple[tuple[int, int], ...]
    """Which argument is the address of which buffer."""
    state: tuple[tuple[int, str], ...]


class CudaProgram:
    def __init__(
        self,
        plan: Plan,
        pinned: Sequence[Value],
        device: Device,
        jpeg: JpegCodec,
        room: tuple[int, int],
    ) -> None:
        """`room` is a slot's bytes, on the device and on the host."""
        self.plan, self._device, (device_bytes, host_bytes) = plan, device, room
        self.encodings = plan.encodings
        self._unopened = jpeg if self.encodings or plan.compressed else None
        self.unstaged = [*pinned, plan.compressed] if plan.compressed else pinned
        self.staged = [value for value in plan.inputs if value not in self.unstaged]
        """The inputs that go up through the slot's pinned memory."""
        results = [value for value in plan.results if not value.type.dtype.hasobject]
        masks = [node.active for node in self.encodings if node.active]
        self.downloaded = list(dict.fromkeys([*results, *masks]))
        passes = fuse(plan)
        self.buffers = assign_buffers(plan, passes)
        self._sources = [write_source(current) for current in passes]
        self._calls = [
            self._call(i, current, self._sources[i], launch)
            for i, current in enumerate(passes)
            for launch in current.kernels.launches
        ]
        on_device = sum(self.buffers.sizes) + 16 * len(plan.states) + 1
        crossing = sum(value.type.nbytes for value in (*self.staged, *self.downloaded)) + 1
        if on_device > device_bytes:
            raise Rejected("limit", f"one row needs {on_device:,} bytes; raise limits.gpu_memory")
        fitting = min(device_bytes, _MOST_DEVICE_BYTES) // on_device
        fitting = min(fitting, _UNSTAGED_BYTES // sum([v.type.nbytes for v in self.unstaged], 1))
        if plan.compressed:
            fitting = min(fitting, _MOST_FILES)
        self.max_rows = max(1, min(fitting, host_bytes // crossing))
        self._modules: list[Module | None] = [device.find(source.text) for source in self._sources]

    @property
    def is_compiled(self) -> bool:
        return all(self._modules) and not self._unopened

    def compile(self) -> None:
        if self._unopened:
            self._unopened.open()
            self._unopened = None
        self._modules = [self._device.load(source.text) for source in self._sources]

    def launch(
        self,
        rows: int,
        addresses: Sequence[int],
        groups: Mapping[str, Groups],
        leases: Mapping[str, Lease[Any]],
        stream: Any,
    ) -> None:
        """Queue every kernel. `groups` and `leases` are by step."""
        for call in self._calls:
            arguments = list(call.arguments)
            arguments[0] = rows
            for position, buffer in call.buffers:
                arguments[position] = addresses[buffer]
            count = rows
            if call.step:
                arguments[2:6] = groups[call.step]
                count = groups[call.step][0] if call.per_stream else rows
                for position, name in call.state:
                    arguments[position] = int(leases[call.step].blocks[name])
            module = self._modules[call.module]
            assert module
            grid = (-(-count * call.threads // THREADS), 1)
            function = module.function(call.name, call.arguments)
            function.prepared_async_call(grid, (THREADS, 1, 1), stream, *arguments)

    def _call(self, module: int, current: Pass, source: Source, launch: Launch) -> _Call:
        given = (current.values.get(a, a) if isinstance(a, str) else a for a in launch.arguments)
        listed = [0, current.active or 0, *_NO_GROUPS, *source.words, *given]
        threads = launch.threads
        if threads == "tiles":
            height, width, _ = current.picture.type.extent
            threads = -(-width // current.tile[0]) * -(-height // current.tile[1]) * THREADS
        return _Call(
            module,
            launch.name,
            current.step if current.stateful else None,
            launch.per == "stream",
            threads,
            tuple(0 if isinstance(a, Value | str) else a for a in listed),
            tuple((i, self.buffers.index[a]) for i, a in enumerate(listed) if isinstance(a, Value)),
            tuple((i, a) for i, a in enumerate(listed) if isinstance(a, str)),
        )
