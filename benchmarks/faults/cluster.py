"""A real Ray cluster on one machine: each node in a network namespace, and none with a route out.

`enclosed` runs a function in new namespaces of users, processes and the network. That is the
head's, and has the bridge. When the function ends, or its caller does, Linux ends all in it.
"""

import os
import pickle
import re
import secrets
import shutil
import signal
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from contextlib import suppress
from importlib.util import find_spec
from itertools import count
from pathlib import Path
from typing import Any

import psutil

from benchmarks.faults.node import QUIET
from benchmarks.faults.served import PATIENCE, Served, Setup
from benchmarks.harness import ROOT
from benchmarks.part import Failure
from streamgpu.engine.config.shards import owner

HEAD = "10.77.0.1"
_ENCLOSE = (
    *("setpriv", "--pdeathsig", "KILL", "unshare", "--map-root-user", "--net"),
    *("--pid", "--fork", "--kill-child", "--mount-proc"),
)
_BRIDGE = f"""link set lo up
link add name sg-hub address 02:00:00:00:00:01 type bridge
address add {HEAD}/24 dev sg-hub
link set sg-hub up
"""
_SMALL = f"--object-store-memory={80 << 20}", "--block"

HEALTH_CHECKS = {"RAY_health_check_period_ms": "1000", "RAY_health_check_timeout_ms": "2000"}
"""For the head, as docs/scaling.md has them. By default it takes a minute to miss a silent node."""


def why_not() -> str | None:
    """Why there can be no cluster here, if there can't."""
    if not find_spec("ray"):
        return "needs streamgpu's `ray` extra"
    if missing := [
        name for name in ("ip", "setpriv", "unshare", "nsenter") if not shutil.which(name)
    ]:
        return f"needs {missing[0]}, from iproute2 or util-linux"
    script = _BRIDGE + "link add name sg-a type veth peer name sg-b\n"
    tried = subprocess.run(
        [*_ENCLOSE, "ip", "-b", "-"], input=script, capture_output=True, text=True
    )
    return f"can't make network namespaces: {tried.stderr.strip()}" if tried.returncode else None


def enclosed(function: Callable[..., Any], *arguments: Any, **variables: str) -> Any:
    """Gives `function(cluster, *arguments)`."""
    # Ray's sockets need a short path.
    with tempfile.TemporaryDirectory(prefix="sg-", dir="/tmp") as folder:
        call, answer = Path(folder, "call"), Path(folder, "answer")
        call.write_bytes(pickle.dumps((function, arguments)))
        plain = {k: v for k, v in os.environ.items() if not re.match(r"(?i)ray_|.*_proxy$", k)}
        own = {"TMPDIR": folder, "HOME": folder, "NODE_ADDRESS": HEAD, "PYTHONPATH": str(ROOT)}
        own |= {"RAY_AUTH_MODE": "token", "RAY_AUTH_TOKEN": secrets.token_hex(32)}
        done = subprocess.run(
            [*_ENCLOSE, sys.executable, "-m", __name__, folder],
            env=plain | own | variables | QUIET,
            cwd=ROOT,
            stderr=subprocess.PIPE,
            text=True,
        )
        if done.returncode:
            raise Failure(done.stderr)
        return pickle.loads(answer.read_bytes())


class Node:
    def __init__(self, folder: Path, number: int) -> None:
        self.address, self._link = f"10.77.0.{number}", f"sg-{number}"
        self._log = folder / f"node{number}.log"
        # The first process of the namespace waits until it has its cable.
        wait = "sh", "-c", 'echo; read -r _; exec "$@"', "sh"
        room = "--num-cpus=2", "--num-gpus=1"  # which Ray takes on trust
        options = f"--address={HEAD}:6379", f"--temp-dir={folder}/{number}", *room
        with self._log.open("wb") as log:
            self._process = process = subprocess.Popen(
                ["unshare", "--net", *wait, *_ray_start(*options)],
                env=os.environ | {"NODE_ADDRESS": self.address},
                stdin=subprocess.PIPE,
                stdout=log,
                stderr=log,
            )
        _until(self._log.read_text, process, self._log)
        _ip(f"link add name {self._link} type veth peer name sg-own netns {process.pid}")
        _ip(f"link set {self._link} master sg-hub up")
        inside = f"link set lo up\naddress add {self.address}/24 dev sg-own\nlink set sg-own up"
        _ip(inside, "nsenter", f"--net=/proc/{process.pid}/ns/net")
        process.stdin.close()

    def wait_until_started(self) -> None:
        _until(lambda: "Ray runtime started" in self._log.read_text(), self._process, self._log)

    def plug(self, *, is_in: bool) -> None:
        _ip(f"link set {self._link} {'up' if is_in else 'down'}")

    def signal(self, number: int) -> None:
        """To all of its processes."""
        first = psutil.Process(self._process.pid)
        for process in first, *first.children(recursive=True):
            with suppress(psutil.NoSuchProcess):
                process.send_signal(number)

    def runs_a_worker(self) -> bool:
        with suppress(psutil.NoSuchProcess):
            for process in psutil.Process(self._process.pid).children(recursive=True):
                if process.cmdline()[1:4] == ["-m", "streamgpu", "run"]:
                    return True
        return False

    def kill(self) -> None:
        self.signal(signal.SIGSTOP)  # so that none sees another go
        self.signal(signal.SIGKILL)
        self._process.wait()


class Cluster:
    """A head that runs no shard, and two nodes that each have room for two, or one on a GPU."""

    def __init__(self, folder: Path) -> None:
        self._folder, self._numbers, self._ports = folder, count(2), count(7000)
        self.nodes: dict[str, Node] = {}
        _ip(_BRIDGE)
        options = "--head", "--port=6379", "--num-cpus=0", "--num-gpus=0", f"--temp-dir={folder}/1"
        with (path := folder / "head.log").open("wb") as log:
            command = _ray_start(*options, "--include-dashboard=false", "--no-monitor")
            head = subprocess.Popen(command, env=os.environ | HEALTH_CHECKS, stdout=log, stderr=log)
        _until(lambda: "Ray runtime started" in path.read_text(), head, path)
        for node in self.add_node(), self.add_node():
            node.wait_until_started()

    def add_node(self) -> Node:
        node = Node(self._folder, next(self._numbers))
        self.nodes[node.address] = node
        return node

    def address(self, shard: int | None = None) -> str:
        """A free one on the head, which this shard of two would serve."""
        free = (f"tcp://{HEAD}:{port}" for port in self._ports)
        return next(at for at in free if shard in (None, owner(at, 2)))

    def daemon(self, device: str = "cpu", *flags: str) -> Served:
        flags = "--ray", f"{HEAD}:6379", "--workers", "2", *flags
        return Served(Setup(device, launcher="benchmarks.faults.node"), flags)


def _ray_start(*options: str) -> list[str]:
    return [sys.executable, "-m", "benchmarks.faults.node", "start", *options, *_SMALL]


def _ip(commands: str, *before: str) -> None:
    subprocess.run([*before, "ip", "-batch", "-"], input=commands, text=True, check=True)


def _until(condition: Callable[[], object], process: subprocess.Popen[bytes], log: Path) -> None:
    deadline = time.monotonic() + 2 * PATIENCE
    while not condition():
        if process.poll() is not None or time.monotonic() > deadline:
            raise Failure(f"a node didn't start:\n{log.read_text()}")
        time.sleep(0.05)


if __name__ == "__main__":
    if os.getpid() != 1:
        sys.exit("this is for `enclosed` to run")
    folder = Path(sys.argv[1])
    function, arguments = pickle.loads((folder / "call").read_bytes())
    (folder / "answer").write_bytes(pickle.dumps(function(Cluster(folder), *arguments)))
