import subprocess
import sys
import tomllib

import pytest

from tests.cli.conftest import MOTION, ROOT


def test_help_imports_nothing_heavy():
    arguments = sys.executable, "-X", "importtime", "-m", "streamgpu", "--help"
    done = subprocess.run(arguments, capture_output=True, text=True, cwd=ROOT, check=True)
    imported = {line.rpartition("|")[2].strip() for line in done.stderr.splitlines()}
    assert not imported & {"numpy", "cv2", "zmq", "pydantic", "rich", "asyncio"}
    listed = [line.split()[0] for line in done.stdout.partition("Commands:\n")[2].splitlines()]
    assert listed == [
        *("run", "apply", "check", "schema", "test", "explain", "bench", "send", "tap"),
        *("record", "replay", "keygen", "demo", "doctor"),
    ]


def test_version(start):
    version = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]["version"]
    assert start("--version").finish()[0] == f"streamgpu {version}\n"


@pytest.mark.parametrize(
    "arguments",
    [["chek"], ["tap", "ipc://x", "--socket", "pub"], ["tap", "ipc://x", "--timeout", "soon"]],
)
def test_a_usage_error_is_one_line(start, arguments):
    line = start(*arguments).failure(2)
    assert repr(arguments[-1]) in line and line.endswith("--help`.")


def test_check_reports_on_every_config(start, tmp_path):
    bad, missing = tmp_path / "bad.yaml", tmp_path / "missing.yaml"
    bad.write_text("steps:\n  - gray\n  - gausian\n")
    out, err = start("check", bad, MOTION, missing).finish(1)
    assert out == f"{MOTION}: ok (1 input, 5 steps, 1 output)\n"
    first, second = err.splitlines()
    assert first.startswith(f"{bad}:3: ") and "did you mean 'gaussian'?" in first
    assert second == f"{missing}: No such file or directory"


def test_run_needs_both_ends(start, tmp_path):
    (config := tmp_path / "steps.yaml").write_text("steps: [gray]")
    assert "needs both `inputs` and `outputs`" in start("run", config).failure()


def test_standard_output_is_utf8_in_any_locale(start, tmp_path):
    (config := tmp_path / "tür.yaml").write_text("steps: [gray]")
    assert "tür.yaml: ok" in start("check", config, env={"PYTHONIOENCODING": "ascii"}).finish()[0]
