"""Lets the workers of one daemon send through one socket, which their supervisor holds.

A worker makes a connection for each such output, and passes its other end through the *hatch*.
But for `pub`, which promises nothing, it waits to hear that the real socket has taken a message. So
back-pressure, the ledger and acknowledgements are what they would be with a socket of its own.
"""

import os
import select
import socket
import struct
import threading
from collections.abc import Callable, Sequence
from contextlib import closing, suppress
from dataclasses import dataclass, field
from functools import partial
from itertools import accumulate, pairwise
from typing import Any

import msgpack

from streamgpu.model.errors import ConfigError, Error
from streamgpu.transport.curve import Curve, Door, Guard, spelled
from streamgpu.transport.outlet import End, Outlet, Refused, open_outlet
from streamgpu.transport.sockets import Context, make_context

_TICK = 0.05
_SIZES = struct.Struct("=IQ")
_SMALL = 1 << 16  # bytes, up to which a copy costs less than another system call


class _Line:
    """Each frame is a list of plain values and a list of parts. Raises `OSError` once it is cut."""

    def __init__(self, end: socket.socket) -> None:
        self._end, self._poller = end, select.poll()
        self._poller.register(end, select.POLLIN)

    def put(self, *values: Any, parts: Sequence[Any] = ()) -> None:
        sizes = list(map(len, parts))
        head = msgpack.packb([sizes, *values])
        pieces = [_SIZES.pack(len(head), sum(sizes)) + head, *parts]
        for piece in [b"".join(pieces)] if sum(sizes) < _SMALL else pieces:
            self._end.sendall(piece)

    def get(self) -> tuple[list[Any], list[memoryview]]:
        head, body = _SIZES.unpack(self._read(_SIZES.size))
        frame = memoryview(self._read(head + body))
        sizes, *values = msgpack.unpackb(frame[:head])
        return values, [frame[a:b] for a, b in pairwise(accumulate(sizes, initial=head))]

    def has_news(self, seconds: float = 0) -> bool:
        return bool(self._poller.poll(1000 * seconds))

    def close(self) -> None:
        self._end.close()

    def _read(self, size: int) -> bytes:
        found = b""
        while len(found) < size:
            if not (more := self._end.recv(size - len(found), socket.MSG_WAITALL)):
                raise ConnectionResetError
            found += more
        return found


def open_through(
    hatch: socket.socket,
    context: Context,
    kind: str,
    ends: Sequence[End],
    door: Door,
    **hints: bool,
) -> Outlet:
    """As `open_outlet`, in a worker. An output that several can connect stays the worker's own."""
    if kind != "pair" and not any(bind for _, bind in ends):
        return open_outlet(context, kind, ends, door, **hints)
    return _Relayed(hatch, kind, ends, door, hints)


class _Relayed(Outlet):
    def __init__(
        self, hatch: socket.socket, kind: str, ends: Sequence[End], door: Door, hints: object
    ) -> None:
        def ask(verb: str, curve: Curve | None) -> _Line:
            own, theirs = socket.socketpair()
            with theirs:
                socket.send_fds(hatch, [b"!"], [theirs.fileno()])
            (line := _Line(own)).put(verb, os.getpid(), kind, sorted(ends), spelled(curve), hints)
            if problem := line.get()[0][0]:
                line.close()
                raise ConfigError(problem)
            return line

        self._line, self._kind = ask("join", door.curve), kind
        door.on_change = lambda curve: ask("admit", curve).close()

    def offer(self, parts: Sequence[Any]) -> bool:
        return False

    def send(self, parts: Sequence[Any], give_up: Callable[[], bool]) -> bool:
        self._line.put("send", parts=parts)
        if self._kind == "pub":
            return True
        while not self._line.has_news(_TICK):
            if give_up():
                self._line.put("cancel")
                break
        [answer], _ = self._line.get()
        if isinstance(answer, str):
            raise Refused(answer)
        return bool(answer)

    def tend(self) -> bool:
        return False

    def close(self, linger: float) -> None:
        with suppress(OSError):
            self._line.put("close", linger)
            self._line.get()  # until it is cut, after all that was sent has gone on
        self._line.close()

    def _wait(self) -> None:
        pass


@dataclass
class _Joint:
    """A socket, which is open for as long as a worker holds it."""

    outlet: Outlet
    door: Door
    holders: set[int] = field(default_factory=set)
    turn: threading.RLock = field(default_factory=threading.RLock)


class Relay:
    """The supervisor's side. It has a thread for each worker and output."""

    def __init__(self, hatch: socket.socket, workers: int) -> None:
        self._context = make_context(min(workers, 4), workers)
        self._guard, self._hatch = Guard(self._context), hatch
        self._joints: dict[bytes, _Joint] = {}
        self._changed = threading.Condition()
        threading.Thread(target=self._run, name="relay", daemon=True).start()

    def close(self) -> None:
        """Once the workers have ended. It waits for the messages that they have left to linger."""
        with self._changed:
            is_closed = self._changed.wait_for(lambda: not self._joints, 1)
        if is_closed:
            self._context.term()

    def _run(self) -> None:
        self._hatch.settimeout(_TICK)
        while True:
            with suppress(TimeoutError):
                for descriptor in socket.recv_fds(self._hatch, 1, 1)[1]:
                    line = _Line(socket.socket(fileno=descriptor))
                    threading.Thread(target=self._serve, args=[line], daemon=True).start()
            with self._changed:
                for joint in self._joints.values():
                    if joint.turn.acquire(blocking=False):
                        joint.outlet.tend()
                        joint.turn.release()

    def _serve(self, line: _Line) -> None:
        with closing(line), suppress(OSError):
            (verb, pid, kind, ends, keys, hints), _ = line.get()
            key = msgpack.packb([kind, ends, keys and [keys["secret"], keys["server"]]])
            if verb == "admit":
                self._joints[key].door.curve = Curve(**keys)
                line.put(None)
                return
            try:
                joint = self._join(key, pid, kind, ends, keys and Curve(**keys), hints)
            except Error as error:
                line.put(str(error))
            else:
                _Guest(line, joint, kind, partial(self._leave, key, pid)).serve()

    def _join(
        self, key: bytes, pid: int, kind: str, ends: Any, curve: Curve | None, hints: Any
    ) -> _Joint:
        with self._changed:
            if not (joint := self._joints.get(key)):
                door = Door(self._guard, curve)
                outlet = open_outlet(self._context, kind, list(map(tuple, ends)), door, **hints)
                joint = self._joints[key] = _Joint(outlet, door)
            if pid in joint.holders:
                raise ConfigError(f"two outputs can't both have {ends[0][0]}")
            joint.holders.add(pid)
            return joint

    def _leave(self, key: bytes, pid: int, linger: float) -> None:
        with self._changed:
            (joint := self._joints[key]).holders.remove(pid)
            if not joint.holders:
                with self._joints.pop(key).turn:
                    joint.outlet.close(linger)
                self._changed.notify_all()


class _Guest:
    """One worker's use of a joint."""

    def __init__(
        self, line: _Line, joint: _Joint, kind: str, on_leave: Callable[[float], None]
    ) -> None:
        self._line, self._joint, self._kind, self._on_leave = line, joint, kind, on_leave
        self._is_there = self._is_awaited = True

    def serve(self) -> None:
        try:
            self._answer(None)
            while self._is_there:
                if (parts := self._hear()) and self._kind == "pub":
                    with self._joint.turn:
                        self._joint.outlet.send(parts, lambda: False)
                elif parts:
                    self._is_awaited = True
                    self._answer(self._send(parts))
        finally:
            self._leave(0)

    def _send(self, parts: list[memoryview]) -> bool | str:
        while not self._joint.turn.acquire(timeout=_TICK):
            if self._is_cancelled():
                return False
        try:
            return self._joint.outlet.send(parts, self._gives_up)
        except Refused as error:
            return str(error)
        finally:
            self._joint.turn.release()

    def _is_cancelled(self) -> bool:
        while self._is_there and self._line.has_news():
            self._hear()
        return not self._is_awaited

    def _gives_up(self) -> bool:
        """The answer to a request that was given up would be taken for another worker's."""
        return self._is_cancelled() and not (self._kind == "req" and self._joint.holders)

    def _hear(self) -> list[memoryview]:
        """A message to send, if that is what comes."""
        try:
            (verb, *arguments), parts = self._line.get()
        except OSError:
            verb, arguments, parts = "close", [0], []
        if verb == "cancel":
            self._answer(False)
        elif verb == "close":
            self._leave(*arguments)
        return parts

    def _answer(self, answer: bool | str | None) -> None:
        if self._is_awaited:
            self._is_awaited = False
            with suppress(OSError):
                self._line.put(answer)

    def _leave(self, linger: float) -> None:
        if self._is_there:
            self._is_there = self._is_awaited = False
            self._on_leave(linger)
            self._line.close()
