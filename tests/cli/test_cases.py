"""`streamgpu test`."""

import csv
import shutil

from tests.cli.conftest import MOTION, ROOT

CASES = """
cases:
  - name: right
    file: square.avi
    contains: [{seq: 1, objects: [{cx: 31.5, cy: 47.5}]}]
    ledger: {emitted: 10}
  - name: wrong
    file: square.avi
    expect: [{objects: []}, {objects: [{cx: 30}]}, {objcts: []}]
    contains: [{seq: 10}]
  - name: rejected
    send: [{value: 1}]
    expect: []
  - name: lost
    file: lost.csv
    expect: []
"""


def test_the_shipped_cases_pass(start, command, device):
    arguments = "test", *ROOT.glob("configs/s*.yaml"), "--device", device
    out = start(*arguments, launcher=command).finish()[0]
    assert "spectrum.yaml: no cases" in out and out.endswith("2 cases passed\n")


def test_each_failure_says_what_differs(start, video, tmp_path):
    config = shutil.copy(MOTION, tmp_path)
    (tmp_path / "motion.test.yaml").write_text(CASES)
    out, err = start("test", config, "--device", "cpu").finish(1)
    assert err.endswith("3 of 4 cases failed\n") and out.startswith(f"ok      {config}: right\n")
    for said in (
        "the number of rows is 10, not 3",
        "row 2: objects[0]: cx is 31.5, not 30",
        "row 3 has no 'objcts'; did you mean 'objects'?",
        'none of the 10 rows is like {"seq": 10}',
        "rejected is 1, not 0",
        "lost.csv: no such file",
    ):
        assert said in out


def test_checking_nothing_is_a_failure(start, tmp_path):
    config = shutil.copy(MOTION, tmp_path)
    assert start("test", config).failure() == "no case ran"
    (tmp_path / "motion.test.yaml").write_text("cases:\n  - {name: a, send: [{b: 1}]}")
    assert "motion.test.yaml:2: cases: needs `expect`" in start("test", config).failure()


def test_names_stay_text_in_a_csv_file(start, tmp_path):
    (config := tmp_path / "a.yaml").write_text("device: cpu")
    (file := tmp_path / "a.jsonl").write_text('{"stream": "=1+1", "@a": "-b", "c": "-5", "d": -5}')
    start("apply", config, file, "-o", out := tmp_path / "out.csv").finish()
    [row] = csv.DictReader(out.read_text().splitlines())
    assert [row[name] for name in ("stream", "'@a", "c", "d")] == ["'=1+1", "'-b", "-5", "-5"]
