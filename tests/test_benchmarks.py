"""The benchmarks run, notice wrong results, and leave no process behind."""

import itertools
import json
import subprocess
import sys
from pathlib import Path
from typing import Any
from xml.etree import ElementTree

import numpy as np
import psutil
import pytest

from benchmarks import (
    cameras,
    contest,
    jpeg,
    kernels,
    messages,
    nvjpeg,
    overlap,
    plot,
    steps,
    streams,
    workload,
)
from benchmarks.harness import ROOT
from benchmarks.internals import Timing
from benchmarks.part import Failure, Options, Report
from benchmarks.steps import timing
from benchmarks.steps.case import Case
from benchmarks.subscriber import Checker
from streamgpu.engine.config.registry import step_kinds


def result(camera: int, frame: int) -> tuple[bytes, np.ndarray]:
    image = workload.with_opencv(workload.frames(camera)[frame])
    header = {"dtype": "uint8", "shape": image.shape, "camera": camera, "frame": frame}
    return json.dumps(header).encode(), image


def benchmark(saved: Path, *arguments: str) -> subprocess.CompletedProcess[str]:
    """In a process of its own, because the benchmark changes malloc's settings."""
    brief = ["--device", "cpu", "--cameras", "1", "--seconds", "0.1", "--json", str(saved)]
    command = [sys.executable, "-m", "benchmarks", *brief, *arguments]
    return subprocess.run(command, cwd=ROOT, capture_output=True, text=True, check=False)


def saved_parts(saved: Path, *arguments: str) -> dict[str, Any]:
    run = benchmark(saved, *arguments)
    assert run.returncode == 0, run.stdout + run.stderr
    return json.loads(saved.read_text())["parts"]


@pytest.mark.parametrize(
    ("arguments", "contenders"),
    [
        ("cameras --cameras 2", {"ceiling", "one-socket", "opencv-threads", "streamgpu-cpu"}),
        ("shm --only in-place,copied", {"in-place", "copied"}),
        ("jpeg", {"jpeg-streamgpu", "jpeg-opencv"}),
        ("dectris --only sparse,sparse-bitshuffle", {"sparse", "sparse-bitshuffle"}),
        ("dectris --only dense,dense-ceiling", {"dense", "dense-ceiling"}),
        ("messages --only msgpack-streamgpu", {"msgpack-streamgpu"}),
        ("windows --only streamgpu,pyarrow", {"streamgpu", "pyarrow"}),
        ("streams --only 1000-streams", {"1000-streams"}),
    ],
)
def test_a_rate_is_of_verified_results(
    tmp_path: Path, arguments: str, contenders: set[str]
) -> None:
    [part] = saved_parts(tmp_path / "results.json", *arguments.split()).values()
    verified = {row["contender"]: row["verified"] for row in part["rows"]}
    assert verified.keys() == contenders
    assert all(count for name, count in verified.items() if not name.endswith("ceiling"))


def test_signals_are_timed_and_verified(tmp_path: Path) -> None:
    rows = saved_parts(tmp_path / "results.json", "signals")["signals"]["rows"]
    assert len(rows) == 6 and all(row["cpu"] > 0 < row["SciPy"] for row in rows)


def test_latency_and_idle_give_their_figures(tmp_path: Path) -> None:
    only = "4KiB-streamgpu,4KiB-loop,camera-loop"
    parts = saved_parts(tmp_path / "results.json", "latency", "idle", "--only", only)
    assert [row["messages"] for row in parts["latency"]["rows"]] == [3, 100, 100]
    assert all(0 < row["median"] <= row["99th percentile"] for row in parts["latency"]["rows"])
    idle, start = parts["idle"]["rows"]
    assert idle["% of a core"] >= 0
    assert start["seconds to the first result"] > 0


def test_runs_share_a_file_that_can_be_plotted(tmp_path: Path) -> None:
    saved, picture = tmp_path / "results.json", tmp_path / "rates.svg"
    saved_parts(saved, "cameras", "--only", "ceiling")
    parts = saved_parts(saved, "kernels", "overlap")
    assert list(parts) == ["cameras", "kernels", "overlap"]

    plot.main([str(saved), str(picture)])
    rate = parts["cameras"]["rows"][0]["frames/s"]
    assert f"{rate:,}" in [element.text for element in ElementTree.parse(picture).iter()]


def test_a_file_of_something_else_is_left_alone(tmp_path: Path) -> None:
    (notes := tmp_path / "notes.json").write_text("[1]")
    assert "something other than results" in benchmark(notes, "kernels").stderr
    assert notes.read_text() == "[1]"


def test_kernels_are_timed_and_verified() -> None:
    assert kernels.upload(0)["us/frame"] > 0
    assert kernels.fused(0, (36, 48, 3))["launches"] == 1
    assert kernels.motion_steps(0, (90, 128, 3))["boxes a frame"] > 0


def test_overlap_is_timed_and_verified(monkeypatch: pytest.MonkeyPatch) -> None:
    monkeypatch.setattr(overlap, "_BLURS", (5,))
    rows = overlap.from_memory(0.01, (24, 32, 3))
    assert rows["serial"]["two or more"] == 0
    assert rows["balanced"]["stages at once"] > 0


def test_shares_of_stages_that_follow_each_other_closely() -> None:
    timings = [Timing(2, (at, at + 1), (at + 1, at + 2), (at + 2, at + 3)) for at in range(8)]
    shares = overlap.shares(timings)
    assert shares["frames/s"] == 1600
    assert (shares["stages at once"], shares["two or more"], shares["all three"]) == (2.4, 0.8, 0.6)


@pytest.mark.standin
def test_nvjpeg_alone_is_verified(tmp_path: Path, monkeypatch: pytest.MonkeyPatch) -> None:
    from tests import standin

    monkeypatch.setattr(nvjpeg, "_library", lambda: standin.nvjpeg)
    monkeypatch.setattr(nvjpeg, "BATCH", 2)
    monkeypatch.setattr(standin.device, "jpeg_handles", {})  # it leaves them to its process's end
    rates, verified, _ = jpeg.decode_alone(jpeg.write_files(tmp_path), 0)
    assert (len(rates), verified) == (len(nvjpeg.THREADS), 2)


def test_cases_alternate_and_outlive_one_that_raises() -> None:
    report, order = Report(""), []

    def measure(name: str) -> float:
        order.append(name)
        return 1 / (name != "b")

    cases = {"a": None, "b": None, "c": None, "d": "no GPU"}
    found = contest.take_turns(report, Options("cpu", rounds=2), cases, measure)
    assert (order, found) == (list("abcac"), {"a": [1, 1], "c": [1, 1]})
    assert [(v.claim, v.outcome) for v in report.verdicts] == [("d", "skipped"), ("b", "FAILED")]


def test_checker_catches_the_state_of_another_stream() -> None:
    def row(stream: int, frame: int, picture: int) -> dict[str, Any]:
        fields = {"stream": f"stream-{stream}", "camera": stream, "frame": frame}
        return {**fields, "mask_sum": streams.sums(picture)[frame]}

    checker = streams.SumChecker(2)
    for good in row(0, 0, 0), row(1, 0, 1), row(0, 1, 0):
        checker.check_row(good)
    with pytest.raises(Failure, match="the mask's sum"):
        checker.check_row(row(1, 1, 0))


def test_checker_catches_a_window_that_is_wrong_or_repeated() -> None:
    values, checker = messages._values()[:, 3], messages.WindowChecker()
    row = {"stream": "sensor-3", "start": 1_700_000_000 * 10**9, "value_count": len(values)}
    checker.check(row := row | {"value_mean": values.mean(), "value_max": values.max()})
    with pytest.raises(Failure, match="should start at 1700000001"):
        checker.check(row)
    with pytest.raises(Failure, match="with the mean"):
        messages.WindowChecker().check(row | {"value_mean": values[1:].mean()})


def test_a_contender_that_fails_is_reported_and_the_rest_go_on(
    monkeypatch: pytest.MonkeyPatch,
) -> None:
    # Given the addresses, `divmod` raises at once.
    contenders = {"broken": cameras.Contender("cpu", 1, divmod)}
    monkeypatch.setattr(cameras, "CONTENDERS", contenders | cameras.CONTENDERS)
    monkeypatch.setattr(cameras, "keep_large_blocks", lambda: None)
    before = set(psutil.Process().children())

    report = cameras.run(Options("cpu", only=("broken", "ceiling"), seconds=0.1, cameras=1))

    [failed] = [verdict for verdict in report.verdicts if verdict.outcome == "FAILED"]
    assert failed.claim == "broken"
    assert "TypeError" in failed.detail
    assert [row["contender"] for row in report.rows] == ["ceiling"]
    assert set(psutil.Process().children()) <= before


def test_checker_catches_one_wrong_pixel() -> None:
    checker = Checker(cameras=1, tolerance=1)
    header, image = result(0, 0)
    image[-1, -1] += 1
    checker.check(header, image.tobytes())
    assert (checker.verified, checker.largest_error) == (1, 1)

    header, image = result(0, 1)
    image[-1, -1] += 2
    with pytest.raises(Failure, match="2 grey levels"):
        checker.check(header, image.tobytes())


@pytest.mark.parametrize(("camera", "frame"), [(0, 1), (1, 0)])
def test_checker_catches_the_image_of_another_frame(camera: int, frame: int) -> None:
    header, _ = result(0, 0)
    _, image = result(camera, frame)
    with pytest.raises(Failure, match="grey levels"):
        Checker(cameras=2, tolerance=2).check(header, image.tobytes())


@pytest.mark.parametrize(("lossless", "frames"), [(True, [0, 2]), (False, [0, 2, 1])])
def test_checker_catches_a_frame_out_of_turn(lossless: bool, frames: list[int]) -> None:
    checker = Checker(cameras=1, tolerance=0, lossless=lossless)
    *accepted, (header, image) = [result(0, frame) for frame in frames]
    for good_header, good_image in accepted:
        checker.check(good_header, good_image.tobytes())
    with pytest.raises(Failure, match="was due"):
        checker.check(header, image.tobytes())


def test_every_step_on_arrays_has_a_line_in_the_table() -> None:
    on_scalars = {"alert", "anomaly", "filter", "key", "names", "throttle"}
    assert step_kinds().keys() - on_scalars - {"infer"} == set(steps.CASES)


@pytest.mark.parametrize("offset", [0, 1])
def test_a_step_on_cuda_is_timed_and_held_to_the_cpu(offset: int, tmp_path: Path) -> None:
    calls = itertools.count()
    step = {"function": lambda data: data + offset * min(next(calls), 1), "arrays": "numpy"}
    case = Case("python", {"python": step}, lambda: np.zeros((4, 6), np.uint8), rows=3)
    figures = timing.measure(case, str(tmp_path), has_gpu=True, has_cupy=False)
    assert figures["GPU"] > 0 < figures["one core"]
    assert ("24 values are further than 0" in figures.get("problem", "")) == bool(offset)
