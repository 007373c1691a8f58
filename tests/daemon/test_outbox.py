"""The results that wait for an output."""

import pytest

from streamgpu.engine.job import Source
from streamgpu.engine.sending.outbox import Outbox
from streamgpu.engine.watching.ledger import Ledger
from streamgpu.model.batch import Batch
from tests.daemon.queues import MIB, Clock, job, label, labels


class Waiting(Outbox):
    def __init__(self, budget=100 * MIB, **options):
        self.clock, self.wakes = Clock(), []
        options |= {"clock": self.clock, "on_room": lambda: self.wakes.append(True)}
        super().__init__(Ledger("test"), budget, **options)

    def fill(self, name, seqs, **options):
        for seq in seqs:
            made = job(Source(name), seq, **options)
            self.ledger.enter(1)
            self.put(made, made.batch)

    def empty(self):
        return " ".join(label(item.source, item.batch) for item in iter(lambda: self.take(0), None))

    @property
    def drops(self):
        return self.ledger.snapshot()["reasons"].get("dropped")


def test_a_blocking_outbox_keeps_everything_in_order_and_says_when_it_has_room():
    outbox = Waiting(budget=2 * MIB)
    outbox.fill("a", range(3), nbytes=MIB)
    outbox.fill("b", range(1))
    outbox.clock.now = 60
    assert outbox.is_full
    assert outbox.empty() == "a0 a1 a2 b0"
    assert (outbox.is_full, outbox.wakes, outbox.drops) == (False, [True], None)


@pytest.mark.parametrize("patient", [False, True])
def test_an_outbox_is_full_when_results_wait_long_unless_it_is_patient(patient):
    outbox = Waiting(patient=patient)
    outbox.fill("a", range(20))
    assert not outbox.is_full
    outbox.clock.now = 1
    outbox.fill("a", [20])
    assert outbox.is_full != patient


def test_a_dropping_outbox_sheds_old_frames_and_takes_sources_in_turn():
    outbox = Waiting(drops=True)
    outbox.fill("a", range(2))
    outbox.fill("b", range(1))
    outbox.fill("records", range(2), is_frame=False)
    outbox.clock.now = 2
    outbox.fill("a", range(2, 4))
    assert outbox.empty() == "a2! b0 records0 a3 records1"
    assert (outbox.is_full, outbox.drops) == (False, {"max_age": 2})


def test_a_dropping_outbox_takes_memory_from_the_largest_source_and_numbers_past_the_loss():
    outbox = Waiting(budget=4.5 * MIB, drops=True)
    outbox.fill("b", range(1), nbytes=MIB)
    outbox.fill("a", range(5), nbytes=MIB)
    assert [outbox.take(0).index for _ in range(4)] == [0, 2, 3, 4]
    assert outbox.drops == {"memory": 2}


def test_a_gap_is_marked_after_a_source_lost_all_that_it_had_waiting():
    outbox = Waiting(budget=1.5 * MIB, drops=True)
    outbox.fill("a", [0], nbytes=MIB)
    outbox.fill("b", [0], nbytes=MIB)
    outbox.fill("a", [1, 2])
    assert outbox.empty() == "b0 a1! a2"


def test_one_output_s_gap_is_not_seen_by_another():
    outbox, shared = Waiting(drops=True), job(Source("a"), 1)
    outbox.fill("a", [0])
    outbox.clock.now = 2
    outbox.put(shared, Batch(1, dict(shared.batch.columns)))
    assert (outbox.empty(), labels([shared])) == ("a1!", "a1")


def test_a_closed_outbox_gives_what_it_has_and_takes_no_more():
    outbox = Waiting()
    outbox.fill("a", [0])
    outbox.close()
    outbox.fill("a", [1])
    assert (outbox.empty(), outbox.take(None), outbox.drops) == ("a0", None, {"shutdown": 1})


def test_what_is_held_for_a_flush_is_still_owed():
    outbox = Waiting()
    for outbox.clock.now in 1, 2:
        outbox.fill("a", range(1))
    assert outbox.take(0) and outbox.take(0, holding=True) and not outbox.take(0, holding=True)
    assert outbox.owes(before=1)
    assert not outbox.take(0) and not outbox.owes(before=2)
