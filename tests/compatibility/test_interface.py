"""What was public in a release stays so. No line ever leaves interface.txt."""

from tests.compatibility.interface import kept, today


def test_all_that_was_public_still_is():
    assert sorted(kept() - today()) == []


def test_all_that_is_public_is_kept():
    new = sorted(today() - kept())
    assert new == [], "if these are meant for good, run `python -m tests.compatibility.interface`"
