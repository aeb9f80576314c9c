"""The compiled versions of one program or function, and which new signatures get one."""

from __future__ import annotations

from collections.abc import Callable, Hashable, Mapping
from dataclasses import dataclass
from functools import cached_property
from time import perf_counter
from typing import Generic, Protocol, TypeVar

from pir.core.program import Program
from pir.core.types import Shape
from pir.interpreter.bounded import Bounded
from pir.interpreter.buckets import Borrowed, Buckets
from pir.interpreter.executable import Executable
from pir.lowering.places import CPUPlace, Place

_MOST_VERSIONS, _AT_FIRST_SIGHT = 64, 8
_MOST_BORROWERS = 1024


class _Version(Protocol):
    @property
    def executable(self) -> Executable | Borrowed: ...


Version = TypeVar("Version", bound=_Version)
Result = TypeVar("Result")


@dataclass
class _Borrower(Generic[Version]):
    version: Version | None = None  # one that is too heavy to keep is built for each call
    seconds: float = 0.0  # that its calls have taken


class Versions(Generic[Version]):
    """The first signatures get code of their own, and later ones have to earn it.

    Until then they borrow the code of a bucket, or else run on array kernels.
    """

    def __init__(self) -> None:
        self.exact = Bounded[Version](_MOST_VERSIONS)
        self._borrowers = Bounded[_Borrower[Version]](_MOST_BORROWERS)
        self._compile_seconds = 0.0

    @property
    def kept(self) -> list[Version]:
        return [*self.exact.items, *(x.version for x in self._borrowers.items if x.version)]

    def get(self, signature: Hashable) -> Version | None:
        if (version := self.exact.get(signature)) is not None:
            return version
        borrower = self._borrowers.get(signature)
        return borrower.version if borrower else None

    def has_run(self, signature: Hashable) -> bool:
        """Whether it has before, without code of its own."""
        borrower = self._borrowers.get(signature)
        return borrower is not None and borrower.seconds > 0

    @cached_property
    def _buckets(self) -> Buckets:
        return Buckets([each.executable.program for each in self.exact.items])

    def borrow(
        self, program: Program, shapes: Mapping[str, Shape], place: Place, native: bool
    ) -> Borrowed | None:
        return self._buckets.borrow(program, shapes) if native and place == CPUPlace() else None

    def run(
        self,
        signature: Hashable,
        build: Callable[[bool], Version],
        call: Callable[[Version], Result],
    ) -> Result:
        """`call` the version at hand, or else the one that `build(is_exact)` makes."""
        if (version := self.exact.get(signature)) is not None:
            return call(version)
        borrower = self._borrowers.get(signature) or _Borrower[Version]()
        start, price = perf_counter(), self._compile_seconds * self.exact.reluctance
        if borrower.seconds > price or len(self.exact) < _AT_FIRST_SIGHT:
            version = self.exact.keep(signature, build(True))
            self._compile_seconds = perf_counter() - start
            self._borrowers.drop(signature)
            return call(version)
        version = self._borrowers.keep(signature, borrower).version or build(False)
        if isinstance(version.executable, Borrowed) and version.executable.is_light:
            borrower.version, start = version, perf_counter()
        result = call(version)
        borrower.seconds += perf_counter() - start
        return result
