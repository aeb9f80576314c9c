"""What is kept by key, up to a number: the least recently used makes room."""

from __future__ import annotations

from collections.abc import Hashable
from dataclasses import dataclass
from itertools import count
from typing import Generic, TypeVar

_RELUCTANCE_WHEN_FULL = 8

Item = TypeVar("Item")


@dataclass
class _Entry(Generic[Item]):
    item: Item
    last_use: int


class Bounded(Generic[Item]):
    """Threads share it without a lock: a use moves no entry, and a search goes through a copy."""

    def __init__(self, most: int) -> None:
        self._most = most
        self._entries: dict[Hashable, _Entry[Item]] = {}
        self._uses = count()

    def __len__(self) -> int:
        return len(self._entries)

    @property
    def items(self) -> list[Item]:
        return [entry.item for entry in self._entries.copy().values()]

    @property
    def reluctance(self) -> int:
        """Once all the room is taken a key must show more use, or keys would take turns."""
        return _RELUCTANCE_WHEN_FULL if len(self) >= self._most else 1

    def get(self, key: Hashable) -> Item | None:
        if (entry := self._entries.get(key)) is None:
            return None
        entry.last_use = next(self._uses)
        return entry.item

    def keep(self, key: Hashable, item: Item) -> Item:
        self._entries[key] = _Entry(item, next(self._uses))
        while len(self) > self._most:
            self.drop(min(self._entries.copy().items(), key=lambda pair: pair[1].last_use)[0])
        return item

    def drop(self, key: Hashable) -> None:
        self._entries.pop(key, None)
