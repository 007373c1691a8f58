"""A process that plays one role in each phase, and that never outlives its parent."""

import asyncio
import os
import subprocess
import sys
import threading
import time
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, field
from multiprocessing.connection import Connection, Pipe
from typing import Any, Self

from streamgpu.model.errors import Error

_LEAVING = 1.0  # seconds for a role to close its sockets
_STOPPING = 120  # a publisher waits for its last reply
# With the parent's path, so that it is the same installation.
_START = f"import sys; sys.path[:] = sys.argv[2:]; from {__name__} import serve; serve(sys.argv[1])"


@dataclass
class Cues:
    measuring: threading.Event = field(default_factory=threading.Event)
    stopping: threading.Event = field(default_factory=threading.Event)


Role = Callable[[Any, Cues], Any]
"""Takes a phase's order, works until `stopping`, and gives its findings."""


class Child:
    def __init__(self, name: str) -> None:
        self._name = name
        self._pipe, theirs = Pipe()
        with theirs:
            self._process = subprocess.Popen(
                [sys.executable, "-c", _START, str(theirs.fileno()), *sys.path],
                stdin=subprocess.DEVNULL,
                stdout=subprocess.DEVNULL,
                pass_fds=[theirs.fileno()],
                process_group=0,  # Ctrl-C is for the parent, which ends its children in order
            )

    def assign(self, role: Role) -> None:
        """Once, before the first phase."""
        self._send(role)
        self._receive()

    def start(self, order: object) -> None:
        self._send(order)

    def measure(self) -> None:
        self._send("measure")

    def check(self) -> None:
        """Raises if it has failed, which is all that it says unasked."""
        if self._pipe.poll():
            self._receive()

    async def stop(self) -> Any:
        """Ends the phase, and gives the role's findings."""
        self._send("stop")
        deadline = time.monotonic() + _STOPPING
        while not self._pipe.poll():
            if time.monotonic() > deadline:
                raise Error(f"the {self._name} didn't stop in {_STOPPING} s; try a smaller input")
            await asyncio.sleep(0.005)
        return self._receive()

    def _send(self, message: object) -> None:
        try:
            self._pipe.send(message)
        except OSError:
            raise self._ended() from None

    def _receive(self) -> Any:
        try:
            answer = self._pipe.recv()
        except (EOFError, OSError):
            raise self._ended() from None
        if isinstance(answer, Error):
            raise Error(f"the {self._name} failed: {answer}")
        return answer

    def _ended(self) -> Error:
        status = self._process.wait()
        return Error(f"the {self._name} ended with status {status}; see if memory ran out")

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._pipe.close()
        try:
            with suppress(subprocess.TimeoutExpired):
                self._process.wait(2 * _LEAVING)
        finally:
            self._process.kill()
            self._process.wait()


def serve(descriptor: str) -> None:
    """The child's side. The pipe closes however the parent ends, and that ends this too."""
    pipe = Connection(int(descriptor))
    with suppress(EOFError, OSError):
        role = pipe.recv()
        pipe.send(None)
        while True:
            _phase(pipe, role, pipe.recv())
    os._exit(0)  # a thread may still be waiting for a reply


def _phase(pipe: Connection, role: Role, order: object) -> None:
    def play() -> None:
        try:
            answer = role(order, cues)
        except Exception as error:
            answer = Error(str(error) or repr(error))
        with suppress(OSError):
            pipe.send(answer)

    cues, thread = Cues(), threading.Thread(target=play, daemon=True)
    thread.start()
    try:
        while pipe.recv() == "measure":
            cues.measuring.set()
    finally:
        cues.stopping.set()
        thread.join(_LEAVING)
