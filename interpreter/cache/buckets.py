"""Native code that all the signatures with nearly the same sizes share."""

from __future__ import annotations

from collections.abc import Collection, Hashable, Mapping, Sequence
from dataclasses import dataclass

from pir.core.diagnostics.location import describe
from pir.core.ir.types import Array, Shape
from pir.core.program import Program
from pir.interpreter.cache.lru_cache import LruCache
from pir.interpreter.executor.executable import Executable, fingerprint
from pir.lowering.buckets.capacities import cut_to, filled_to
from pir.lowering.buckets.rewriting import Fit, bucketed
from pir.lowering.pipeline import lower
from pir.lowering.places import CPUPlace

_MAX_BUCKETS = 64


@dataclass
class Borrowed:
    """Runs one signature on the code of its bucket, and is called like an `Executable`."""

    executable: Executable
    fit: Fit
    device = None

    @property
    def program(self) -> Program:
        return self.executable.program

    def strict(self, *arrays: Array) -> None:
        """There is no short way in, since the arrays have to be padded."""

    @property
    def nbytes(self) -> int:
        """What it keeps alive, which includes its bucket once that is evicted."""
        return self.executable.nbytes + sum(x.nbytes for x in self.fit.lifted)

    def __call__(self, arrays: Sequence[Array]) -> tuple[Array, ...]:
        capacities, lifted, shapes = self.fit
        results = self.executable([*map(filled_to, arrays, capacities), *lifted])
        return tuple(map(cut_to, results, shapes))


class Buckets:
    """The compiled buckets of one function."""

    def __init__(self) -> None:
        self._compiled = LruCache[Executable](_MAX_BUCKETS)

    def borrow(
        self, program: Program, shapes: Mapping[str, Shape], steady: Collection[Hashable]
    ) -> Borrowed | None:
        if (found := bucketed(program, shapes, steady)) is None:
            return None
        padded, fit = found
        # Some ops bear the line of the call, which is not worth a compile. Errors need theirs.
        blamed = (describe(op.location) for op in padded.walk() if op.definition.can_raise(op))
        executable = self._compiled.get(key := (fingerprint(padded, locations=False), *blamed))
        if executable is None:
            executable = self._compiled.keep(key, Executable(lower(padded, {}, CPUPlace(), True)))
        return Borrowed(executable, fit)
