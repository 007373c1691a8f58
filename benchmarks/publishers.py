"""Publishers that know nothing of streamgpu, each in a process of its own."""

import itertools
import json
import time
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import zmq

from benchmarks import scenes, workload
from benchmarks.harness import Child, Harness

_SPIN_NS = 200_000  # a sleep may end this much late, which would count as the contender's latency


def start_each(
    harness: Harness, count: int, function: Callable[..., None], *arguments: Any
) -> list[Child]:
    """Start publishers side by side. Each is given its number, and then the arguments."""
    return [harness.start(f"publisher {i}", function, i, *arguments) for i in range(count)]


def addresses(publishers: list[Child]) -> list[str]:
    """Wait until they have bound their sockets."""
    return [
        address for child in publishers for address in child.wait_for(r"bound (.+)\n")[1].split()
    ]


def start_cameras(harness: Harness, count: int) -> list[str]:
    """Start cameras that send flat out to whoever connects, and return their addresses."""
    return addresses(start_each(harness, count, send_arrays))


def send_arrays(camera: int, hub: str | None = None) -> None:
    """Flat out. Given a hub, it connects to that once it is released."""
    frames = workload.frames(camera)
    if hub:
        input()
        socket = _push(zmq.Context())
        socket.connect(hub)
    else:
        [socket] = bind(1)
    for number, frame in enumerate(itertools.cycle(frames)):
        _send_array(socket, frame, camera=camera, frame=number)


def send_paced(camera: int, shape: Sequence[int], rate: float) -> None:
    """One frame at once. Once released, frames at this rate, each with the time that it was due."""
    frames = workload.frames(camera, shape)
    [socket] = bind(1)
    _send_array(socket, frames[0], camera=camera, frame=0, due=time.monotonic_ns())
    input()
    start = time.monotonic_ns()
    for number in itertools.count(1):
        due = start + round(number * 1e9 / rate)  # whatever came before, so that stalls count
        time.sleep(max(due - _SPIN_NS - time.monotonic_ns(), 0) / 1e9)
        while time.monotonic_ns() < due:
            pass
        _send_array(socket, frames[number % len(frames)], camera=camera, frame=number, due=due)


def send_streams(part: int, parts: int, streams: int, shape: Sequence[int], pictures: int) -> None:
    """Flat out, for its share of the streams in turn, each under a topic of its own."""
    cycles = [workload.frames(picture, shape) for picture in range(pictures)]
    [socket] = bind(1, mark=64)
    for number in itertools.count():
        for stream in range(part, streams, parts):
            frames = cycles[stream % pictures]
            socket.send(b"stream-%d" % stream, zmq.SNDMORE)
            _send_array(socket, frames[number % len(frames)], camera=stream, frame=number)


def send_files(part: int, parts: int, cameras: int, paths: list[str]) -> None:
    """Flat out, on a socket for each of its share of the cameras, whichever has room."""
    files = [Path(path).read_bytes() for path in paths]
    own = range(part, cameras, parts)
    camera_of = dict(zip(bind(len(own)), own, strict=True))
    sent = dict.fromkeys(own, 0)
    poller = zmq.Poller()
    for socket in camera_of:
        poller.register(socket, zmq.POLLOUT)
    while True:
        for socket, _ in poller.poll():
            camera = camera_of[socket]
            socket.send(json.dumps({"camera": camera, "frame": sent[camera]}).encode(), zmq.SNDMORE)
            socket.send(files[(camera + sent[camera]) % len(files)], copy=False)
            sent[camera] += 1


def _push(context: zmq.Context, mark: int = 4) -> zmq.Socket:
    socket = context.socket(zmq.PUSH)
    socket.sndhwm = mark
    return socket


def bind(count: int, mark: int = 4) -> list[zmq.Socket]:
    context = zmq.Context()
    sockets = [_push(context, mark) for _ in range(count)]
    for socket in sockets:
        socket.bind("tcp://127.0.0.1:*")
    print("bound", *(socket.last_endpoint.decode() for socket in sockets))
    return sockets


def _send_array(socket: zmq.Socket, array: np.ndarray, /, **keys: int) -> None:
    """pyzmq's `send_array` recipe, with more keys in the header."""
    socket.send(json.dumps({"dtype": "uint8", "shape": array.shape, **keys}).encode(), zmq.SNDMORE)
    socket.send(array, copy=False)


def start_senders(harness: Harness, names: list[str], video: Path, hub: str) -> list[Child]:
    """Start imagezmq senders, which connect and send the video once they are released."""
    senders = [harness.start(name, send_video, name, str(video), hub) for name in names]
    for sender in senders:
        sender.wait_for("decoded")
    return senders


def send_video(name: str, video: str, hub: str) -> None:
    import imagezmq

    frames = scenes.decode(Path(video))  # beforehand, or the decoder would set the rate
    print("decoded")
    input()
    sender = imagezmq.ImageSender(connect_to=hub)
    for frame in frames:
        sender.send_image(name, frame)
    input()  # to the harness, any exit is a failure
