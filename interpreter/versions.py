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
    version: Version
    seconds: float = 0.0  # that it has run for


class Versions(Generic[Version]):
    """The first signatures get code of their own, and later ones have to earn it.

    Until then they borrow the code of a bucket, or else run on array kernels.
    """

    def __init__(self) -> None:
        self.exact = Bounded[Version](_MOST_VERSIONS, _AT_FIRST_SIGHT)
        self._borrowers = Bounded[_Borrower[Version]](_MOST_BORROWERS)
        self._compile_seconds = 0.0

    @property
    def kept(self) -> list[Version]:
        return [*self.exact.items, *(borrower.version for borrower in self._borrowers.items)]

    def get(self, signature: Hashable) -> Version | None:
        borrower = self._borrowers.get(signature)
        return self.exact.get(signature) if borrower is None else borrower.version

    @cached_property
    def _buckets(self) -> Buckets:
        return Buckets([each.executable.program for each in self.exact.items])

    def borrow(
        self, program: Program, shapes: Mapping[str, Shape], place: Place, native: bool
    ) -> Borrowed | None:
        """Array kernels serve well enough without a loop, but can take a thousandfold with one."""
        has_loop = any(op.definition.is_loop for op in program.walk())
        is_worth_it = has_loop and native and place == CPUPlace()
        return self._buckets.borrow(program, shapes) if is_worth_it else None

    def run(
        self,
        signature: Hashable,
        build: Callable[[bool], Version],
        call: Callable[[Version], Result],
    ) -> Result:
        """`call` the version at hand, or else the one that `build(is_exact)` makes."""
        if (version := self.exact.get(signature)) is not None:
            return call(version)
        borrower, start = self._borrowers.get(signature), perf_counter()
        if self._has_earned_code(signature, borrower):
            version = self.exact.keep(signature, build(True))
            self._compile_seconds = perf_counter() - start
            self._borrowers.drop(signature)
            return call(version)
        if borrower is None:
            borrower = _Borrower(version := build(False))
            if isinstance(version.executable, Borrowed) and version.executable.is_light:
                self._borrowers.keep(signature, borrower)
        start = perf_counter()
        result = call(borrower.version)
        borrower.seconds += perf_counter() - start
        return result

    def _has_earned_code(self, signature: Hashable, borrower: _Borrower[Version] | None) -> bool:
        if borrower is None:
            return self.exact.admits(signature)
        return borrower.seconds > self._compile_seconds * self.exact.reluctance
