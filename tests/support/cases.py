"""Fewer cases than a full product, for tests that start many ranks."""

import itertools


def all_pairs(first, second, third):
    """Triples in which any two axes still have all their combinations. The third must be the shortest."""
    assert len(third) <= min(len(first), len(second))
    return [
        (one, other, third[(row + column) % len(third)])
        for (row, one), (column, other) in itertools.product(enumerate(first), enumerate(second))
    ]
