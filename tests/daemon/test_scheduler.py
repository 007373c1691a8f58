"""The order of batches, and pausing."""

import threading
from queue import Queue
from types import SimpleNamespace

import pytest

from streamgpu.engine.backoff import Backoff
from streamgpu.engine.job import Source
from streamgpu.engine.running.scheduler import Scheduler
from streamgpu.engine.running.turns import Ticket
from tests.daemon.queues import PLAN, Queued, job, labels
from tests.daemon.rig import PATIENCE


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
        restart, is_blocked = self.delivered.put, lambda: self.blocked
        super().__init__(self.batcher, backend, self.run, restart, is_blocked, self.errors.put)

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


def test_streams_start_afresh_between_their_batches():
    a = Source("a")
    with Driven() as scheduler:
        scheduler.put(a, [job(a, 0)], None)
        scheduler.end(a, {"a"})
        scheduler.put(a, [job(a, 1, stream=1)], None)
        cut = scheduler.cut()
        scheduler.dispatch(has_more=False)
        scheduler.running(1)["a0"].put(None)
        assert scheduler.results(2) == ["a0", {"a"}] and not scheduler.has_run(cut)
        scheduler.running(1)["a1"].put(None)
        scheduler.end(a, {"b"})
        scheduler.dispatch(has_more=False)
        assert scheduler.results(2) == ["a1", {"b"}]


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
