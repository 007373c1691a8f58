"""One small record in each message, through a window, beside a loop that only unpacks them."""

import itertools
import socket
import struct
import time
from collections import Counter
from typing import Any

import msgpack
import numpy as np
import orjson
import zmq

from benchmarks import contest
from benchmarks.contest import Measurement
from benchmarks.daemon import Daemon, ledger_problem
from benchmarks.harness import START_TIMEOUT, Harness
from benchmarks.part import Failure, Options, Report

SECONDS = 3
CASES = ("msgpack-loop", "msgpack-streamgpu", "json-loop", "json-streamgpu")
_KEYS = 1000
_ROWS = 100  # of each key in a window, which is a second long
_FIRST_SECOND = 1_700_000_000
_FORMATS: dict[str, tuple[Any, Any]] = {
    "msgpack": (msgpack.packb, msgpack.unpackb),
    "json": (orjson.dumps, orjson.loads),
}


def run(options: Options) -> Report:
    seconds = options.seconds or SECONDS
    report = Report(
        f"a record of 3 fields in each message over TCP, on {options.device}; windows of {_ROWS} "
        f"rows for each of {_KEYS:,} keys; {options.rounds} x {seconds:g} s"
    )
    report.notes.append("loop: pyzmq with its default marks, which only receives and unpacks")

    def measure_case(name: str) -> Measurement:
        format, contender = name.split("-")
        if contender == "loop":
            return measure_loop(format, seconds)
        return measure(format, options.device, seconds)

    found = contest.take_turns(report, options, dict.fromkeys(CASES), measure_case)
    rates = contest.tabulate(report, found, unit="messages/s")
    for format in _FORMATS:
        contest.judge(report, rates, f"{format}-streamgpu", f"{format}-loop", 0.40)
    return report


def measure_loop(format: str, seconds: float) -> Measurement:
    with Harness() as harness:
        port = harness.port()
        loop = harness.start("loop", receive, format, port, seconds)
        loop.wait_for("listening")
        harness.start("sender", send, format, port)
        return Measurement(loop.answer())


def receive(format: str, port: int, seconds: float) -> float:
    unpack, pull = _FORMATS[format][1], zmq.Context.instance().socket(zmq.PULL)
    pull.bind(f"tcp://127.0.0.1:{port}")
    print("listening")
    pull.recv()
    began, count = time.monotonic(), 0
    while (took := time.monotonic() - began) < seconds:
        for _ in range(10_000):
            unpack(pull.recv())
        count += 10_000
    return count / took


def measure(format: str, device: str, seconds: float) -> Measurement:
    """By whole windows, from the end of one to the end of another, as their results arrive."""
    with Harness() as harness, zmq.Context() as context, context.socket(zmq.PULL) as results:
        results.linger, results.rcvtimeo = 0, int(1000 * START_TIMEOUT)
        results.bind("tcp://127.0.0.1:*")
        port, http = harness.port(), harness.port()
        records = {"key": "sensor", "time": "timestamp"}
        window = {"column": "value", "every": "1s", "compute": ["count", "mean", "max"]}
        address = results.last_endpoint.decode()
        config = {
            "inputs": [{"socket": "pull", "bind": f"tcp://127.0.0.1:{port}", "records": records}],
            "steps": [{"window": window}],
            "outputs": [{"socket": "push", "connect": address, "format": "msgpack"}],
        }
        daemon = Daemon(harness, config, device, http_port=http)
        harness.start("sender", send, format, port)
        checker, ends = WindowChecker(), list[float]()
        while len(ends) < 3 or ends[-1] - ends[1] < seconds:  # the first two are the warm-up
            try:
                for _ in range(_KEYS):
                    checker.check(msgpack.unpackb(results.recv()))
            except zmq.Again:
                raise Failure("no result came") from None
            ends.append(time.monotonic())
        if problem := ledger_problem(daemon.stats(), drops=False):
            raise Failure(f"the ledger: {problem}")
    return Measurement((len(ends) - 2) * _KEYS * _ROWS / (ends[-1] - ends[1]), len(ends) * _KEYS)


class WindowChecker:
    """Holds each sensor's windows to NumPy's, and to their order."""

    def __init__(self) -> None:
        values = _values()
        expected = zip(values.mean(0).tolist(), values.max(0).tolist(), strict=True)
        self._expected = {f"sensor-{key}": pair for key, pair in enumerate(expected)}
        self._seen: Counter[str] = Counter()

    def check(self, row: dict[str, Any]) -> None:
        sensor = row["stream"]
        (mean, most), start = self._expected[sensor], (_FIRST_SECOND + self._seen[sensor]) * 10**9
        self._seen[sensor] += 1
        is_right = (row["start"], row["value_count"], row["value_max"]) == (start, _ROWS, most)
        if not is_right or abs(row["value_mean"] - mean) > 1e-9:
            raise Failure(f"{row} should start at {start}, with the mean {mean} and the max {most}")


def _values() -> np.ndarray:
    """Those of every window, by row and key."""
    return np.random.default_rng(0).normal(20, 5, (_ROWS, _KEYS)).round(3)


def send(format: str, port: int) -> None:
    """A PUSH peer that writes ZeroMQ's framing itself, as pyzmq sends no faster than it receives.

    It packs one window's messages, and then changes only the bytes of their times.
    """
    pack, shuffle = _FORMATS[format][0], np.random.default_rng(1).permutation
    to_bytes = struct.Struct(">Q").pack if format == "msgpack" else lambda ms: b"%d" % ms
    stream, places = bytearray(), []
    for row, values in enumerate(_values().tolist()):
        ms = _FIRST_SECOND * 1000 + row * 1000 // _ROWS
        for key in shuffle(_KEYS).tolist():
            body = pack({"sensor": f"sensor-{key}", "timestamp": ms, "value": values[key]})
            places.append(len(stream) + 2 + body.index(to_bytes(ms)))
            stream += bytes([0, len(body)]) + body
    size, starts = len(to_bytes(ms)), np.reshape(places, (_ROWS, _KEYS))
    times = np.ndarray(len(stream) - size + 1, f"V{size}", stream, strides=1)  # one at each byte
    with _connect_as_push(port) as link:
        for second in itertools.count(_FIRST_SECOND):
            for row in range(_ROWS):
                times[starts[row]] = np.void(to_bytes(second * 1000 + row * 1000 // _ROWS))
            link.sendall(stream)


def _connect_as_push(port: int) -> socket.socket:
    """https://rfc.zeromq.org/spec/23/"""
    link = socket.create_connection(("127.0.0.1", port))
    link.sendall(b"\xff" + bytes(8) + b"\x7f\x03\x00" + b"NULL".ljust(52, b"\0"))
    ready = b"\x05READY\x0bSocket-Type\0\0\0\x04PUSH"
    with link.makefile("rb") as incoming:
        incoming.read(64)
        link.sendall(bytes([4, len(ready)]) + ready)
        incoming.read(incoming.read(2)[1])
    return link
