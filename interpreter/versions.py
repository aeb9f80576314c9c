"""The compiled versions of one program or function, and which new signatures get one."""

from __future__ import annotations

from collections import OrderedDict
from collections.abc import Callable, Hashable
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


class Versions(Generic[Version]):
    """Once signatures keep changing, a new one runs on array kernels, if that beats compiling."""

    def __init__(self) -> None:
        self.kept: OrderedDict[Hashable, Version] = OrderedDict()
        self._sightings: dict[Hashable, int] = {}
        self._compile_seconds = 0.0
        self._arrays_may_pay = True

    def run(
        self,
        signature: Hashable,
        build: Callable[[bool], Version],
        call: Callable[[Version, bool], Result],
    ) -> Result:
        """`call(version, is_kept)`, on the version at hand or else on `build(is_kept)`."""
        if (version := self.kept.pop(signature, None)) is not None:
            self.kept[signature] = version
            return call(version, True)
        start, is_kept = perf_counter(), self._admits(signature)
        version = build(is_kept)
        if is_kept:
            self.kept[signature], self._compile_seconds = version, perf_counter() - start
            if len(self.kept) > _MOST_VERSIONS:
                self.kept.popitem(last=False)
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
        needed = 2 if len(self.kept) < _MOST_VERSIONS else _SIGHTINGS_TO_EVICT
        if seen >= needed or len(self.kept) < _AT_FIRST_SIGHT or not self._arrays_may_pay:
            return True
        if len(self._sightings) >= _MOST_REMEMBERED:
            self._sightings.clear()
        self._sightings[signature] = seen
        return False
