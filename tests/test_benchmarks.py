"""The benchmarks run, notice wrong results, and leave no process behind."""

import json
import subprocess
import sys
from pathlib import Path

import numpy as np
import psutil
import pytest

from benchmarks import cameras, workload
from benchmarks.harness import ROOT
from benchmarks.part import Failure, Options
from benchmarks.subscriber import Checker


def result(camera: int, frame: int) -> tuple[bytes, np.ndarray]:
    image = workload.with_opencv(workload.frames(camera)[frame])
    header = {"dtype": "uint8", "shape": image.shape, "camera": camera, "frame": frame}
    return json.dumps(header).encode(), image


def test_cameras_verifies_what_it_times(tmp_path: Path) -> None:
    # In a process of its own, because the benchmark changes malloc's settings.
    saved = tmp_path / "results.json"
    arguments = ["cameras", "--device", "cpu", "--cameras", "2", "--seconds", "0.2"]
    command = [sys.executable, "-m", "benchmarks", *arguments, "--json", str(saved)]
    run = subprocess.run(command, cwd=ROOT, capture_output=True, text=True, check=False)
    assert run.returncode == 0, run.stdout + run.stderr

    rows = json.loads(saved.read_text())["parts"]["cameras"]["rows"]
    verified = {row["contender"]: row["verified"] for row in rows}
    assert verified.keys() == {"ceiling", "opencv-threads", "streamgpu-cpu"}
    assert verified["opencv-threads"] > 0
    assert verified["streamgpu-cpu"] > 0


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
