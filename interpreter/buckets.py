"""Native code that all the signatures with nearly the same sizes share."""

from __future__ import annotations

from collections.abc import Collection, Hashable, Mapping, Sequence
from dataclasses import dataclass

from pir.core.location import describe
from pir.core.program import Program
from pir.core.types import Array, Shape
from pir.interpreter.bounded import Bounded
from pir.interpreter.executable import Executable, fingerprint
from pir.lowering.buckets.capacities import cut_to, filled_to
from pir.lowering.buckets.rewriting import Fit, bucketed
from pir.lowering.buckets.steadiness import steady_parts
from pir.lowering.pipeline import lower
from pir.lowering.places import CPUPlace

_MOST_BUCKETS, _MOST_REMEMBERED = 64, 1024
_ON_TRUST = 16  # a program that differs by more than sizes has a new bucket every time
_LIGHT_BYTES = 1 << 16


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
        """There is no short way in, so that calls are counted."""

    @property
    def is_light(self) -> bool:
        """Whether many like it can be kept."""
        return sum(x.nbytes for x in self.fit.lifted) <= _LIGHT_BYTES

    def __call__(self, arrays: Sequence[Array]) -> tuple[Array, ...]:
        capacities, lifted, shapes = self.fit
        results = self.executable([*map(filled_to, arrays, capacities), *lifted])
        return tuple(map(cut_to, results, shapes))


class Buckets:
    """`samples` are versions of one function, which show what changes from call to call."""

    def __init__(self, samples: Collection[Program]) -> None:
        self._steady = steady_parts(samples)
        self._compiled = Bounded[Executable](_MOST_BUCKETS)
        self._sightings = Bounded[int](_MOST_REMEMBERED)
        self._credit = _ON_TRUST  # each compile spends one, and each that is spared earns one

    def borrow(self, program: Program, shapes: Mapping[str, Shape]) -> Borrowed | None:
        if (found := bucketed(program, shapes, self._steady)) is None:
            return None
        padded, fit = found
        # Some ops bear the line of the call, which is not worth a compile. Errors need theirs.
        blamed = (describe(op.location) for op in padded.walk() if op.definition.can_raise(op))
        executable = self._compiled.get(key := (fingerprint(padded, locations=False), *blamed))
        if executable is not None:
            self._credit += 1
        elif self._admits(key):
            self._credit -= 1
            executable = self._compiled.keep(key, Executable(lower(padded, {}, CPUPlace(), True)))
        return None if executable is None else Borrowed(executable, fit)

    def _admits(self, key: Hashable) -> bool:
        """At once while there is credit and room, and otherwise when it comes back."""
        seen = self._sightings.keep(key, (self._sightings.get(key) or 0) + 1)
        if seen + (self._credit > 0) < 2 * self._compiled.reluctance:
            return False
        self._sightings.drop(key)
        return True
