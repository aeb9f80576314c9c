"""The compilation cache of one program or function, and which sizes stay static in its versions."""

from __future__ import annotations

from collections.abc import Callable, Hashable
from functools import lru_cache
from typing import Generic, TypeAlias, TypeVar

from pir.core.ir.types import DYNAMIC, Shape
from pir.interpreter.cache.lru_cache import LruCache

# Limits that docs/performance.md states. They bound the time and memory that compiling takes.
_FIRST_EXACT, _MAX_EXACT, _MAX_VERSIONS = 3, 32, 64
MAX_ALWAYS_STATIC = 12  # a size that may put its tensor in registers

Shapes: TypeAlias = tuple[Shape, ...]
Version = TypeVar("Version")


class Policy:
    """Which code a call gets. Exact code, dynamic code and array kernels may round differently.

    So no answer ever changes: not with time or use, nor when a version is evicted or traced again,
    nor when threads ask at once.
    """

    def __init__(self) -> None:
        self._static: list[Shapes] = []
        self._patterns: list[Shapes] = []
        self._compiled: list[Hashable] = []
        #: The hashes of the signatures that turned out to need static sizes.
        self.needs_static: set[int] = set()
        self.generalised = lru_cache(1024)(self._generalised)

    def _generalised(self, shapes: Shapes) -> Shapes:
        """`shapes`, with the large sizes that keep changing made dynamic."""
        ranks = list(map(len, shapes))
        earlier = [x for x in self._static if list(map(len, x)) == ranks]
        pattern = shapes
        if len(earlier) >= _FIRST_EXACT and shapes not in earlier:
            pattern = tuple(map(_varying, shapes, zip(*earlier)))
        if pattern == shapes:
            if len(self._static) < _MAX_EXACT and shapes not in self._static:
                self._static.append(shapes)
            return shapes
        if not any(_fits(shapes, x) for x in self._patterns):
            self._patterns.append(pattern)
        return next(x for x in self._patterns if _fits(shapes, x))

    def is_among_first(self, sizes: Hashable) -> bool:
        """Later versions are compiled to native code only if they have a loop."""
        if len(self._compiled) < _MAX_EXACT and sizes not in self._compiled:
            self._compiled.append(sizes)
        return sizes in self._compiled[:_MAX_EXACT]


def _varying(shape: Shape, earlier: tuple[Shape, ...]) -> Shape:
    by_axis = zip(shape, zip(*earlier))
    return tuple(DYNAMIC if n > MAX_ALWAYS_STATIC and {*seen} != {n} else n for n, seen in by_axis)


def _fits(shapes: Shapes, pattern: Shapes) -> bool:
    pairs = (pair for both in zip(shapes, pattern) for pair in zip(*both))
    return list(map(len, shapes)) == list(map(len, pattern)) and all(
        size > MAX_ALWAYS_STATIC if wanted == DYNAMIC else size == wanted for size, wanted in pairs
    )


class Versions(Generic[Version]):
    def __init__(self, policy: Policy) -> None:
        self._policy = policy
        # Separate caches, so that a stream of new sizes does not evict the first versions.
        self._first = LruCache[Version](_MAX_VERSIONS)
        self._later = LruCache[Version](_MAX_VERSIONS)

    @property
    def kept(self) -> list[Version]:
        return [*self._first.items, *self._later.items]

    def get(self, key: Hashable) -> Version | None:
        return self._first.get(key) or self._later.get(key)

    def add(self, key: Hashable, sizes: Hashable, build: Callable[[bool], Version]) -> Version:
        """Keep what `build(is_among_first)` makes. Calls that look alike have equal `sizes`."""
        is_early = self._policy.is_among_first(sizes)
        return (self._first if is_early else self._later).keep(key, build(is_early))
