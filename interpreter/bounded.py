"""What is kept by key, up to a number, and which new keys are worth making it for."""

from __future__ import annotations

from collections.abc import Hashable
from dataclasses import dataclass
from itertools import count
from typing import Generic, TypeVar

_MOST_REMEMBERED = 4096  # keys with nothing kept
_RELUCTANCE_WHEN_FULL = 8

Item = TypeVar("Item")


@dataclass
class _Entry(Generic[Item]):
    item: Item
    last_use: int


class Bounded(Generic[Item]):
    """Threads share it without a lock: a use moves no entry, and a search goes through a copy."""

    def __init__(self, most: int, at_first_sight: int = 0) -> None:
        self._most, self._at_first_sight = most, at_first_sight
        self._entries: dict[Hashable, _Entry[Item]] = {}
        self._uses = count()
        self._sightings: dict[Hashable, int] = {}

    @property
    def items(self) -> list[Item]:
        return [entry.item for entry in self._entries.copy().values()]

    @property
    def reluctance(self) -> int:
        """Once all the room is taken a key must show more use, or keys would take turns."""
        return _RELUCTANCE_WHEN_FULL if len(self._entries) >= self._most else 1

    def get(self, key: Hashable) -> Item | None:
        if (entry := self._entries.get(key)) is None:
            return None
        entry.last_use = next(self._uses)
        return entry.item

    def keep(self, key: Hashable, item: Item) -> Item:
        self._entries[key] = _Entry(item, next(self._uses))
        while len(entries := self._entries.copy()) > self._most:
            self.drop(min(entries.items(), key=lambda pair: pair[1].last_use)[0])
        return item

    def drop(self, key: Hashable) -> None:
        self._entries.pop(key, None)

    def admits(self, key: Hashable) -> bool:
        """The first keys are admitted at once, and later ones when they come back."""
        seen = self._sightings.pop(key, 0) + 1
        if seen >= 2 * self.reluctance or len(self._entries) < self._at_first_sight:
            return True
        if len(self._sightings) >= _MOST_REMEMBERED:
            self._sightings.clear()
        self._sightings[key] = seen
        return False
