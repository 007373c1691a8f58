"""Many JPEG cameras on the camera workload: streamgpu, nvJPEG alone, and OpenCV on all cores."""

import functools
from pathlib import Path

import cv2
import numpy as np

from benchmarks import cameras, contest, host, nvjpeg, peers, publishers, scenes, workload
from benchmarks.contest import Measurement
from benchmarks.harness import Harness
from benchmarks.internals import keep_large_blocks
from benchmarks.part import Options, Report, unavailable
from benchmarks.subscriber import Checker, Subscriber

SECONDS = 3
CASES = {"nvjpeg": "cuda", "jpeg-streamgpu": None, "jpeg-opencv": None}
_TIMES_AS_MANY = 8  # as there are raw cameras
_FILES, _QUALITY = 7, 85
_PUBLISHERS = 4
_NVJPEG_TOLERANCE = 2  # its pixels are within 1 of OpenCV's, and rounding may add to that


def run(options: Options) -> Report:
    seconds, count = options.seconds or SECONDS, _TIMES_AS_MANY * options.cameras
    report = Report(
        f"{count} x 1080p JPEG over TCP, on {options.device}; decode, gray, 5x5 Gaussian, "
        f"area resize; {options.rounds} x {seconds:g} s"
    )
    if reason := unavailable(options, None, ["skimage"]):
        report.skip("jpeg", reason)
        return report
    keep_large_blocks()
    size = np.mean([len(file) for file in scenes.jpeg_files(_FILES, _QUALITY)])
    report.notes.append(f"{_FILES} files of a photograph, quality {_QUALITY}, {size / 1e3:.0f} kB")
    report.notes.append(f"grey levels allowed: {_NVJPEG_TOLERANCE} after nvJPEG, 1 after OpenCV")

    def measure_case(name: str) -> Measurement:
        if name == "nvjpeg":
            return _nvjpeg_alone(report, seconds)
        return measure(count, seconds, options.device if name == "jpeg-streamgpu" else None)

    cases = {name: unavailable(options, device) for name, device in CASES.items()}
    found = contest.take_turns(report, options, cases, measure_case)
    rates = contest.tabulate(report, found, "nvjpeg", frame_bytes=float(size))
    if options.device == "cuda":
        contest.judge(report, rates, "jpeg-streamgpu", "nvjpeg", 0.80)
        contest.judge(report, rates, "jpeg-streamgpu", "jpeg-opencv", 5)
    return report


def measure(count: int, seconds: float, device: str | None) -> Measurement:
    """streamgpu on this device, or with none, the OpenCV program."""
    checker = Checker(count, _NVJPEG_TOLERANCE if device == "cuda" else 1, expected=_results_of)
    with Harness() as harness, Subscriber(checker, harness.require_running) as subscriber:
        parts, paths = min(_PUBLISHERS, host.cores(), count), write_files(harness.folder)
        senders = publishers.start_each(harness, parts, publishers.send_files, parts, count, paths)
        program, addresses = (
            None if device else peers.opencv_decoding,
            publishers.addresses(senders),
        )
        cameras.start_work(harness, program, addresses, subscriber.address, device or "cpu")
        return subscriber.measure(seconds)


def _nvjpeg_alone(report: Report, seconds: float) -> Measurement:
    """At its best number of threads. Those tried share the time."""
    with Harness() as harness:
        paths = write_files(harness.folder)
        child = harness.start("nvjpeg", decode_alone, paths, seconds / len(nvjpeg.THREADS))
        rates, verified, largest_error = child.answer()
    listed = ", ".join(f"{n}: {rate:,.0f}" for n, rate in zip(nvjpeg.THREADS, rates, strict=True))
    report.notes.append(f"nvjpeg only decodes, {nvjpeg.BATCH} at a time; by threads, {listed}")
    return Measurement(max(rates), verified, largest_error)


def decode_alone(paths: list[str], seconds: float) -> tuple[list[float], int, int]:
    files = [Path(path).read_bytes() for path in paths]
    rates, frames = nvjpeg.rates(files, seconds)
    expected = [_with_opencv(file) for file in files]
    checker = Checker(1, _NVJPEG_TOLERANCE, expected=lambda _: expected)
    for number, frame in enumerate(frames):
        checker.check_row({"camera": 0, "frame": number, "data": workload.with_opencv(frame)})
    return rates, checker.verified, checker.largest_error


def write_files(folder: Path) -> list[str]:
    paths = [folder / f"{number}.jpg" for number in range(_FILES)]
    for path, file in zip(paths, scenes.jpeg_files(_FILES, _QUALITY), strict=True):
        path.write_bytes(file)
    return list(map(str, paths))


@functools.cache
def _with_opencv(file: bytes) -> np.ndarray:
    return workload.with_opencv(cv2.imdecode(np.frombuffer(file, np.uint8), cv2.IMREAD_COLOR))


def _results_of(camera: int) -> list[np.ndarray]:
    """Each camera starts one file further in."""
    files = scenes.jpeg_files(_FILES, _QUALITY)
    return [_with_opencv(files[(camera + frame) % _FILES]) for frame in range(_FILES)]
