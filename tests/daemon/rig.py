"""Engines, steps and senders for tests.

An engine's threads need no event loop, so tests block on plain sockets while one is running.
"""

import asyncio
import json
import threading
import time
from contextlib import asynccontextmanager, contextmanager

import numpy as np

import streamgpu as sg
from streamgpu.compiler.operation import Operation
from streamgpu.compiler.step import ImageStep
from streamgpu.engine.watching.ledger import ENDS
from tests.standin import build

PATIENCE = 12
"""Seconds. Only a failing test waits this long."""


async def until(condition):
    deadline = time.monotonic() + PATIENCE
    while not (found := condition()):
        began = time.monotonic()
        assert began < deadline, "the condition never came true"
        await asyncio.sleep(0.005)
        if build.running:  # which is the stand-in's time, and not the daemon's
            deadline += time.monotonic() - began
    return found


def assert_balanced(stats):
    for ledger in stats, *stats["outputs"].values():
        settled = sum(ledger[end] for end in ENDS)
        assert ledger["received"] + ledger["created"] == settled + ledger["in_flight"], ledger
        assert ledger["in_flight"] >= 0, ledger


def assert_settled(stats):
    assert_balanced(stats)
    for ledger in stats, *stats["outputs"].values():
        assert ledger["in_flight"] == 0, ledger
    for ledger in stats["outputs"].values():
        assert ledger["received"] == stats["emitted"], stats


@asynccontextmanager
async def running(*, device="cpu", **config):
    """An engine, which must have accounted for every row once it has drained."""
    config.setdefault("drain_timeout", PATIENCE)
    async with sg.Engine(sg.Pipeline(**config), device=device) as engine:
        yield engine
    await engine.wait()
    assert_settled(engine.stats())


class Rows(list):
    """A `python` output that keeps what it is given."""

    @property
    def output(self):
        return {"python": self.append}

    def of(self, column, stream=None):
        return [row[column] for row in self if stream in (None, row["stream"])]

    async def reach(self, count):
        await until(lambda: len(self) >= count)


def step(function):
    """A step for the CPU, which calls `function` with each batch of frames."""

    def cpu(frames):
        result = function(frames)
        return frames.copy() if result is None else result

    class Custom(ImageStep):
        def describe(self, image):
            return Operation({"result": image}, cpu, ())

    return Custom()


def slow(seconds):
    """A step that does one frame in this time, however many workers there are."""
    lock = threading.Lock()

    def sleep(frames):
        with lock:
            time.sleep(seconds * len(frames))

    return step(sleep)


class Gate(threading.Event):
    """Holds up a step or a callback until it is set."""

    def __call__(self, _):
        self.wait(PATIENCE)


def frame(number, shape=(4, 6)):
    return np.full(shape, number, np.uint8)


def recipe(array, **header):
    """The two parts of pyzmq's `send_array`."""
    header = {"dtype": str(array.dtype), "shape": array.shape, **header}
    return [json.dumps(header).encode(), array.tobytes("A")]


def from_recipe(parts):
    header = json.loads(parts[-2])
    return header, np.frombuffer(parts[-1], header["dtype"]).reshape(header["shape"])


@contextmanager
def repeating(function, pause=0):
    """Calls it with 0, 1, 2, ... in a thread."""
    stop, errors = threading.Event(), []

    def run():
        count = 0
        try:
            while not stop.is_set():
                function(count)
                count += 1
                stop.wait(pause)
        except Exception as error:
            errors.append(error)

    thread = threading.Thread(target=run)
    thread.start()
    try:
        yield
    finally:
        stop.set()
        thread.join()
    assert not errors


def downtime(kind, how):
    """Seconds for a restart. ZeroMQ's bound PAIR never serves a peer that overlaps the last."""
    return 0.5 if (kind, how) == ("pair", "bind") else 0
