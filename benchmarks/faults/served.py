"""The daemon that is being harmed, and the threads that keep it busy."""

import http.client
import json
import subprocess
import sys
import tempfile
import threading
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Self

import psutil

from benchmarks.harness import ROOT
from benchmarks.part import Failure
from streamgpu.transport.ports import reserved_address, reserved_port

PATIENCE = 60.0
_ENDS = ("emitted", "filtered", "aggregated", "dropped", "rejected", "failed", "in_flight")


@dataclass(frozen=True)
class Setup:
    device: str
    seed: int = 0
    launcher: str = "benchmarks.faults.launcher"


class Served:
    """A folder, four free addresses, and a daemon that can be started again and again."""

    def __init__(self, setup: Setup, flags: Sequence[str] = ()) -> None:
        self._setup, self._flags = setup, flags
        self._held = held = ExitStack()
        temporary = tempfile.TemporaryDirectory(prefix="streamgpu-faults-")
        self.folder = Path(held.enter_context(temporary))
        self.config, self._log = self.folder / "faults.yaml", self.folder / "log"
        self._http = held.enter_context(reserved_port())
        self.addresses = [held.enter_context(reserved_address()) for _ in range(4)]
        self.process: subprocess.Popen[bytes]

    def write(self, config: dict[str, Any]) -> None:
        self.config.write_text(json.dumps(config))  # JSON is YAML

    def start(self) -> None:
        arguments = "--device", self._setup.device, "--http", f"127.0.0.1:{self._http}"
        command = sys.executable, "-m", self._setup.launcher, "run", self.config, *arguments
        with self._log.open("ab") as log:
            self.process = subprocess.Popen(
                [*command, *self._flags], stdout=log, stderr=log, cwd=ROOT
            )

    @property
    def log(self) -> str:
        return self._log.read_text(errors="replace")

    @property
    def worker(self) -> psutil.Process:
        return self.until(lambda: psutil.Process(self.process.pid).children(), "a worker")[0]

    def get(self, route: str) -> tuple[int, bytes]:
        """The status is 0 if nobody answers."""
        connection = http.client.HTTPConnection("127.0.0.1", self._http, timeout=PATIENCE)
        try:
            connection.request("GET", route)
            return (response := connection.getresponse()).status, response.read()
        except (OSError, http.client.HTTPException):
            return 0, b""
        finally:
            connection.close()

    def stats(self) -> dict[str, Any]:
        """The pipeline's, with the daemon's own."""
        whole = json.loads(self.get("/stats")[1])
        return whole["pipelines"]["faults"] | whole

    def wait_until_ready(self) -> None:
        self.until(lambda: self.get("/readyz")[0] == 200, "/readyz")

    def until(self, condition: Callable[[], Any], awaited: str, seconds: float = PATIENCE) -> Any:
        deadline = time.monotonic() + seconds
        while not (found := condition()):
            if self.process.poll() is not None or time.monotonic() > deadline:
                raise Failure(f"waited in vain for {awaited}")
            time.sleep(0.005)
        return found

    def stop(self) -> str | None:
        """What went wrong, if anything."""
        self.process.terminate()
        return f"exit status {status}" if (status := self.process.wait(PATIENCE)) else None

    def __enter__(self) -> Self:
        return self

    def __exit__(self, _: object, error: BaseException | None, __: object) -> None:
        with self._held:
            self.process.kill()
            self.process.wait()
            if isinstance(error, Exception):
                error.add_note("\n".join(self.log.splitlines()[-20:]))


def imbalance(stats: dict[str, Any], *, is_settled: bool = True) -> str | None:
    for ledger in stats, *stats["outputs"].values():
        is_sum_right = ledger["received"] + ledger["created"] == sum(ledger[end] for end in _ENDS)
        if not is_sum_right or ledger["in_flight"] < 0 or (is_settled and ledger["in_flight"]):
            return str({key: ledger[key] for key in ("received", "created", *_ENDS)})
    return None


@contextmanager
def repeating(*functions: Callable[[], object], pause: float = 0) -> Iterator[None]:
    """Calls each again and again, in a thread of its own. A `TimeoutError` only ends one call."""
    stopping, errors = threading.Event(), []

    def repeat(function: Callable[[], object]) -> None:
        try:
            while not stopping.wait(pause):
                with suppress(TimeoutError):
                    function()
        except Exception as error:
            errors.append(error)

    threads = [threading.Thread(target=repeat, args=[each], daemon=True) for each in functions]
    for thread in threads:
        thread.start()
    try:
        yield
    finally:
        stopping.set()
        for thread in threads:
            thread.join(PATIENCE)
    if errors:
        raise errors[0]
