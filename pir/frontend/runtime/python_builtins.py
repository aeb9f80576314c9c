"""The built-in functions that loop or branch, in Python, to be converted like any other."""

from __future__ import annotations

from typing import Any


def sum_(items: Any, start: Any = 0) -> Any:
    for item in items:
        start = start + item
    return start


def any_(items: Any) -> bool:
    for item in items:  # noqa: SIM110
        if item:
            return True
    return False


def all_(items: Any) -> bool:
    for item in items:  # noqa: SIM110
        if not item:
            return False
    return True


def extreme(best: Any, others: Any, beats: Any, key: Any) -> Any:
    """For `min` and `max`. The first of equals wins, and so does a NaN that comes first."""
    if key is None:
        for item in others:
            if beats(item, best):
                best = item
        return best
    score = key(best)
    for item in others:
        if beats(own := key(item), score):
            best, score = item, own
    return best


def listed(items: Any) -> list[Any]:
    return [item for item in items]  # noqa: C416


def compare(first: Any, second: Any, test: Any) -> Any:
    """`test` of two tuples or lists: the first items that differ decide, or else the lengths."""
    for a, b in zip(first, second):
        if a is not b and not a == b:  # noqa: SIM201
            return test(a, b)
    return test(len(first), len(second))


def contains(items: Any, wanted: Any) -> Any:
    found = False
    for item in items:
        found = found | (item == wanted)
    return found
