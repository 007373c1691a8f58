"""The fault suite's short form. Its checks count here, and its timings and growth don't."""

import pytest

from benchmarks.faults import bad_input, crashes, reloads, soak
from benchmarks.faults.readings import Sensors, Tally
from benchmarks.faults.served import Setup
from benchmarks.part import Report


@pytest.mark.parametrize(
    ("run", "count", "device"),
    [
        (crashes.kills, 4, "cpu"),
        (crashes.gpu_faults, 1, "cuda"),
        (reloads.run, 12, "cpu"),
        (bad_input.run, 10_000, "cpu"),
        (soak.run, 2, "cpu"),
    ],
    ids=["kills", "gpu", "reloads", "bad", "soak"],
)
def test_the_daemon_comes_through(run, count, device, real_gpu):
    launcher = Setup.launcher if real_gpu or device == "cpu" else "tests.faulty"
    report = run(Setup(device, launcher=launcher), count)
    assert report.sound and sum(each.outcome == "ok" for each in report.verdicts) >= 3, (
        report.render()
    )


def test_the_tally_notices_what_is_missing():
    sender, report = Sensors(None, 0), Report("")
    sender.sent = 11
    Tally([sender]).judge(report)
    assert [verdict.detail.split(",")[0] for verdict in report.verdicts] == [
        "220 missing",
        "20 missing",
    ]
