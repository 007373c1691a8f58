"""What programs share on the GPU beside modules: tables of constants, and cuFFT's plans."""

import threading
import weakref
from collections import deque
from dataclasses import dataclass
from typing import Any, TypeAlias

import pycuda.driver as driver

from streamgpu.backends.cuda.cufft import Transforms
from streamgpu.model.schema import Tensor

Wanted: TypeAlias = bytes | Tensor
"""A table's content, or the type of the arrays to transform."""


class Table:
    def __init__(self, content: bytes, stream: Any) -> None:
        self._block = driver.mem_alloc(len(content))
        self.address = int(self._block)
        driver.memcpy_htod_async(self.address, content, stream)
        stream.synchronize()

    def close(self) -> None:
        self._block = None


@dataclass(eq=False)
class Fixture:
    """It stays on the GPU for as long as a program refers to this."""

    made: Any
    """A `Table` or `Transforms`."""


class Fixtures:
    """Plans that differ only in their messages' length find all that they need here already."""

    def __init__(self) -> None:
        self._known: weakref.WeakValueDictionary[Wanted, Fixture] = weakref.WeakValueDictionary()
        self._open: set[Table | Transforms] = set()
        self._unused: deque[Table | Transforms] = deque()
        self._loading = threading.Lock()

    def find(self, wanted: Wanted) -> Fixture | None:
        return self._known.get(wanted)

    def load(self, wanted: Wanted, stream: Any) -> Fixture:
        """Call it with the device current."""
        with self._loading:
            if fixture := self.find(wanted):
                return fixture
            while self._unused:
                self._open.remove(unused := self._unused.pop())
                unused.close()
            made = Table(wanted, stream) if isinstance(wanted, bytes) else Transforms(wanted)
            self._open.add(made)
            fixture = self._known[wanted] = Fixture(made)
            # A plan may be forgotten in any thread, so closing waits for the next load.
            weakref.finalize(fixture, self._unused.append, made)
            return fixture

    def close(self) -> None:
        """Call it with the device current."""
        while self._open:
            self._open.pop().close()
