"""A short, repeatable run of every target. `python -m tests.fuzz` makes a long one."""

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from .targets import TARGETS


def mutated(seeds, random):
    """Most edits keep the length, or binary formats would be refused at their first size."""
    data = bytearray(random.choice(seeds))
    for _ in range(random.randint(1, 3)):
        at, size = random.randint(0, len(data)), random.choice([1, 1, 1, 2, 8])
        other = random.choice(seeds)
        borrowed = other[random.randint(0, len(other)) :][:size]
        new = random.choice([random.randbytes(size), borrowed, b"\0" * size, b"\xff" * size])
        data[at : at + random.choice([size, size, size, 0, 2 * size])] = new
    return bytes(data[: random.randint(0, len(data))] if random.random() < 0.1 else data)


@pytest.mark.parametrize("name", TARGETS)
def test_seeds_and_their_mutations(name):
    target, make_seeds = TARGETS[name]
    seeds = make_seeds()
    for seed in b"", *seeds:
        target(seed)

    @settings(max_examples=60)
    @given(st.randoms(use_true_random=True).map(lambda random: mutated(seeds, random)))
    def check(data):
        target(data)

    check()
