"""A real MQTT broker, a real RTSP server, and cameras for it. All stay on loopback."""

import json
import os
import shutil
import signal
import socket
import subprocess
import threading
import time
from contextlib import suppress
from fractions import Fraction
from pathlib import Path

import numpy as np
import pytest
import yaml

from tests.daemon.rig import PATIENCE

_TOOLS = Path(__file__).parents[2] / ".tools/bin"  # where .ci/run puts them
PASSWORD = "hunter2-secret"


def program(name):
    path = os.pathsep.join([os.environ["PATH"], "/usr/sbin", str(_TOOLS)])
    return shutil.which(name, path=path) or pytest.skip(f"{name} isn't installed")


class Server:
    def __init__(self, command, port, folder):
        self.command, self.port, self.folder = command, port, folder
        self.log = folder / f"{port}.log"

    def __enter__(self):
        return self.start()

    def __exit__(self, *_):
        self.kill()
        print(self.log.read_text()[-3000:])

    def start(self):
        with self.log.open("a") as log:
            self.process = subprocess.Popen(self.command, stdout=log, stderr=log, cwd=self.folder)
        deadline = time.monotonic() + PATIENCE
        while True:
            with suppress(OSError), socket.create_connection(("127.0.0.1", self.port)):
                return self
            assert self.process.poll() is None and time.monotonic() < deadline, self.log.read_text()
            time.sleep(0.01)

    def kill(self, number=signal.SIGKILL):
        self.process.send_signal(number)
        self.process.wait()


class Mosquitto(Server):
    """Its own command-line clients are the other side of each test."""

    def __init__(self, port, folder, settings=(), client_flags=()):
        lines = ["user root", f"listener {port} 127.0.0.1", "max_queued_messages 0", "log_type all"]
        lines += ["persistence true", f"persistence_location {folder}/"]
        (config := folder / f"{port}.conf").write_text(
            "\n".join([*lines, *(settings or ["allow_anonymous true"]), ""])
        )
        super().__init__([program("mosquitto"), "-c", config], port, folder)
        self.url = f"mqtt://127.0.0.1:{port}"
        self._flags = ["-h", "127.0.0.1", "-p", str(port), "-q", "1", *map(str, client_flags)]

    def count(self, text):
        return self.log.read_text().count(text)

    def publish(self, topic, *payloads, flags=()):
        lines = b"".join((p if isinstance(p, bytes) else str(p).encode()) + b"\n" for p in payloads)
        command = [program("mosquitto_pub"), *self._flags, "-t", topic, "-l", *flags]
        subprocess.run(command, input=lines, check=True, timeout=PATIENCE)

    def subscribe(self):
        """The broker keeps all messages from now on, for `read`."""
        self._read("-E")

    def read(self, count, seconds=PATIENCE):
        """Topics and their JSON."""
        lines = self._read("-C", str(count), "-W", str(seconds), "-F", "%t\t%p").splitlines()
        return [(line.split("\t")[0], json.loads(line.split("\t")[1])) for line in lines]

    def _read(self, *flags):
        command = [program("mosquitto_sub"), *self._flags, "-c", "-i", "reader", "-t", "#", *flags]
        return subprocess.run(command, capture_output=True, text=True).stdout


class MediaMtx(Server):
    """Only RTSP over TCP is on. Readers need a password."""

    def __init__(self, port, folder):
        others = "rtmp", "hls", "webrtc", "srt", "api", "metrics", "pprof", "playback"
        config = dict.fromkeys(others, False) | {
            "rtspAddress": f"127.0.0.1:{port}",
            "rtspTransports": ["tcp"],
            "readTimeout": "10m",
            "authInternalUsers": [
                {"user": "any", "permissions": [{"action": "publish"}]},
                {"user": "viewer", "pass": PASSWORD, "permissions": [{"action": "read"}]},
            ],
            "paths": {"all_others": None},
        }
        (path := folder / f"{port}.yml").write_text(yaml.safe_dump(config))
        super().__init__([program("mediamtx"), path], port, folder)

    def url(self, name, password=PASSWORD):
        return f"rtsp://viewer:{password}@127.0.0.1:{self.port}/{name}"


def numbered(number):
    """A frame that shows its number in 16 bars, above a blue floor."""
    frame = np.zeros((64, 256, 3), np.uint8)
    frame[:32] = np.repeat(255 * (number >> np.arange(16) & 1), 16)[:, None]
    frame[32:, :, 0] = 200
    return frame


def number_of(frame):
    return int((frame[16, 8::16, 1] > 128) @ (1 << np.arange(16)))


def add_h264(container, shape, rate):
    options = {"tune": "zerolatency", "preset": "ultrafast", "g": "5", "threads": "1"}
    stream = container.add_stream("libx264", rate, options)
    stream.height, stream.width = shape[:2]
    return stream


class Camera(threading.Thread):
    """Publishes H.264 to the server, and connects again when that has gone."""

    def __init__(self, server, name, draw=numbered, rate=25):
        super().__init__(daemon=True)
        self._url, self._draw, self._rate = f"rtsp://127.0.0.1:{server.port}/{name}", draw, rate
        self._stopping, self.is_silent, self.count = threading.Event(), False, 0

    def __enter__(self):
        self.start()
        return self

    def __exit__(self, *_):
        self._stopping.set()
        self.join(PATIENCE)

    def run(self):
        import av

        options = {"rtsp_transport": "tcp"}
        while not self._stopping.wait(0.05):
            with suppress(av.FFmpegError), av.open(self._url, "w", "rtsp", options) as container:
                stream, first = add_h264(container, self._draw(0).shape, self._rate), self.count
                while not self._stopping.wait(1 / self._rate):
                    if not self.is_silent:
                        frame = av.VideoFrame.from_ndarray(self._draw(self.count), "bgr24")
                        frame.pts, frame.time_base = self.count - first, Fraction(1, self._rate)
                        container.mux(stream.encode(frame))
                        self.count += 1
