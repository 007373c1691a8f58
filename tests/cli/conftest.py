import os
import pty
import re
import subprocess
import sys
from contextlib import suppress
from pathlib import Path

import cv2
import numpy as np
import pytest

ROOT = Path(__file__).parents[2]
MOTION = ROOT / "configs/motion.yaml"
STREAMGPU = sys.executable, "-m", "streamgpu"
ANY_PORT = "tcp://127.0.0.1:*"


class Running(subprocess.Popen):
    def expect(self, text):
        """The next line of standard error with these whole words: "already" isn't "ready"."""
        seen = []
        for line in self.stderr:
            if re.search(rf"\b{re.escape(text)}\b", line):
                return line.strip()
            seen.append(line)
        pytest.fail(f"it ended without {text!r}: {seen}")

    def finish(self, status=0):
        out, err = self.communicate(timeout=100)
        assert self.returncode == status, (out, err)
        assert "Traceback" not in err
        return out, err

    def failure(self, status=1):
        [line] = self.finish(status)[1].splitlines()
        return line


@pytest.fixture
def start():
    """Starts `streamgpu ARGUMENTS...`, and ends it with the test."""
    started = []

    def start(*arguments, env=None, launcher=STREAMGPU, cwd=ROOT, stdout=subprocess.PIPE):
        process = Running(
            [*launcher, *map(str, arguments)],
            env=os.environ | (env or {}),
            cwd=cwd,
            stdout=stdout,
            stderr=subprocess.PIPE,
            text=True,
        )
        started.append(process)
        return process

    yield start
    for process in started:
        with process:
            process.terminate()


@pytest.fixture
def on_terminal(start):
    """Like `start`, and also gives a function that reads all that the terminal was sent."""

    def on_terminal(*arguments):
        ours, theirs = pty.openpty()
        process = start(*arguments, stdout=theirs, env={"TERM": "xterm", "COLUMNS": "100"})
        os.close(theirs)

        def read():
            shown = b""
            with suppress(OSError):  # how Linux says that the other end has closed
                while chunk := os.read(ours, 4096):
                    shown += chunk
            os.close(ours)
            return shown.decode()

        return process, read

    return on_terminal


@pytest.fixture
def motion(start, address):
    """The daemon on the shipped config, with its `input` and `output` addresses."""
    ends = {"MOTION_INPUT": address(), "MOTION_OUTPUT": address()}
    daemon = start("run", MOTION, "--device", "cpu", env=ends)
    daemon.expect("ready")
    daemon.input, daemon.output = ends.values()
    return daemon


@pytest.fixture
def video(tmp_path):
    """Ten frames in 0.4 s: an empty one, and then a 32-pixel square at x = 16 * the number."""
    path = tmp_path / "square.avi"
    writer = cv2.VideoWriter(str(path), cv2.VideoWriter.fourcc(*"MJPG"), 25, (208, 96))
    for number in range(10):
        frame = np.zeros((96, 208, 3), np.uint8)
        frame[32:64, 16 * number : 16 * number + 32] = 160 if number else 0
        writer.write(frame)
    writer.release()
    return path
