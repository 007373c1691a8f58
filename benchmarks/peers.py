"""The camera workload as one would write it without streamgpu, and the ceiling that TCP sets.

Each program takes the cameras' addresses and the subscriber's, and runs until it is killed. All
have the daemon's malloc settings, and a ZeroMQ I/O thread for each camera.
"""

import json
import os
import threading
import traceback
from collections.abc import Callable
from typing import Any

import cv2
import numpy as np
import zmq

from benchmarks import host, workload
from benchmarks.internals import keep_large_blocks

Header = dict[str, Any]

# OpenCV rounds after each of its three steps, and the float chain once: four halves of a level.
CUPY_TOLERANCE = 2


def ceiling(cameras: list[str], subscriber: str) -> None:
    """Receive each frame into a buffer, do nothing with it, and pass on its header."""
    keep_large_blocks()

    def serve(camera: str) -> None:
        frames, results = _pull([camera]), _push(subscriber)
        buffer = np.ones(workload.FRAME_BYTES, np.uint8)
        while True:
            header = frames.recv()
            if (size := frames.recv_into(buffer)) != buffer.nbytes:
                raise ValueError(f"a frame has {size} bytes")
            results.send(header, zmq.SNDMORE)
            results.send(b"")

    _thread_for_each(serve, cameras)


def opencv_threads(cameras: list[str], subscriber: str) -> None:
    keep_large_blocks()
    cv2.setNumThreads(1)  # the cameras' threads are the parallelism; OpenCV's pool would contend
    _thread_for_each(lambda camera: _loop([camera], subscriber, workload.with_opencv), cameras)


def opencv_loop(cameras: list[str], subscriber: str) -> None:
    keep_large_blocks()
    _loop(cameras, subscriber, workload.with_opencv)


def opencv_decoding(cameras: list[str], subscriber: str) -> None:
    """For JPEG cameras. Two threads a core, so that none idles while a thread waits."""
    keep_large_blocks()
    cv2.setNumThreads(1)

    def serve(share: list[str]) -> None:
        files, results = _pull(share), _push(subscriber)
        while True:
            header = {**json.loads(files.recv()), "dtype": "uint8"}
            frame = cv2.imdecode(np.frombuffer(files.recv(copy=False), np.uint8), cv2.IMREAD_COLOR)
            _send(results, workload.with_opencv(frame), header)

    threads = min(2 * host.cores(), len(cameras))
    _thread_for_each(serve, [cameras[first::threads] for first in range(threads)])


def cupy_loop(cameras: list[str], subscriber: str) -> None:
    import cupy as cp

    keep_large_blocks()
    chain = cupy_chain()
    _loop(cameras, subscriber, lambda frame: chain(cp.asarray(frame)).get())


def cupy_threads(cameras: list[str], subscriber: str) -> None:
    import cupy as cp

    keep_large_blocks()
    chain = cupy_chain()

    def serve(camera: str) -> None:
        with cp.cuda.Stream(non_blocking=True):
            _loop([camera], subscriber, lambda frame: chain(cp.asarray(frame)).get())

    _thread_for_each(serve, cameras)


def holoscan(cameras: list[str], subscriber: str) -> None:
    """Two Python operators per camera, so that a frame uploads while the last one is worked on."""
    import cupy as cp
    from holoscan.core import Application, Operator
    from holoscan.schedulers import EventBasedScheduler

    keep_large_blocks()
    chain = cupy_chain()
    addresses = {f"upload{number}": camera for number, camera in enumerate(cameras)}

    class Upload(Operator):
        def setup(self, spec: Any) -> None:
            spec.output("out")

        def start(self) -> None:
            self.frames = _pull([addresses[self.name]])
            self.own_stream = cp.cuda.Stream(non_blocking=True)

        def compute(self, op_input: Any, op_output: Any, context: Any) -> None:
            frame, header = _receive(self.frames)
            with self.own_stream:
                uploaded = cp.asarray(frame)
                self.own_stream.synchronize()
            op_output.emit((uploaded, header), "out")

    class Work(Operator):
        def setup(self, spec: Any) -> None:
            spec.input("in")

        def start(self) -> None:
            self.results = _push(subscriber)
            self.own_stream = cp.cuda.Stream(non_blocking=True)

        def compute(self, op_input: Any, op_output: Any, context: Any) -> None:
            uploaded, header = op_input.receive("in")
            with self.own_stream:
                _send(self.results, chain(uploaded).get(), header)

    class Cameras(Application):
        def compose(self) -> None:
            for number, name in enumerate(addresses):
                self.add_flow(Upload(self, name=name), Work(self, name=f"work{number}"))

    application = Cameras()
    application.scheduler(EventBasedScheduler(application, worker_thread_number=2 * len(cameras)))
    application.run()


def cupy_chain() -> Callable[[Any], Any]:
    """The workload for a frame or a batch on the GPU, in float32, already compiled for 1080p."""
    import cupy as cp
    from cupyx.scipy.ndimage import correlate1d

    weights = cp.array([1, 4, 6, 4, 1], cp.float32) / 16
    gray = cp.ElementwiseKernel(
        "uint8 b, uint8 g, uint8 r", "float32 y", "y = .114f * b + .587f * g + .299f * r"
    )
    factor = workload.FACTOR

    def chain(frame: Any) -> Any:
        image = gray(frame[..., 0], frame[..., 1], frame[..., 2])
        for axis in image.ndim - 2, image.ndim - 1:
            image = correlate1d(image, weights, axis, mode="mirror")
        *batch, height, width = image.shape
        blocks = image.reshape(*batch, height // factor, factor, width // factor, factor)
        return (blocks.mean((blocks.ndim - 3, blocks.ndim - 1)) + 0.5).astype(cp.uint8)

    chain(cp.zeros(workload.SHAPE, cp.uint8)).get()
    return chain


def _loop(cameras: list[str], subscriber: str, work: Callable[[np.ndarray], np.ndarray]) -> None:
    frames, results = _pull(cameras), _push(subscriber)
    while True:
        frame, header = _receive(frames)
        _send(results, work(frame), header)


def _thread_for_each(serve: Callable[[Any], None], shares: list[Any]) -> None:
    def serve_or_exit(share: Any) -> None:
        try:
            serve(share)
        except Exception:
            traceback.print_exc()
            os._exit(1)  # or the other threads would carry on, and hide the error

    threads = [threading.Thread(target=serve_or_exit, args=(share,)) for share in shares]
    for thread in threads:
        thread.start()
    for thread in threads:
        thread.join()


def _pull(cameras: list[str]) -> zmq.Socket:
    socket = zmq.Context(io_threads=len(cameras)).socket(zmq.PULL)
    socket.rcvhwm, socket.linger = 4, 0
    for camera in cameras:
        socket.connect(camera)
    return socket


def _push(subscriber: str) -> zmq.Socket:
    socket = zmq.Context().socket(zmq.PUSH)
    socket.linger = 0
    socket.connect(subscriber)
    return socket


def _receive(socket: zmq.Socket) -> tuple[np.ndarray, Header]:
    header = json.loads(socket.recv())
    frame = np.frombuffer(socket.recv(copy=False), header["dtype"]).reshape(header["shape"])
    return frame, header


def _send(socket: zmq.Socket, image: np.ndarray, header: Header) -> None:
    socket.send(json.dumps({**header, "shape": image.shape}).encode(), zmq.SNDMORE)
    socket.send(image)
