"""The ledger's log, which a flood can't fill. Its clock is not public, so it is built directly."""

from types import SimpleNamespace

import pytest

from streamgpu.engine.watching.ledger import Ledger
from streamgpu.model.errors import Error


@pytest.fixture
def clock():
    return SimpleNamespace(now=0.0)


@pytest.fixture
def ledger(clock):
    return Ledger("plant", lambda: clock.now)


@pytest.fixture
def reject(ledger, caplog):
    """Rejects so many messages, and gives the lines that this logged."""

    def reject(messages, reason="field"):
        caplog.clear()
        for _ in range(messages):
            ledger.enter(1)
            ledger.lose(1, "rejected", reason, "it is bad", "oven")
        return caplog.messages

    return reject


def test_a_burst_is_logged_and_then_a_line_a_second_with_what_was_left_out(ledger, clock, reject):
    line = "plant: rejected 1 row from 'oven': it is bad"
    assert reject(100) == [line] * 20
    clock.now = 0.5
    assert reject(5) == []
    clock.now = 1
    assert reject(3) == [f"{line} (and 85 more like it)"]
    clock.now = 3
    assert reject(3) == [f"{line} (and 2 more like it)", line]
    assert ledger.snapshot()["reasons"] == {"rejected": {"field": 111}}


def test_a_long_silence_saves_up_only_one_burst(clock, reject):
    reject(100)
    clock.now = 86400
    assert len(reject(100)) == 20


def test_a_flood_for_one_reason_hides_no_other(reject):
    reject(100)
    assert len(reject(1, "limit")) == 1


@pytest.mark.parametrize(("end", "has_traceback"), [("failed", True), ("rejected", False)])
def test_only_a_failure_has_a_traceback(ledger, caplog, end, has_traceback):
    ledger.enter(2)
    ledger.lose(2, end, "step", ValueError("no good"))
    [line] = caplog.messages
    assert line.startswith(f"plant: {end} 2 rows: ") and "no good" in line
    assert bool(caplog.records[0].exc_info) == has_traceback


def test_our_own_error_is_logged_as_its_text(ledger, caplog):
    ledger.enter(1)
    ledger.lose(1, "failed", "peer", Error("it answered with status 500"))
    assert caplog.messages == ["plant: failed 1 row: it answered with status 500"]


def test_recent_losses_that_are_alike_are_one_and_the_oldest_go(ledger, reject):
    reject(1, "limit")
    reject(100)
    assert [(loss.reason, loss.rows) for loss in ledger.recent] == [("limit", 1), ("field", 100)]
    reject(1, "limit")
    for number in range(19):
        reject(1, str(number))
    assert [(loss.reason, loss.rows) for loss in ledger.recent[:2]] == [("limit", 2), ("0", 1)]
