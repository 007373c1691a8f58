"""Child processes that always end, and waits on them that always do."""

import contextlib
import json
import os
import re
import signal
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any, Self

from benchmarks.part import Failure
from streamgpu.transport.ports import reserved_port

ROOT = Path(__file__).resolve().parent.parent
START_TIMEOUT = 60.0  # seconds; a first start compiles kernels
STALL_TIMEOUT = 15.0
_LOG_LINES = 15


class Child:
    """A function running in a fresh interpreter, with its output in a file."""

    def __init__(
        self, name: str, log: Path, function: Callable[..., Any], arguments: tuple[Any, ...]
    ) -> None:
        self.name, self._log = name, log
        call = [str(os.getpid()), function.__module__, function.__name__, json.dumps(arguments)]
        path = os.pathsep.join(filter(None, [str(ROOT), os.environ.get("PYTHONPATH")]))
        with log.open("wb") as output:
            self.process = subprocess.Popen(
                [sys.executable, "-u", "-m", "benchmarks.child", *call],
                env={**os.environ, "PYTHONPATH": path},
                stdin=subprocess.PIPE,
                stdout=output,
                stderr=output,
                bufsize=0,
                process_group=0,  # so that whatever it starts can be ended with it
            )

    def output(self) -> str:
        return self._log.read_text(errors="replace")

    def wait_for(self, pattern: str) -> re.Match[str]:
        """Wait until the child has printed this."""
        deadline = time.monotonic() + START_TIMEOUT
        while not (match := re.search(pattern, self.output())):
            self.require_running()
            if time.monotonic() > deadline:
                raise Failure(f"{self.name} did not start within {START_TIMEOUT:.0f} s")
            time.sleep(0.02)
        return match

    def answer(self) -> Any:
        """Wait for what the child's function returns, or gives to `reply`."""
        return json.loads(self.wait_for(r"(?m)^answer (.*)\n")[1])

    def release(self) -> None:
        """Let a child go on from its call to `input()`."""
        self.require_running()
        assert self.process.stdin
        self.process.stdin.write(b"\n")

    def require_running(self) -> None:
        if (status := self.process.poll()) is not None:
            raise Failure(f"{self.name} exited with status {status}")


class Harness:
    """Owns one measurement's processes, files and ports. A `Failure` leaves it with their logs."""

    def __init__(self) -> None:
        self._children: list[Child] = []
        self._held = contextlib.ExitStack()
        temporary = tempfile.TemporaryDirectory(prefix="streamgpu-benchmark-")
        self.folder = Path(self._held.enter_context(temporary))

    def port(self) -> int:
        """A loopback port for a child to bind."""
        return self._held.enter_context(reserved_port())

    def start(self, name: str, function: Callable[..., Any], *arguments: Any) -> Child:
        """Run a module-level function in a process of its own. The arguments travel as JSON."""
        child = Child(name, self.folder / f"{len(self._children)}.log", function, arguments)
        self._children.append(child)
        return child

    def require_running(self) -> None:
        for child in self._children:
            child.require_running()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, kind: object, error: BaseException | None, traceback: object) -> None:
        with self._held:
            logs = self._logs() if isinstance(error, Failure) else []
            for child in self._children:
                with contextlib.suppress(ProcessLookupError, PermissionError):
                    os.killpg(child.process.pid, signal.SIGKILL)
            for child in self._children:
                # A process that is stuck in the GPU's driver outlasts even SIGKILL.
                with contextlib.suppress(subprocess.TimeoutExpired):
                    child.process.communicate(timeout=STALL_TIMEOUT)
        if logs:
            raise Failure("\n".join([str(error), *logs])) from error

    def _logs(self) -> list[str]:
        """The last words of those that ended, and of the newest child, which is the one on test."""
        ended = [child for child in self._children[:-1] if child.process.poll() is not None]
        return [
            f"{child.name} | {line}"
            for child in ended[:1] + self._children[-1:]
            for line in child.output().splitlines()[-_LOG_LINES:]
        ]


def ask(name: str, function: Callable[..., Any], *arguments: Any) -> Any:
    """What a function returns in a process of its own, which keeps CUDA out of this one."""
    with Harness() as harness:
        return harness.start(name, function, *arguments).answer()


def reply(answer: Any) -> None:
    """In a child: hand this to `Child.answer`, and wait to be ended."""
    print(f"\nanswer {json.dumps(answer)}")
    input()  # to the harness, any exit is a failure
