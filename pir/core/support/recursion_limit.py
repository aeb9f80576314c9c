"""Room on Python's stack for converted code, in which each of the user's calls takes several."""

from __future__ import annotations

import sys
from collections.abc import Iterator
from contextlib import contextmanager

_DEFAULT_LIMIT, _EXTRA_FRAMES = 1000, 2000


@contextmanager
def deeper_stack() -> Iterator[None]:
    """It adds and subtracts, since the limit is one for all threads, and others may trace too."""
    sys.setrecursionlimit(sys.getrecursionlimit() + _EXTRA_FRAMES)
    try:
        yield
    finally:
        sys.setrecursionlimit(max(sys.getrecursionlimit() - _EXTRA_FRAMES, _DEFAULT_LIMIT))
