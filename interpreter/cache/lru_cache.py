"""An LRU cache with a limit on its number of items and on their bytes."""

from __future__ import annotations

import math
from collections.abc import Hashable
from dataclasses import dataclass
from itertools import count
from typing import Generic, TypeVar

Item = TypeVar("Item")


@dataclass
class _Entry(Generic[Item]):
    item: Item
    nbytes: int
    last_use: int


class LruCache(Generic[Item]):
    """Threads share it without a lock: a use moves no entry, and a search goes through a copy."""

    def __init__(self, most: int, max_bytes: float = math.inf) -> None:
        self._most, self._max_bytes = most, max_bytes
        self._entries: dict[Hashable, _Entry[Item]] = {}
        self._uses = count()

    @property
    def items(self) -> list[Item]:
        return [entry.item for entry in self._entries.copy().values()]

    def get(self, key: Hashable) -> Item | None:
        if (entry := self._entries.get(key)) is None:
            return None
        entry.last_use = next(self._uses)
        return entry.item

    def keep(self, key: Hashable, item: Item, nbytes: int = 0) -> Item:
        """An item that is over the limit by itself is not kept, and evicts no other."""
        if nbytes <= self._max_bytes:
            self._entries[key] = _Entry(item, nbytes, next(self._uses))
        while self._is_over_limit(entries := self._entries.copy()):
            self.drop(min(entries.items(), key=lambda pair: pair[1].last_use)[0])
        return item

    def _is_over_limit(self, entries: dict[Hashable, _Entry[Item]]) -> bool:
        held = sum(entry.nbytes for entry in entries.values())
        return len(entries) > self._most or held > self._max_bytes

    def drop(self, key: Hashable) -> None:
        self._entries.pop(key, None)
