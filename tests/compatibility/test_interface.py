"""What was public in a release stays so. No line ever leaves interface.txt."""

from tests.compatibility.interface import kept, lost, today


def test_all_that_was_public_still_is():
    assert list(lost(kept(), today())) == []


def test_a_range_may_only_widen():
    then = {"a may be as high as 8", "a may be as low as 1"}
    assert list(lost(then, {"a may be as high as 9", "a may be just over 0"})) == []
    assert list(lost(then, {"a may be nearly 8", "a may be as low as 2"})) == sorted(then)


def test_all_that_is_public_is_kept():
    new = sorted(today() - kept())
    assert new == [], "if these are meant for good, run `python -m tests.compatibility.interface`"
