"""`streamgpu run` on the shipped motion config, as a child process on free loopback ports."""

import os
import re
import socket
import subprocess
import sys
import threading
import time
from typing import Self

from streamgpu.model.errors import Error
from streamgpu.model.shipped import shipped

_STARTING, _DRAINING = 120, 15  # seconds


class Daemon:
    def __init__(self, device: str) -> None:
        self.input, self.output = _free_addresses()
        # As this process was started, so that the daemon is the same installation.
        launcher = sys.orig_argv[1 : len(sys.orig_argv) - len(sys.argv) + 1]
        config = shipped("configs") / "motion.yaml"
        self._process = subprocess.Popen(
            [sys.executable, *launcher, "run", config, "--device", device],
            env=os.environ | {"MOTION_INPUT": self.input, "MOTION_OUTPUT": self.output},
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


def _free_addresses() -> tuple[str, str]:
    anywhere = "127.0.0.1", 0
    with socket.create_server(anywhere) as one, socket.create_server(anywhere) as other:
        return "tcp://{}:{}".format(*one.getsockname()), "tcp://{}:{}".format(*other.getsockname())
