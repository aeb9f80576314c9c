"""The compiled versions of one program or function, and which new signatures get one."""

from __future__ import annotations

from collections.abc import Callable, Hashable
from dataclasses import dataclass
from itertools import count
from time import perf_counter
from typing import Generic, Protocol, TypeVar

from pir.core.program import Program

_MOST_VERSIONS = 64
_AT_FIRST_SIGHT = 8  # versions; after those a signature has to come back
_SIGHTINGS_TO_EVICT = 16
_MOST_REMEMBERED = 4096  # signatures without a version
# Seconds. A loop can take a thousand times as long on array kernels, so a longer one is not tried.
_LONGEST_LOOP = 0.002


class _Version(Protocol):
    @property
    def program(self) -> Program: ...


Version = TypeVar("Version", bound=_Version)
Result = TypeVar("Result")


@dataclass
class _Entry(Generic[Version]):
    version: Version
    last_use: int


class Versions(Generic[Version]):
    """Once signatures keep changing, a new one runs on array kernels, if that beats compiling.

    Threads share it without a lock: a use moves no entry, and a search goes through a copy.
    """

    def __init__(self) -> None:
        self._kept: dict[Hashable, _Entry[Version]] = {}
        self._uses = count()
        self._sightings: dict[Hashable, int] = {}
        self._compile_seconds = 0.0
        self._arrays_may_pay = True

    @property
    def kept(self) -> list[Version]:
        return [entry.version for entry in self._kept.copy().values()]

    def get(self, signature: Hashable) -> Version | None:
        if (entry := self._kept.get(signature)) is None:
            return None
        entry.last_use = next(self._uses)
        return entry.version

    def keep(self, signature: Hashable, version: Version) -> None:
        self._kept[signature] = _Entry(version, next(self._uses))
        by_age = sorted(self._kept.copy().items(), key=lambda item: item[1].last_use)
        for unwanted, _ in by_age[:-_MOST_VERSIONS]:
            self._kept.pop(unwanted, None)

    def run(
        self,
        signature: Hashable,
        build: Callable[[bool], Version],
        call: Callable[[Version, bool], Result],
    ) -> Result:
        """`call(version, is_kept)`, on the version at hand or else on `build(is_kept)`."""
        if (version := self.get(signature)) is not None:
            return call(version, True)
        start, is_kept = perf_counter(), self._admits(signature)
        version = build(is_kept)
        if is_kept:
            self._compile_seconds = perf_counter() - start
            self.keep(signature, version)
        start = perf_counter()
        result = call(version, is_kept)
        if not is_kept:
            self._arrays_may_pay = perf_counter() - start < self._compile_seconds
        elif perf_counter() - start > _LONGEST_LOOP:
            ops = version.program.walk()
            self._arrays_may_pay &= not any(op.definition.is_loop for op in ops)
        return result

    def _admits(self, signature: Hashable) -> bool:
        seen = self._sightings.pop(signature, 0) + 1
        needed = 2 if len(self._kept) < _MOST_VERSIONS else _SIGHTINGS_TO_EVICT
        if seen >= needed or len(self._kept) < _AT_FIRST_SIGHT or not self._arrays_may_pay:
            return True
        if len(self._sightings) >= _MOST_REMEMBERED:
            self._sightings.clear()
        self._sightings[signature] = seen
        return False
