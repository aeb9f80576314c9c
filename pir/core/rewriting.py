"""Applying patterns until none matches."""

from __future__ import annotations

from collections import deque
from collections.abc import Iterator
from functools import lru_cache

from xdsl.ir import Block

from pir.core.definition import OpDef
from pir.core.errors import Error
from pir.core.operation import Op, ops_of, producer
from pir.core.pattern import Pattern
from pir.core.program import Program
from pir.core.terms import Misses

# Past either of these, patterns are taken to be undoing each other's work or growing without end.
_MOST_SWEEPS = 100
_MOST_REWRITES_PER_OP = 20
_SPARE_REWRITES = 1000


class PatternSet:
    """Patterns as one pass. Sets add up with `+`.

    Ops are visited in program order, so of two overlapping matches the one with the earlier root
    wins. At one root, the pattern with more ops goes first, and then the one listed first.
    """

    def __init__(self, *patterns: Pattern) -> None:
        if strays := [pattern for pattern in patterns if not isinstance(pattern, Pattern)]:
            raise Error(f"{strays[0]!r} is not a pattern", hint="decorate it with @rewrite(...)")
        self.patterns = patterns
        self.__name__ = "+".join(pattern.name for pattern in patterns)
        self._rooted_at = lru_cache(maxsize=4096)(self._find_rooted_at)

    def __add__(self, other: PatternSet) -> PatternSet:
        return PatternSet(*self.patterns, *other.patterns)

    def __call__(self, program: Program) -> int:
        """Rewrite `program` until nothing matches, and return how many matches were replaced."""
        allowed = _SPARE_REWRITES + _MOST_REWRITES_PER_OP * sum(1 for _ in program.walk())
        count, latest = 0, deque[tuple[Pattern, Op]](maxlen=8)
        for _ in range(_MOST_SWEEPS):
            count_before = count
            for applied in self._sweep(program.block):
                latest.append(applied)
                if (count := count + 1) > allowed:
                    break
            if count == count_before:
                return count
            if count > allowed:
                break
        names = ", ".join(sorted({pattern.name for pattern, _ in latest}))
        raise Error(
            f"rewriting does not settle: {names} still applied after {count} rewrites",
            hint="a replacement must not be matched again, by its own pattern or in a cycle",
        ).at(latest[-1][1])

    def _sweep(self, block: Block) -> Iterator[tuple[Pattern, Op]]:
        pending = ops_of(block)[::-1]
        while pending:
            op = pending.pop()
            if op.parent is not block:
                continue
            for inner in op.blocks:
                yield from self._sweep(inner)
            for pattern in self._candidates(op):
                if (built := pattern.apply(op, Misses())) is not None:
                    pending += reversed(built)
                    yield pattern, op
                    break

    def _candidates(self, op: Op) -> list[Pattern]:
        sources = [source.definition if (source := producer(x)) else None for x in op.inputs]
        return self._rooted_at(op.definition, *sources)

    def _find_rooted_at(self, definition: OpDef, *sources: OpDef | None) -> list[Pattern]:
        roots = ((pattern, pattern.outputs[0]) for pattern in self.patterns)
        fitting = (
            p for p, root in roots if root.accepts(definition) and root.accepts_sources(sources)
        )
        return sorted(fitting, key=lambda pattern: -pattern.size)
