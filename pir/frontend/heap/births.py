"""When each of Python's objects came to be, relative to the loops and branches of a trace."""

from __future__ import annotations

import sys
from typing import Any

import numpy as np

from pir.frontend.heap.regions import OUTER, clock

_MIN_ENTRIES, _MAX_BYTES = 64, 32 << 20  # between two sweeps


def _references(entry: tuple[Any, int]) -> int:
    return sys.getrefcount(entry[0])


_UNUSED = _references((object(), 0))


class Births:
    """An object that is not known to be the function's own counts as an outer one.

    Lists, dicts and cells take no weak reference. So objects are held, which keeps their ids from
    being used again, and those that nothing else refers to are swept out from time to time.
    """

    def __init__(self) -> None:
        self._entries: dict[int, tuple[Any, int]] = {}
        self._entries_left, self._bytes_left = _MIN_ENTRIES, _MAX_BYTES

    def __contains__(self, thing: Any) -> bool:
        return id(thing) in self._entries

    def of(self, thing: Any) -> int:
        return self._entries.get(id(thing), (None, OUTER))[1]

    def add(self, thing: Any, birth: int | None = None) -> None:
        """By default it is born now. What is known already stays."""
        if id(thing) in self._entries:
            return
        self._entries[id(thing)] = thing, next(clock) if birth is None else birth
        self._entries_left -= 1
        self._bytes_left -= thing.nbytes if type(thing) is np.ndarray else 0
        if min(self._entries_left, self._bytes_left) < 0:
            self._entries = {k: x for k, x in self._entries.items() if _references(x) > _UNUSED}
            self._entries_left, self._bytes_left = _MIN_ENTRIES + len(self._entries), _MAX_BYTES
