"""The publishers, in a child process: a thread and a socket each, flat out or on a schedule."""

import json
import math
import time
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import FIRST_EXCEPTION, ThreadPoolExecutor, wait
from contextlib import closing, suppress
from dataclasses import dataclass
from itertools import count, cycle
from typing import Any, Literal

import numpy as np
import zmq

from streamgpu.cli.bench.child import Cues
from streamgpu.client import Publisher, Rejected
from streamgpu.model.schema import Array

Key = str | int
Timed = tuple[int, int]
"""When a message was due and when its result was there, in nanoseconds of the wall clock."""
Send = Callable[[int], None]
"""Sends one message, given when it was due."""

_PATIENCE = 0.1  # seconds of waiting for room, between looks at whether to stop
_SMALL = 64 << 10


@dataclass(frozen=True)
class Load:
    """What is sent: frames if there are any, and else records."""

    frames: Sequence[Array | bytes]
    """Arrays, or JPEG files."""
    fields: dict[str, Any]
    """A record, or a frame's metadata."""
    rows: int
    """In one message."""
    streams: Sequence[Key]
    key: str
    """The field that names the stream."""
    time: str
    """The field that says when the message was due."""

    @property
    def is_jpeg(self) -> bool:
        return bool(self.frames) and isinstance(self.frames[0], bytes)

    @property
    def is_small(self) -> bool:
        """Whether a message costs more to handle than to carry."""
        return np.asarray(self.frames[0]).nbytes < _SMALL if self.frames else self.rows < 1000


@dataclass(frozen=True)
class Order:
    address: str
    socket: Literal["push", "req"]
    rate: float | None
    """Rows a second, of all publishers together. None is flat out."""
    times_replies: bool


@dataclass(frozen=True)
class Publishers:
    load: Load
    numbers: range
    """Which of all the publishers are in this process."""
    total: int

    def __call__(self, order: Order, cues: Cues) -> list[Timed]:
        with ThreadPoolExecutor(len(self.numbers)) as threads:
            running = [threads.submit(self._publish, n, order, cues) for n in self.numbers]
            wait(running, return_when=FIRST_EXCEPTION)
            cues.stopping.set()
        return [timed for each in running for timed in each.result()]

    def _publish(self, number: int, order: Order, cues: Cues) -> list[Timed]:
        load, replies = self.load, []
        period = round(1e9 * self.total * load.rows / order.rate) if order.rate else 0
        link = (_JpegLink if load.is_jpeg else _Link)(order, f"publisher{number}")
        with closing(link):
            sends = _sends(load, load.streams[number :: self.total], link)
            for due in _schedule(period, period * number // self.total, cues):
                send = next(sends)
                while not cues.stopping.is_set():
                    with suppress(TimeoutError, zmq.Again):
                        with suppress(Rejected):  # the engine's log has the cause
                            send(due)
                        break
                if order.times_replies and not cues.stopping.is_set():
                    replies.append((due, time.time_ns()))
        return replies


def _schedule(period: int, offset: int, cues: Cues) -> Iterator[int]:
    """When each message is due. A late one keeps its time, so a stall counts for all it hits."""
    due = 0
    while not cues.stopping.is_set():
        now = time.time_ns()
        if not period:
            yield now
            continue
        due += period
        if due < now - period and not (cues.measuring.is_set() and due > period):
            due = now + (offset - now) % period  # starting up leaves no debt
        if due <= now or not cues.stopping.wait((due - now) / 1e9):
            yield due


def _sends(load: Load, streams: Sequence[Key], link: "_Link | _JpegLink") -> Iterator[Send]:
    def sender(send: Callable[..., None], data: Any, fields: dict[str, Any]) -> Send:
        return lambda due: send(data, {**fields, load.time: due})

    if load.frames:
        for frame in cycle(load.frames):
            for stream in streams:
                yield sender(link.send, frame, load.fields | {load.key: stream})
    elif load.rows == 1:
        for stream in cycle(streams):
            yield sender(link.send, None, load.fields | {load.key: stream})
    else:
        assert isinstance(link, _Link)
        columns = {name: _repeated(value, load.rows) for name, value in load.fields.items()}
        keys = np.resize(np.array(streams), math.ceil(len(streams) / load.rows) * load.rows)
        for start in count(0, load.rows):
            yield sender(
                link.send_columns, columns | {load.key: keys[start % len(keys) :][: load.rows]}, {}
            )


def _repeated(value: Any, rows: int) -> Any:
    """Numbers as an array of the type that they would compute in."""
    with suppress(ValueError):
        if (array := np.asarray(value)).dtype.kind in "iuf":
            return np.repeat(array.astype(np.float64)[None], rows, axis=0)
    return [value] * rows


class _Link:
    def __init__(self, order: Order, name: str) -> None:
        # A request is always answered, and a second try would be a second message.
        timeout = None if order.socket == "req" else _PATIENCE
        self._publisher = Publisher(
            order.address, socket=order.socket, source=name, timeout=timeout, linger=0
        )

    def send(self, frame: Array | None, fields: dict[str, Any]) -> None:
        if frame is None:
            self._publisher.send(fields)
        else:
            self._publisher.send(frame, **fields)

    def send_columns(self, columns: dict[str, Any], times: dict[str, int]) -> None:
        rows = len(next(iter(columns.values())))
        self._publisher.send_columns(columns | {n: np.full(rows, t) for n, t in times.items()})

    def close(self) -> None:
        self._publisher.close()


class _JpegLink:
    """Sends as imagezmq's `send_jpg` does, since a `Publisher` takes only pixels."""

    def __init__(self, order: Order, name: str) -> None:
        self._name, self._asks = name, order.socket == "req"
        self._context = zmq.Context()
        self._socket = self._context.socket(zmq.REQ if self._asks else zmq.PUSH)
        self._socket.sndhwm, self._socket.sndtimeo = 16, round(1000 * _PATIENCE)
        self._socket.connect(order.address)

    def send(self, file: bytes, fields: dict[str, Any]) -> None:
        header = json.dumps(fields | {"msg": self._name}).encode()
        self._socket.send_multipart([header, file])
        if self._asks:
            self._socket.recv_multipart(copy=False)

    def close(self) -> None:
        self._context.destroy(linger=0)
