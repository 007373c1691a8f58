"""Real video from real imagezmq senders through `configs/motion.yaml`, held to a reference."""

import itertools
import json
import time
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from importlib.util import find_spec
from pathlib import Path

import cv2
import numpy as np
import zmq

from benchmarks import publishers, scenes, workload
from benchmarks.daemon import Daemon, ledger_problem
from benchmarks.harness import ROOT, STALL_TIMEOUT, START_TIMEOUT, Harness
from benchmarks.part import Failure, Options, Report, progress
from benchmarks.scenes import VIDEO

Box = dict[str, float]
Boxes = list[list[Box]]  # for each frame of one stream

CASES = ()
CONFIG = ROOT / "configs/motion.yaml"
_FRAMES = 377
_BURSTS = [(55, 110), (180, 240), (314, 348)]  # where differencing its frames finds motion
_STREAMS = [f"cam{number}" for number in range(4)]

# The reference's own copy of the parameters in configs/motion.yaml.
_RATE, _THRESHOLD, _MIN_AREA = 0.02, 25, 400

_EXACT = ("x", "y", "width", "height", "area")
_CENTRE_TOLERANCE = 1e-3  # pixels: room for float32


@dataclass(frozen=True)
class Measurement:
    boxes: dict[str, Boxes]
    first_result: float  # seconds after the senders began; includes compiling
    rate: float  # from the first result to the last
    ledger_problem: str | None
    drain_problem: str | None


def run(options: Options) -> Report:
    report = Report(f"{VIDEO} from {len(_STREAMS)} imagezmq senders through configs/motion.yaml")
    if not (video := scenes.video()):
        report.skip("motion", f"set STREAMGPU_TEST_DATA to a folder that holds {VIDEO}")
        return report
    if not find_spec("imagezmq"):
        report.skip("motion", "not installed: imagezmq")
        return report

    expected = reference(scenes.decode(video))
    if len(expected) != _FRAMES:
        report.check(f"OpenCV decodes {_FRAMES} frames", f"it gave {len(expected)}")
        return report
    report.notes.append(f"reference: boxes in frames {_runs(expected)}")

    found: dict[str, dict[str, Boxes]] = {}
    for device in dict.fromkeys([options.device, "cpu"]):
        progress(f"motion on {device}")
        arrived = f"{device}: all {len(_STREAMS)} x {_FRAMES} results arrive in order"
        try:
            measurement = measure(video, device)
        except Failure as failure:
            report.check(arrived, str(failure))
            continue
        report.check(arrived, None)
        found[device] = measurement.boxes
        _describe(report, device, measurement, expected)
    if len(found) == 2:
        report.check("the boxes are equal on cuda and cpu", difference(*found.values()))
    return report


def reference(frames: Iterable[np.ndarray]) -> Boxes:
    """The pipeline in plain OpenCV and NumPy."""
    square = np.ones((3, 3), np.uint8)
    moving = masks(frames, _RATE, _THRESHOLD)
    return [_blobs(cv2.morphologyEx(mask, cv2.MORPH_OPEN, square)) for mask in moving]


def masks(frames: Iterable[np.ndarray], rate: float, threshold: float) -> Iterator[np.ndarray]:
    """Gray, a 5x5 Gaussian, and then 1 where that differs from its running average."""
    model = None
    for image in map(workload.smoothed, frames):
        if model is None:
            model = image.astype(np.float32)
        change = image - model
        yield (np.abs(change) > threshold).astype(np.uint8)
        model += change * np.float32(rate)


def _blobs(mask: np.ndarray) -> list[Box]:
    count, labels, stats, centres = cv2.connectedComponentsWithStats(mask, connectivity=8)

    def first_pixel(label: int) -> tuple[int, int]:
        top = stats[label, cv2.CC_STAT_TOP]
        return top, int(np.argmax(labels[top] == label))

    large = [label for label in range(1, count) if stats[label, cv2.CC_STAT_AREA] >= _MIN_AREA]
    # OpenCV labels two rows at a time, so its own order is not quite the raster's.
    return [
        dict(zip((*_EXACT, "cx", "cy"), stats[i].tolist() + centres[i].tolist(), strict=True))
        for i in sorted(large, key=first_pixel)
    ]


def measure(video: Path, device: str) -> Measurement:
    with Harness() as harness, zmq.Context() as context, context.socket(zmq.SUB) as socket:
        socket.linger = socket.rcvhwm = 0
        http_port = harness.port()
        hub, output = (f"tcp://127.0.0.1:{harness.port()}" for _ in range(2))
        senders = publishers.start_senders(harness, _STREAMS, video, hub)
        daemon = Daemon(
            harness,
            CONFIG,
            device,
            http_port=http_port,
            environment={"MOTION_INPUT": hub, "MOTION_OUTPUT": output},
        )
        _subscribe(socket, output)

        started = time.monotonic()
        for sender in senders:
            sender.release()
        boxes, arrivals = _collect(socket, harness)
        return Measurement(
            boxes,
            first_result=arrivals[0] - started,
            rate=(len(arrivals) - 1) / (arrivals[-1] - arrivals[0]),
            ledger_problem=ledger_problem(daemon.stats(), drops=False),
            drain_problem=daemon.drain(),
        )


def _subscribe(socket: zmq.Socket, address: str) -> None:
    socket.subscribe(b"")
    with socket.get_monitor_socket(zmq.EVENT_HANDSHAKE_SUCCEEDED) as monitor:
        socket.connect(address)
        connected = monitor.poll(STALL_TIMEOUT * 1000)
        socket.disable_monitor()
    if not connected:
        raise Failure(f"nothing publishes at {address}")
    time.sleep(0.2)  # PUB drops until the subscription arrives, and nothing tells us when it has


def _collect(socket: zmq.Socket, harness: Harness) -> tuple[dict[str, Boxes], list[float]]:
    boxes: dict[str, Boxes] = {stream: [] for stream in _STREAMS}
    arrivals: list[float] = []
    while len(arrivals) < len(_STREAMS) * _FRAMES:
        deadline = time.monotonic() + (STALL_TIMEOUT if arrivals else START_TIMEOUT)
        while not socket.poll(100):
            harness.require_running()
            if time.monotonic() > deadline:
                counts = {stream: len(frames) for stream, frames in boxes.items()}
                raise Failure(f"results stopped coming after {counts}")
        parts = socket.recv_multipart()
        arrivals.append(time.monotonic())
        try:
            topic, body = parts
            row = json.loads(body)
            stream, seq, objects = row["stream"], row["seq"], list(row["objects"])
            due = len(boxes[stream])
        except (ValueError, KeyError, TypeError) as error:
            raise Failure(f"a result is unusable ({error!r}): {parts!r:.300}") from error
        if (topic, seq) != (stream.encode(), due) or due == _FRAMES:
            raise Failure(f"{stream}: seq {seq} came under {topic!r} when {due} was due")
        boxes[stream].append(objects)
    return boxes, arrivals


def _describe(report: Report, device: str, measurement: Measurement, expected: Boxes) -> None:
    boxes = measurement.boxes
    report.rows.append(
        {
            "device": device,
            "frames/s": round(measurement.rate),
            "first result, s": measurement.first_result,
            "boxes": sum(len(frame) for frames in boxes.values() for frame in frames),
        }
    )
    for runs in dict.fromkeys(map(_runs, boxes.values())):  # one line, unless the streams differ
        report.notes.append(f"{device}: boxes in frames {runs}")
    for claim, problem in {
        "each burst of motion is found, and nothing before the first": _burst_problem(boxes),
        "the boxes equal the reference's": difference(boxes, dict.fromkeys(boxes, expected)),
        "the ledger balances, with no loss": measurement.ledger_problem,
        "SIGTERM ends it with status 0": measurement.drain_problem,
    }.items():
        report.check(f"{device}: {claim}", problem)


def _runs(boxes: Boxes) -> str:
    groups = itertools.groupby(range(len(boxes)), key=lambda frame: bool(boxes[frame]))
    runs = [list(frames) for moving, frames in groups if moving]
    return ", ".join(f"{frames[0]}-{frames[-1]}" for frames in runs) or "(none)"


def _burst_problem(boxes: dict[str, Boxes]) -> str | None:
    for stream, frames in boxes.items():
        if any(frames[: _BURSTS[0][0]]):
            return f"{stream} has boxes before frame {_BURSTS[0][0]}"
        for first, last in _BURSTS:
            burst = frames[first : last + 1]
            if 2 * sum(map(bool, burst)) < len(burst):
                return f"{stream} has boxes in under half of frames {first}-{last}"
    return None


def difference(ours: dict[str, Boxes], theirs: dict[str, Boxes]) -> str | None:
    differences = [
        f"{stream}, frame {frame}: {left} against {right}"
        for stream in ours
        for frame, (left, right) in enumerate(zip(ours[stream], theirs[stream], strict=True))
        if len(left) != len(right) or not all(map(_same, left, right))
    ]
    return f"{len(differences)} frames differ, first {differences[0]}" if differences else None


def _same(left: Box, right: Box) -> bool:
    return all(left[key] == right[key] for key in _EXACT) and all(
        abs(left[key] - right[key]) <= _CENTRE_TOLERANCE for key in ("cx", "cy")
    )
