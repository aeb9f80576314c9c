"""Keeping Python's cycle collector out of work on whole programs."""

from __future__ import annotations

import gc
from collections.abc import Iterator
from contextlib import contextmanager


@contextmanager
def collector_paused() -> Iterator[None]:
    """For code that allocates little besides ops.

    Ops survive, so collections would only walk the program over and over, which makes a large
    program cost more for each op than a small one.
    """
    was_enabled = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        if was_enabled:
            gc.enable()
