"""What runs next, and what is dropped."""

import pytest

from streamgpu.engine.job import Source
from tests.daemon.queues import MIB, PLAN, Queued, job, labels, plan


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


@pytest.mark.parametrize(
    ("size", "per_call", "per_row", "expected"),
    [
        (None, 0.125, 0, [1, 2, 4, 8, 16, 32]),
        (None, 0, 0.125, [1, 2, 2, 2, 2, 2]),
        (None, 1, 0, [1, 1, 1]),  # or else a drain would have no time for the last batches
        (8, 1, 0, [1, 2, 4, 8, 8]),
    ],
)
def test_a_slow_step_gets_larger_batches_if_they_cost_it_no_more(size, per_call, per_row, expected):
    batcher, sizes = Queued(size=size), []
    batcher.fill(Source("a"), 200, prepared=plan(most_jobs=1))
    for _ in expected:
        sizes.append(len(jobs := batcher.take(busy=False)))
        batcher.done(jobs, per_call + per_row * len(jobs))
    assert sizes == expected


def test_a_slow_steps_batches_grow_again_after_a_hiccup():
    batcher = Queued()
    batcher.fill(Source("a"), 2000, prepared=plan(most_jobs=1))
    for seconds in 0.125, 3, *[0.13] * 12:
        batcher.done(jobs := batcher.take(busy=False), seconds)
    assert len(jobs) > 16


def test_a_message_of_very_many_rows_does_not_wait_for_another():
    batcher = Queued()
    batcher.put(job(Source("a"), rows=1 << 20, prepared=plan(max_rows=1 << 23)))
    assert [each.batch.rows for each in batcher.take(busy=True)] == [1 << 20]


def test_a_batch_does_not_wait_for_a_source_that_is_no_longer_read():
    batcher, a = Queued(size=10), Source("a")
    batcher.fill(a, 5, nbytes=6 * MIB)
    assert batcher.take(busy=True) == 0.5
    assert batcher.has_room(a) and not batcher.has_news
    batcher.put(job(a, 5, nbytes=6 * MIB))
    assert batcher.has_news and not batcher.has_room(a)
    assert labels(batcher.take(busy=True)) == "a0 a1 a2 a3 a4 a5"


def test_a_batch_does_not_wait_while_memory_is_full():
    batcher = Queued(budget=300, size=10)
    batcher.fill(Source("a"), 2)
    assert batcher.take(busy=True) == 0.5
    batcher.fill(Source("b"), 1)
    assert batcher.has_news
    assert labels(batcher.take(busy=True)) == "a0 a1 b0"
