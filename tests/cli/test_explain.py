import numpy as np
import pytest

import streamgpu as sg
from tests.cli.conftest import MOTION, ROOT


@pytest.fixture
def explain(start):
    def explain(*arguments):
        out, _ = start("explain", *arguments).finish()
        return [" ".join(line.split()) for line in out.splitlines()]

    return explain


def test_frames(explain):
    lines = explain(MOTION, "--shape", "512x1024x3", "--dtype", "uint16", "--source")
    assert {
        "data uint16[512, 1024, 3]",
        "gaussian data uint16[512, 1024]",
        "background mask uint8[512, 1024]",
        "blobs objects table(x, y, width, height, area, cx, cy) of up to 1024",
        "output0 sends stream, seq, time, gap, objects, objects_overflow",
        "up, per row 3.00 MiB",
        "down, per row 40.00 KiB",
        "state, per stream 2.00 MiB background",
        "// 2: open, blobs",
        '#include "blobs.cu"',
    } <= set(lines)
    assert lines[lines.index("kernels") + 1].startswith("1 gray + gaussian + background tile ")


def test_records_through_a_window(explain):
    lines = explain(ROOT / "examples/ovens.yaml")
    assert lines[:2] == ["input", "celsius float64"]
    assert "celsius_count int64" in lines[lines.index("rows of output1.window") :]
    sent = "stream, seq, time, start, end, celsius_count, celsius_mean, celsius_max"
    assert f"output1 sends {sent}" in lines


def test_a_record_gives_the_columns_that_running_it_does(explain, tmp_path):
    (config := tmp_path / "spectra.yaml").write_text(
        "steps:\n  - filter: kind == 'a'\n  - stats: {column: bins, compute: [max, sum]}\n"
        "  - expr: 'share = bins_max / bins_sum'\n"
    )
    lines = explain(config, "--record", '{"kind": "a", "bins": [1, 2, 5], "note": "x"}')
    with sg.Pipeline.load(config).open(device="cpu") as run:
        [row] = run({"kind": "a", "bins": np.array([1.0, 2, 5]), "note": "x"})
    assert {"bins float64[3]", "note on the host", f"caller sends {', '.join(row)}"} <= set(lines)


def test_jpeg(explain, tmp_path):
    (config := tmp_path / "snapshots.yaml").write_text(
        "outputs:\n  - {socket: pub, bind: 'ipc://a', format: jpeg}\n"
        "  - {socket: pub, bind: 'ipc://b', steps: [encode: {quality: 80, into: snapshot}]}\n"
    )
    assert {
        "output1.encode snapshot JPEG file",
        "output0 sends the JPEG file alone",
        "output1 sends stream, seq, time, gap, snapshot",
        "output1.encode encodes uint8[48, 64, 3] at quality 80",
        "down, per row 0 B and 2 JPEG files",
    } <= set(explain(config, "--shape", "48x64x3"))


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["--shape", "7"], "motion.yaml: gray: needs an image of height x width"),
        (["--shape", "wide"], "--shape must be like 1080x1920x3"),
        (["--dtype", "unit8"], "did you mean 'uint8'?"),
    ],
)
def test_an_unusable_input(start, arguments, message):
    assert message in start("explain", MOTION, *arguments).failure()
