"""The compilation cache of one program or function, and which signatures get exact code."""

from __future__ import annotations

from collections.abc import Callable, Collection, Hashable, Mapping
from typing import Generic, Protocol, TypeVar

from pir.core.ir.types import Shape
from pir.core.program import Program
from pir.interpreter.cache.buckets import Borrowed, Buckets
from pir.interpreter.cache.lru_cache import LruCache
from pir.interpreter.executor.executable import Executable
from pir.lowering.buckets.steadiness import steady_parts
from pir.lowering.places import CPUPlace, Place

# Limits that docs/performance.md states. They bound the time and memory that compiling takes.
_MAX_EXACT_SIZES, _MAX_VERSIONS = 32, 64
_MAX_BORROWERS, _MAX_BORROWED_BYTES = 1024, 256 << 20


class _Version(Protocol):
    @property
    def executable(self) -> Executable | Borrowed: ...


Version = TypeVar("Version", bound=_Version)


class Policy:
    """Which code a call gets. Exact code, buckets and array kernels may each round differently.

    So no answer ever changes: not with time or use, nor when a version is evicted or traced again,
    nor when threads ask at once.
    """

    def __init__(self) -> None:
        self._sizes: list[Hashable] = []
        self._steady: list[frozenset[Hashable]] = []

    def is_exact(self, sizes: Hashable) -> bool:
        if len(self._sizes) < _MAX_EXACT_SIZES and sizes not in self._sizes:
            self._sizes.append(sizes)
        return sizes in self._sizes[:_MAX_EXACT_SIZES]

    def steady(self, samples: Collection[Program]) -> frozenset[Hashable]:
        """What buckets treat as constant: whatever the first `samples` had in common."""
        if not self._steady:
            self._steady.append(steady_parts(samples))
        return self._steady[0]


class Versions(Generic[Version]):
    """The first sizes get exact code. Later ones borrow that of a bucket, or use array kernels."""

    def __init__(self, policy: Policy) -> None:
        self._policy, self._buckets = policy, Buckets()
        # Separate caches, so that a stream of new sizes evicts no exact code.
        self.exact = LruCache[Version](_MAX_VERSIONS)
        self._others = LruCache[Version](_MAX_VERSIONS)
        self._borrowers = LruCache[Version](_MAX_BORROWERS, _MAX_BORROWED_BYTES)

    @property
    def kept(self) -> list[Version]:
        return [*self.exact.items, *self._others.items, *self._borrowers.items]

    def get(self, key: Hashable) -> Version | None:
        return self.exact.get(key) or self._borrowers.get(key) or self._others.get(key)

    def add(self, key: Hashable, sizes: Hashable, build: Callable[[bool], Version]) -> Version:
        """Keep what `build(is_exact)` makes. Calls that look alike must have equal `sizes`."""
        if self._policy.is_exact(sizes):
            return self.exact.keep(key, build(True))
        version = build(False)
        if isinstance(version.executable, Borrowed):
            return self._borrowers.keep(key, version, version.executable.nbytes)
        return self._others.keep(key, version)

    def borrow(
        self, program: Program, shapes: Mapping[str, Shape], place: Place, native: bool
    ) -> Borrowed | None:
        if not (native and place == CPUPlace()):
            return None
        samples = [each.executable.program for each in self.exact.items] or [program]
        return self._buckets.borrow(program, shapes, self._policy.steady(samples))
