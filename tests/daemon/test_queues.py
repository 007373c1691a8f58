"""The batcher, the outbox and the order of batches, with no sockets and a clock set by hand."""

import threading
from queue import Queue
from types import SimpleNamespace

import numpy as np
import pytest

from streamgpu.engine.backoff import Backoff
from streamgpu.engine.batcher import Batcher
from streamgpu.engine.job import Job, Source
from streamgpu.engine.ledger import Ledger
from streamgpu.engine.outbox import Outbox
from streamgpu.engine.plans import Prepared
from streamgpu.engine.scheduler import Scheduler
from streamgpu.engine.turns import Ticket
from streamgpu.model.batch import Batch, Column
from tests.daemon.rig import PATIENCE

MIB = 1 << 20


class Clock:
    now = 0.0

    def __call__(self):
        return self.now


def plan(max_rows=100, most_jobs=100, ready_at=float("-inf")):
    program = SimpleNamespace(max_rows=max_rows)
    return Prepared(None, program, frozenset(), ready_at, most_jobs=most_jobs)


PLAN = plan()


def job(source, seq=0, *, rows=1, prepared=PLAN, nbytes=100, is_frame=True, stream=0):
    columns = {"seq": Column(np.arange(seq, seq + rows)), "gap": Column(np.zeros(rows, bool))}
    streams = np.full(rows, stream)
    return Job(source, prepared, Batch(rows, columns), {}, streams, nbytes, nbytes, is_frame, False)


def label(source, batch):
    """Like `a3`, with a `!` for a gap."""
    [row, *_] = batch.to_rows()
    return f"{source}{row['seq']}{'!' * row['gap']}"


def labels(jobs):
    return " ".join(label(job.source.name, job.batch) for job in jobs)


class Queued(Batcher):
    def __init__(self, budget=1 << 30, size=None, wait=0.5):
        self.clock, self.drops = Clock(), []
        super().__init__(budget, size, wait, self._note, self.clock)

    def _note(self, job, reason):
        self.drops.append((labels([job]).rstrip("!"), reason))

    def fill(self, source, count, **options):
        for seq in range(count):
            self.put(job(source, seq, **options))

    def next(self):
        return labels(self.take(busy=False))


def test_an_idle_device_gets_a_row_at_once_and_a_busy_one_when_due_or_full():
    batcher, a = Queued(size=3), Source("a")
    assert batcher.take(busy=False) is None
    batcher.fill(a, 1)
    assert batcher.next() == "a0"
    batcher.fill(a, 2)
    batcher.clock.now = 0.125
    assert batcher.take(busy=True) == 0.375
    batcher.clock.now = 0.5
    assert labels(batcher.take(busy=True)) == "a0 a1"
    batcher.fill(a, 4)
    assert labels(batcher.take(busy=True)) == "a0 a1 a2"


def test_sources_take_turns_within_a_batch_and_between_batches():
    batcher = Queued(size=2)
    for name, count in ("a", 4), ("b", 2), ("c", 1):
        batcher.fill(Source(name), count)
    assert [batcher.next() for _ in range(4)] == ["a0 b0", "c0 a1", "b1 a2", "a3"]
    assert not batcher


def test_a_source_that_waits_for_a_compile_does_not_pause_its_socket():
    batcher, a, compiling = Queued(), Source("a"), plan(ready_at=None)
    batcher.fill(a, 40, prepared=compiling, nbytes=MIB)
    batcher.clock.now = 5
    assert batcher.has_room(a)
    compiling.ready_at = 5
    assert not batcher.has_room(a)


def test_backlogged_sources_get_runs_and_equal_shares():
    batcher = Queued(size=10)
    for name in "abc":
        batcher.fill(Source(name), 20)
    batches = [batcher.next() for _ in range(3)]
    assert batches[0] == "a0 a1 a2 a3 b0 b1 b2 b3 c0 c1"
    assert [" ".join(batches).count(name) for name in "abc"] == [10, 10, 10]


def test_a_batch_has_one_plan_and_a_source_keeps_its_order_across_plans():
    batcher, a, other = Queued(), Source("a"), plan()
    for seq, prepared in enumerate([PLAN, other, PLAN]):
        batcher.put(job(a, seq, prepared=prepared))
    batcher.fill(Source("b"), 2)
    assert [batcher.next() for _ in range(3)] == ["a0 b0 b1", "a1", "a2"]


def test_a_large_message_is_split_to_fit():
    batcher = Queued()
    batcher.put(job(Source("a"), rows=10, prepared=plan(max_rows=4)))
    batches = [batcher.take(busy=False) for _ in range(3)]
    assert [(labels(jobs), jobs[0].batch.rows) for jobs in batches] == [
        ("a0", 4),
        ("a4", 4),
        ("a8", 2),
    ]
    for jobs in batches:
        batcher.done(jobs, 0)
    assert batcher.nbytes == 0


def test_a_compile_stalls_no_other_source_and_does_not_age_its_own_rows():
    batcher, compiling = Queued(), plan(ready_at=None)
    batcher.fill(Source("a", drops=True), 3, prepared=compiling)
    batcher.fill(Source("b"), 1)
    batcher.clock.now = 60
    assert batcher.next() == "b0"
    assert batcher.take(busy=False) is None
    compiling.ready_at, batcher.clock.now = 60, 60.5
    assert batcher.next() == "a0 a1 a2"


@pytest.mark.parametrize(
    ("source", "is_frame", "kept"),
    [
        ({"drops": True}, True, "a2!"),
        ({"drops": True}, False, "a0 a1 a2"),
        ({"drops": True, "max_age": 1.5}, False, "a2!"),
        ({"drops": True, "max_age": 3}, True, "a0 a1 a2"),
        ({"drops": False}, True, "a0 a1 a2"),
    ],
)
def test_old_rows_are_dropped_but_never_the_newest(source, is_frame, kept):
    batcher = Queued()
    batcher.fill(Source("a", **source), 3, is_frame=is_frame)
    batcher.clock.now = 2
    assert batcher.next() == kept
    assert batcher.drops == [("a0", "max_age"), ("a1", "max_age")] * ("!" in kept)


def test_the_source_that_holds_the_most_memory_pays():
    batcher = Queued(budget=650)
    batcher.fill(Source("a", drops=True), 5)
    batcher.fill(Source("b", drops=True), 2)
    batcher.fill(Source("c"), 1)
    assert batcher.drops == [("a0", "memory"), ("a1", "memory")]
    batcher.fill(Source("d", drops=True), 1)
    assert batcher.next() == "a3! a4 b0 b1 c0 d0"


def test_a_blocking_source_waits_for_memory_until_a_batch_is_done():
    batcher, a = Queued(budget=200), Source("a")
    batcher.fill(a, 2)
    jobs = batcher.take(busy=False)
    assert not batcher.has_room(a)
    assert batcher.has_room(Source("b", drops=True))
    batcher.done(jobs, 0)
    assert batcher.has_room(a)


def test_a_blocking_source_is_not_read_far_ahead():
    batcher, large, late = Queued(), Source("a"), Source("b")
    batcher.fill(large, 6, nbytes=6 * MIB)
    batcher.fill(late, 20)
    assert (batcher.has_room(large), batcher.has_room(late)) == (False, True)
    batcher.clock.now = 1
    assert (batcher.has_room(late), batcher.has_room(Source("c"))) == (False, True)


def test_batches_grow_while_they_are_quick_and_shrink_when_slow():
    batcher, sizes = Queued(), []
    batcher.fill(Source("a"), 200, prepared=plan(most_jobs=1))
    for seconds in 0.001, 0.001, 0.001, 0.8, 5, 0:
        jobs = batcher.take(busy=False)
        sizes.append(len(jobs))
        batcher.done(jobs, seconds)
    assert sizes == [1, 4, 16, 64, 8, 1]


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


def pass_turn(turn, passed, name):
    def run():
        with turn:
            passed.append(name)

    thread = threading.Thread(target=run, daemon=True)
    thread.start()
    return thread


@pytest.mark.parametrize("which", ["state", "delivery"])
def test_batches_of_a_stream_pass_in_order_and_other_streams_do_not_wait(which):
    tickets, passed = {}, []
    batches = {"first": {}, "second": {}, "other": {"stream": 1}, "many": {"rows": 2, "stream": 2}}
    for name, options in batches.items():
        tickets[name] = Ticket([job(Source("a"), **options)], tickets.values())
    threads = {
        name: pass_turn(getattr(tickets[name], which), passed, name)
        for name in ("many", "second", "other")
    }
    threads["other"].join(PATIENCE)
    pass_turn(getattr(tickets["first"], which), passed, "first")
    threads["many"].join(PATIENCE)
    assert passed == ["other", "first", "second", "many"]


def test_a_batch_that_skips_its_turn_lets_no_later_one_overtake():
    tickets, passed = [], []
    for _ in range(3):
        tickets.append(Ticket([job(Source("a"))], tickets))
    tickets[1].delivery.end()
    last = pass_turn(tickets[2].delivery, passed, "last")
    pass_turn(tickets[0].delivery, passed, "first")
    last.join(PATIENCE)
    assert passed == ["first", "last"]


class Driven(Scheduler):
    """Two workers, whose batches each finish computing when the test says so."""

    def __init__(self, budget=1 << 30):
        PLAN.seconds = float("inf")
        self.batcher, self.blocked = Queued(budget, size=1), False
        self.started, self.delivered, self.errors = Queue(), Queue(), Queue()
        backend = SimpleNamespace(width=2, slots=[0, 1])
        super().__init__(self.batcher, backend, self.run, lambda: self.blocked, self.errors.put)

    def run(self, _, jobs, ticket):
        self.started.put((labels(jobs), outcome := Queue()))
        if error := outcome.get(timeout=PATIENCE):
            raise error
        with ticket.delivery:
            self.delivered.put(labels(jobs))

    def running(self, count):
        return dict(self.started.get(timeout=PATIENCE) for _ in range(count))

    def results(self, count):
        return [self.delivered.get(timeout=PATIENCE) for _ in range(count)]

    def __enter__(self):
        self.start()
        return self

    def __exit__(self, *_):
        self.stop(0)


@pytest.mark.parametrize("same_stream", [True, False])
def test_a_batch_that_finishes_early_waits_only_for_its_own_stream(same_stream):
    a = Source("a")
    with Driven() as scheduler:
        scheduler.put(a, [job(a, 0), job(a, 1, stream=0 if same_stream else 1)], None)
        scheduler.dispatch(has_more=False)
        running = scheduler.running(2)
        running["a1"].put(None)
        early = scheduler.results(0 if same_stream else 1)
        running["a0"].put(None)
        order = early + scheduler.results(2 - len(early))
    assert order == (["a0", "a1"] if same_stream else ["a1", "a0"])


def test_a_batch_that_raises_is_reported_and_gives_up_its_turn():
    a, error = Source("a"), RuntimeError()
    with Driven() as scheduler:
        scheduler.put(a, [job(a, 0), job(a, 1)], None)
        scheduler.dispatch(has_more=False)
        running = scheduler.running(2)
        running["a1"].put(None)
        running["a0"].put(error)
        assert scheduler.results(1) == ["a1"]
        assert scheduler.errors.get(timeout=PATIENCE) is error


def test_a_full_output_holds_batches_back_and_so_pauses_the_source():
    a, resumed = Source("a"), threading.Event()
    with Driven(budget=100) as scheduler:
        scheduler.blocked = True
        assert not scheduler.put(a, [job(a)], resumed.set)
        assert scheduler.started.empty() and not resumed.is_set()
        scheduler.blocked = False
        scheduler.wake()
        scheduler.running(1)["a0"].put(None)
        assert resumed.wait(PATIENCE)


def test_stopping_drops_what_waits_and_what_comes_later_and_resumes_sources():
    a, resumed = Source("a"), threading.Event()
    with Driven(budget=100) as scheduler:
        scheduler.blocked = True
        scheduler.put(a, [job(a, 0)], resumed.set)
    assert resumed.is_set()
    assert scheduler.put(a, [job(a, 1)], None)
    assert scheduler.batcher.drops == [("a0", "shutdown"), ("a1", "shutdown")]


def test_back_off_doubles_up_to_a_limit_and_starts_over_after_a_success():
    backoff = Backoff()
    delays = [backoff.failed() for _ in range(20)]
    assert (delays[:4], delays[-1]) == ([0, 0.01, 0.02, 0.04], 5)
    backoff.worked()
    assert (backoff.failed(), backoff.failures) == (0, 21)
