"""streamgpu as its users run it: a command, a config, signals and HTTP."""

import contextlib
import http.client
import json
import os
import sys
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

import psutil

from benchmarks.harness import STALL_TIMEOUT, Harness
from benchmarks.part import Failure

_FATES = ("emitted", "filtered", "aggregated", "dropped", "rejected", "failed", "in_flight")
_DRAIN_TIMEOUT = 30.0


class Daemon:
    """A daemon that has reported ready. `config` is a file, or what to put in one."""

    def __init__(
        self,
        harness: Harness,
        config: Path | dict[str, Any],
        device: str,
        *,
        http_port: int | None = None,
        environment: dict[str, str] | None = None,
    ) -> None:
        if isinstance(config, dict):
            text, config = json.dumps(config, indent=2), harness.folder / "pipeline.yaml"
            config.write_text(text)  # JSON is YAML
        arguments = ["run", str(config), "--device", device]
        if http_port:
            arguments += ["--http", f"127.0.0.1:{http_port}"]
        self._http_port = http_port
        self.child = harness.start("streamgpu", become_streamgpu, arguments, environment or {})
        self.child.wait_for(r"\bready\b")  # and not "Address already in use"
        self.launched = int(self.child.wait_for(r"launched (\d+)")[1])  # by CLOCK_MONOTONIC, in ns

    def stats(self) -> dict[str, Any]:
        connection = http.client.HTTPConnection("127.0.0.1", self._http_port, timeout=STALL_TIMEOUT)
        try:
            connection.request("GET", "/stats")
            return json.load(connection.getresponse())
        except (OSError, ValueError, http.client.HTTPException) as error:
            raise Failure(f"GET /stats: {error!r}") from error
        finally:
            connection.close()

    def resident_bytes(self) -> int:
        return int(self._total(lambda process: process.memory_info().rss))

    def cpu_seconds(self) -> float:
        return self._total(lambda process: sum(process.cpu_times()[:2]))

    def _total(self, figure: Callable[[psutil.Process], float]) -> float:
        """Over the daemon and every process below it."""
        total = 0.0
        with contextlib.suppress(psutil.NoSuchProcess):
            root = psutil.Process(self.child.process.pid)
            for process in root, *root.children(recursive=True):
                with contextlib.suppress(psutil.NoSuchProcess):
                    total += figure(process)
        return total

    def drain(self, meanwhile: Callable[[], None] = lambda: time.sleep(0.02)) -> str | None:
        """Send SIGTERM and wait for the exit. Says what went wrong, if anything."""
        self.child.process.terminate()
        deadline = time.monotonic() + _DRAIN_TIMEOUT
        while (status := self.child.process.poll()) is None:
            if time.monotonic() > deadline:
                return f"still running {_DRAIN_TIMEOUT:.0f} s after SIGTERM"
            meanwhile()
        if status:
            return "\n".join([f"exit status {status}", *self.child.output().splitlines()[-10:]])
        return None


def become_streamgpu(arguments: list[str], environment: dict[str, str]) -> None:
    command = [sys.executable, "-m", "streamgpu", *arguments]
    print("launched", time.monotonic_ns())
    os.execve(sys.executable, command, {**os.environ, **environment})


def ledger_problem(stats: dict[str, Any], *, drops: bool) -> str | None:
    """What is wrong with the ledger of a daemon that had only valid input, if anything."""
    if stats["received"] + stats["created"] != sum(stats[fate] for fate in _FATES):
        problem = "it does not balance"
    elif stats["rejected"] or stats["failed"]:
        problem = "valid rows were lost"
    elif bool(stats["dropped"]) != drops:
        problem = "nothing was dropped" if drops else "rows were dropped"
    else:
        return None
    counts = ", ".join(f"{key} {stats[key]}" for key in ("received", "created", *_FATES))
    return f"{problem} ({counts})"
