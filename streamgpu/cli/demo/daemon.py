"""`streamgpu run` on a shipped config, as a child process on free loopback ports."""

import os
import re
import subprocess
import sys
import threading
import time
from collections.abc import Sequence
from contextlib import ExitStack
from typing import Self

from streamgpu.model.errors import Error
from streamgpu.model.shipped import shipped
from streamgpu.transport.ports import reserved_address

_STARTING, _DRAINING = 120, 15  # seconds


class Daemon:
    def __init__(self, config: str, ends: Sequence[str], device: str) -> None:
        """`ends` are the config's variables: for its input's address, and then its outputs'."""
        self._ports = ExitStack()
        addresses = [self._ports.enter_context(reserved_address()) for _ in ends]
        self.input, *self.outputs = addresses
        # As this process was started, so that the daemon is the same installation.
        launcher = sys.orig_argv[1 : len(sys.orig_argv) - len(sys.argv) + 1]
        http = "--http", "127.0.0.1:0"
        self._process = subprocess.Popen(
            [
                sys.executable,
                *launcher,
                "run",
                shipped("configs") / config,
                "--device",
                device,
                *http,
            ],
            env=os.environ | dict(zip(ends, addresses, strict=True)),
            stdin=subprocess.DEVNULL,
            stderr=subprocess.PIPE,
            errors="replace",
        )
        self._log: list[str] = []
        self._reader = threading.Thread(target=self._read_log, daemon=True)
        self._reader.start()

    def wait_until_ready(self, stopping: threading.Event) -> str:
        """Gives the device, and for `auto` on the CPU also why."""
        deadline = time.monotonic() + _STARTING
        while "ready" not in self._log:
            if stopping.is_set():
                return ""
            if time.monotonic() > deadline:
                raise Error(f"the daemon wasn't ready in {_STARTING} s; try `streamgpu doctor`")
            self.check()
            time.sleep(0.02)
        return "".join(line.partition(": running on ")[2] for line in self._log)

    @property
    def page(self) -> str:
        """The address of the live page, once it is ready."""
        return "".join(line.partition("the live page is at ")[2] for line in self._log)

    def check(self) -> None:
        if (status := self._process.poll()) is not None:
            self._reader.join()
            cause = self._log[-1] if status > 0 and self._log else f"its status was {status}"
            raise Error(f"the daemon stopped: {cause}")

    def report(self) -> list[str]:
        """Once it has stopped: what it logged after starting, which ends with its totals."""
        return [line for line in self._log[self._log.index("ready") + 1 :] if line != "draining"]

    def _read_log(self) -> None:
        assert self._process.stderr
        with self._process.stderr as lines:
            for line in lines:
                self._log.append(re.sub(r"^[\d-]+ [\d:,]+ [A-Z]+ ", "", line.rstrip()))

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._process.terminate()
        try:
            self._process.wait(_DRAINING)
        except subprocess.TimeoutExpired:
            self._process.kill()
            self._process.wait()
        self._reader.join()
        self._ports.close()
