"""When Python's cycle collector runs: not during work on whole programs, but after large ones."""

from __future__ import annotations

import gc
import os
import threading
from collections.abc import Iterator
from contextlib import contextmanager

_BYTES_PER_COLLECTION = 16 << 20

_pausing: set[int] = set()  # the thread that is to start the collector again
_uncollected_bytes = 0


def _resume_after_fork() -> None:
    if _pausing - {threading.get_ident()}:  # that thread has not come along
        _pausing.clear()
        gc.enable()


os.register_at_fork(after_in_child=_resume_after_fork)


@contextmanager
def gc_paused() -> Iterator[None]:
    """For code that allocates little besides ops.

    Ops survive, so collections would only walk the program over and over, which makes a large
    program cost more for each op than a small one.
    """
    if was_enabled := gc.isenabled():
        _pausing.add(threading.get_ident())
        gc.disable()
    try:
        yield
    finally:
        if was_enabled:
            gc.enable()
            _pausing.discard(threading.get_ident())


def add_memory_pressure(nbytes: int) -> None:
    """Programs are cycles, and Python collects by the count of objects, however large they are.

    The new program is still in use, so only earlier ones can make a collection worthwhile.
    """
    global _uncollected_bytes
    if _uncollected_bytes > _BYTES_PER_COLLECTION and gc.isenabled():
        _uncollected_bytes = 0
        gc.collect()
    _uncollected_bytes += nbytes
