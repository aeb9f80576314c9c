"""Conditions on a tape, which come to the host with some wait of the forward pass."""

from __future__ import annotations

from collections.abc import Iterator
from contextvars import ContextVar
from typing import Any
from weakref import WeakValueDictionary

from pir.core.types import Array


class Prefetches:
    """A copy is known by the identity of its device array, which it does not keep alive."""

    def __init__(self) -> None:
        self.wanted: list[Any] = []
        self._sources = WeakValueDictionary[int, Any]()
        self._copies: dict[int, Array] = {}

    def receive(self, copies: Iterator[Array]) -> None:
        """Takes one of `copies` for each array that was wanted."""
        for x in self.wanted:
            self._sources[id(x)], self._copies[id(x)] = x, next(copies)
        self.wanted = []

    def copy_of(self, x: Any) -> Any:
        """`x` itself if none has come."""
        return self._copies[id(x)] if id(x) in self._sources else x


#: Those of the run in this thread.
prefetches: ContextVar[Prefetches] = ContextVar("prefetches")
