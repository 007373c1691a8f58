"""Reads the small messages that wait at a socket, with as little Python for each as can be."""

import ctypes
import sys
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from itertools import cycle, islice
from typing import Protocol

import zmq

from streamgpu.model.message import Content
from streamgpu.transport.sockets import Socket

_SMALL = 4000  # bytes of a part
_MOST_MESSAGES, _USUAL_BYTES = 4096, 1 << 20
_NOBLOCK, _RCVMORE = int(zmq.NOBLOCK), int(zmq.RCVMORE)


class Joiner(Protocol):
    def suits(self, parts: Sequence[memoryview], /) -> bool:
        """Whether messages like this one are worth gathering."""

    def join(self, parts: list[bytes], width: int, /) -> Iterator[Content]:
        """For messages of `width` parts each. Those that can't be joined stay parts."""


class FileJoiner(Protocol):
    def suits(self, parts: Sequence[memoryview], /) -> bool: ...

    def join(self, waiting: list[list[memoryview]], /) -> Iterator[Content]:
        """For messages that stay in ZeroMQ's buffers, of which only the last may not suit."""


class Bursts:
    def __init__(self, socket: Socket, joiner: Joiner) -> None:
        self._socket, self._joiner = socket, joiner
        self._has_more = ctypes.c_int()
        self._ask_more = _asker(socket, self._has_more)

    def read(self, first: list[memoryview]) -> tuple[Iterator[Content] | None, list[memoryview]]:
        """`first` and its like behind it, if there are any; and the start of an unlike message."""
        width, size = len(first), sum(map(len, first))
        if size > _SMALL or not self._joiner.suits(first):
            return None, []
        parts, unlike = list(map(bytes, first)), list[memoryview]()
        most = min(_USUAL_BYTES // size, _MOST_MESSAGES)
        receive, ask_more, has_more = self._socket.recv, self._ask_more, self._has_more
        try:
            for is_inner in islice(cycle([1] * (width - 1) + [0]), (most - 1) * width):
                parts.append(part := receive(_NOBLOCK))
                ask_more()
                if has_more.value != is_inner or len(part) > _SMALL:
                    start = (len(parts) - 1) // width * width
                    parts, unlike = parts[:start], [memoryview(each) for each in parts[start:]]
                    break
        except zmq.Again:
            if len(parts) == width:
                return None, []
        return self._joiner.join(parts, width), unlike


def _asker(socket: Socket, flag: ctypes.c_int) -> Callable[[], object]:
    """A call that sets `flag` if the last part that was received has more behind it.

    pyzmq's own ways to tell cost more than receiving and decoding a record do. So this calls the
    libzmq that pyzmq has loaded, wherever that exports its functions.
    """
    try:
        ask = ctypes.PyDLL(sys.modules[zmq.backend.Socket.__module__].__file__).zmq_getsockopt
    except (OSError, AttributeError):
        return lambda: setattr(flag, "value", socket.get(_RCVMORE))
    ask.restype, size = None, ctypes.c_size_t(ctypes.sizeof(flag))
    # Converted once, as ctypes would else convert them for each call.
    arguments = ctypes.c_void_p.from_param(socket.underlying), ctypes.c_int.from_param(_RCVMORE)
    return partial(ask, *arguments, ctypes.byref(flag), ctypes.byref(size))
