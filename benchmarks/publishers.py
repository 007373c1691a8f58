"""Publishers that know nothing of streamgpu, each in a process of its own."""

import itertools
import json
from pathlib import Path

import zmq

from benchmarks import scenes, workload
from benchmarks.harness import Child, Harness


def start_cameras(harness: Harness, count: int) -> list[str]:
    """Start cameras that send flat out to whoever connects, and return their addresses."""
    cameras = [harness.start(f"camera {number}", send_arrays, number) for number in range(count)]
    return [camera.wait_for(r"bound (\S+)\n")[1] for camera in cameras]


def send_arrays(camera: int) -> None:
    """pyzmq's `send_array` recipe, with two more keys in the header."""
    frames = workload.frames(camera)
    socket = zmq.Context().socket(zmq.PUSH)
    socket.sndhwm = 4
    socket.bind("tcp://127.0.0.1:*")
    print("bound", socket.last_endpoint.decode())
    header = {"dtype": "uint8", "shape": workload.SHAPE, "camera": camera}
    for number, frame in enumerate(itertools.cycle(frames)):
        header["frame"] = number
        socket.send(json.dumps(header).encode(), zmq.SNDMORE)
        socket.send(frame, copy=False)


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
