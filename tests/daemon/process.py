"""The daemon as a child process."""

import json
import os
import re
import signal
import subprocess
import time
from http.client import HTTPConnection
from pathlib import Path

import psutil
import yaml

from tests.daemon.rig import PATIENCE, until


class Daemon:
    def __init__(self, command, configs, folder, http, flags=(), env=None):
        name = http.rpartition(":")[2]
        self.paths = [folder / f"{name}-{i}.yaml" for i in range(len(configs))]
        self.rewrite(*configs)
        self.http, self._log = http, folder / f"{name}.log"
        with self._log.open("w") as log:
            self.process = subprocess.Popen(
                [*command, "run", *self.paths, "--http", http, *map(str, flags)],
                stderr=log,
                cwd=Path(__file__).parents[2],
                env=os.environ | (env or {}),
            )

    def rewrite(self, *configs):
        for path, config in zip(self.paths, configs, strict=True):
            path.write_text(yaml.safe_dump({"name": "test", "device": "cpu", **config}))

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.process.kill()
        self.process.wait()
        print(self.log)

    @property
    def log(self):
        return self._log.read_text()

    @property
    def worker(self):
        [worker] = psutil.Process(self.process.pid).children()
        return worker

    @property
    def workers(self):
        """The oldest first."""
        children = psutil.Process(self.process.pid).children()
        return sorted(children, key=lambda child: (child.create_time(), child.pid))

    @property
    def memory(self):
        return self.worker.memory_info().rss + psutil.Process(self.process.pid).memory_info().rss

    async def ready(self, times=1):
        said = re.compile(r'INFO ready|"message": "ready"')
        await until(lambda: len(said.findall(self.log)) >= times or self.process.poll() is not None)
        assert self.process.poll() is None
        return self

    def get(self, route, method="GET", **headers):
        connection = HTTPConnection(self.http.replace("0.0.0.0", "127.0.0.1"), timeout=PATIENCE)
        try:
            connection.request(method, route, headers=headers)
            response = connection.getresponse()
            return response.status, response.read().decode()
        finally:
            connection.close()

    def stats(self):
        return json.loads(self.get("/stats")[1])

    def stop(self, number=signal.SIGTERM):
        """Gives the seconds that it took to exit, which it must do cleanly."""
        began = time.monotonic()
        self.process.send_signal(number)
        assert self.process.wait(PATIENCE) == 0
        assert "Traceback" not in self.log
        return time.monotonic() - began

    def failure(self):
        """The last line of a daemon that ends by itself, with an error."""
        assert self.process.wait(PATIENCE) == 1
        assert "Traceback" not in self.log
        return self.log.splitlines()[-1]

    def totals(self, name="test"):
        """From the log's line for a pipeline, or for `pipeline: output`."""
        [line] = re.findall(rf"INFO {name}: (received .*)", self.log)
        return {key: int(count) for key, count in re.findall(r"(\w+) (\d+)", line)}
