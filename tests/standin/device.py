"""The pretend GPU: its memory, and queues of work that run only when something waits."""

import itertools
import mmap
import threading
import weakref
from collections import deque
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

POISON = 0xCD


def address_of(array: np.ndarray) -> int:
    return array.__array_interface__["data"][0]


class Heap:
    """The live allocations of one kind of memory.

    Finalisers release from any thread at any moment, where a lock could deadlock, so each method
    touches the dictionary in one atomic operation.
    """

    def __init__(self):
        self._blocks: dict[int, np.ndarray] = {}

    def allocate(self, size: int) -> np.ndarray:
        block = np.frombuffer(mmap.mmap(-1, size, flags=mmap.MAP_PRIVATE), np.uint8)
        block.fill(POISON)
        return self.adopt(block)

    def adopt(self, block: np.ndarray) -> np.ndarray:
        self._blocks[address_of(block)] = block
        return block

    def release(self, address: int) -> None:
        del self._blocks[address]

    def blocks(self) -> dict[int, np.ndarray]:
        return self._blocks.copy()

    def find(self, address: int, size: int) -> np.ndarray | None:
        """These bytes, if one allocation holds them all."""
        for start, block in self.blocks().items():
            if start <= address and address + size <= start + block.size:
                return block[address - start :][:size]
        return None


class Queue:
    """A CUDA stream's work. Each item returns None, or the reason why it failed."""

    _numbers = itertools.count()

    def __init__(self, blocking: bool):
        self.number = next(self._numbers)
        self.blocking = blocking
        self.pending: deque[Callable[[], str | None]] = deque()
        self.queued = 0
        self.done = 0
        self.polled = 0

    def mark(self) -> "Mark":
        return Mark(self, self.queued)


@dataclass(frozen=True)
class Mark:
    """The point in a queue after its first `count` items."""

    queue: Queue
    count: int

    @property
    def reached(self) -> bool:
        return self.queue.done >= self.count


class Device:
    """Tests may read the counters and set `total_memory`."""

    def __init__(self):
        self.total_memory = 4 << 30
        self.allocations = 0  # ever made, device and pinned
        self.launches = 0  # ever queued
        self.graph_launches = 0
        self.has_jpeg_engines = True
        self.jpeg_batches: deque[int] = deque(maxlen=1000)  # the sizes of the latest
        self.jpeg_encodes = 0
        self.jpeg_handles: dict[int, dict] = {}  # live ones
        self.fft_plans: dict[int, dict] = {}  # live ones
        self.graphs: dict[int, list] = {}  # live ones
        self.pushed_contexts = 0  # over all threads; PyCUDA aborts if a thread ends with one
        self.stranded = 0  # objects that ended with no context current, which PyCUDA then leaks
        self.fault: str | None = None
        self.initialised = False

        self.memory = Heap()
        self.pinned = Heap()
        self.modules = weakref.WeakSet()
        self.default_queue = Queue(blocking=True)
        self._busy: set[Queue] = set()  # work outlives the CUDA stream it was queued on
        # Two locks, so that queueing never waits for a kernel that another thread is running.
        self.lock = threading.RLock()
        self._running = threading.RLock()

    @property
    def device_bytes(self) -> int:
        return sum(block.size for block in self.memory.blocks().values())

    @property
    def pinned_bytes(self) -> int:
        return sum(block.size for block in self.pinned.blocks().values())

    @property
    def live_modules(self) -> int:
        return len(self.modules)

    def enqueue(self, queue: Queue, work: Callable[[], str | None]) -> Mark:
        with self.lock:
            # The default stream and the blocking streams wait for each other.
            if queue is self.default_queue:
                earlier = [other.mark() for other in self._busy if other.blocking]
            else:
                earlier = [self.default_queue.mark()] if queue.blocking else []

            def after_earlier():
                self.run_until(*earlier)
                return self.fault or work()

            queue.pending.append(after_earlier)
            queue.queued += 1
            self._busy.add(queue)
            return queue.mark()

    def run_until(self, *marks: Mark) -> None:
        """Run what these marks need, and nothing else. After a fault, work is discarded."""
        for mark in marks:
            queue = mark.queue
            while not mark.reached:
                with self._running:
                    if mark.reached:
                        break
                    try:
                        self.fault = queue.pending.popleft()() or self.fault
                    finally:
                        with self.lock:
                            queue.done += 1
                            if not queue.pending:
                                self._busy.discard(queue)

    def poll(self, mark: Mark) -> bool:
        """Say no once, and take a second question as a wait, or a polling loop would never end."""
        if mark.count <= mark.queue.polled:
            self.run_until(mark)
        mark.queue.polled = max(mark.queue.polled, mark.count)
        return mark.reached

    def finish(self) -> None:
        with self.lock:
            marks = [queue.mark() for queue in self._busy]
        # In a fixed order, so that a race between CUDA streams ends alike on every run.
        self.run_until(*sorted(marks, key=lambda mark: -mark.queue.number))

    def clear_fault(self) -> None:
        """What only a new process does for a real GPU. Call it after a test that faults."""
        self.finish()
        self.fault = None


device = Device()
