"""Applying patterns until none matches."""

from __future__ import annotations

from collections import deque
from collections.abc import Iterator
from functools import lru_cache

from xdsl.ir import Block

from pir.core.building.value import Value
from pir.core.definition import OpDef
from pir.core.diagnostics.errors import Error
from pir.core.operation import Op, count_ops, ops_of, producer
from pir.core.program import Program
from pir.core.rewrite.pattern import Pattern
from pir.core.rewrite.terms import Misses

# Past this many, patterns are taken to be undoing each other's work or growing without end.
_MAX_REWRITES_PER_OP = 20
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

    def __repr__(self) -> str:
        return f"<patterns {self.__name__}>"

    def __add__(self, other: PatternSet) -> PatternSet:
        return PatternSet(*self.patterns, *other.patterns)

    def explain(self, at: Op | Value) -> str:
        """A line for each pattern: whether it applies at an op, or why not."""
        return "\n".join(pattern.explain(at) for pattern in self.patterns)

    def __call__(self, program: Program, *, most_rewrites: int = 0) -> int:
        """Rewrite `program` until nothing matches, and return how many matches were replaced.

        It is an error to need more than `most_rewrites`, which by default grows with the program.
        """
        size = count_ops(program.block)
        allowed = most_rewrites or _SPARE_REWRITES + _MAX_REWRITES_PER_OP * size
        count, latest = 0, deque[str](maxlen=8)
        for count, (pattern, op) in enumerate(self._rewrites(program.block), start=1):
            latest.append(pattern.name)
            if count > allowed:
                raise Error(
                    f"rewriting does not converge: {', '.join(sorted(set(latest)))} still applied "
                    f"after {allowed} rewrites",
                    hint="a replacement must not be matched again, by its own pattern or in a "
                    "cycle; if it only takes long, raise the option most_rewrites",
                ).at(op)
        return count

    def _rewrites(self, block: Block) -> Iterator[tuple[Pattern, Op]]:
        """A rewrite may free the intermediate of a match above it, which the next sweep finds."""
        while first := next(sweep := self._sweep(block), None):
            yield first
            yield from sweep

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
                    pending += [op, *reversed(built)]  # a loop may stay, and be simpler now
                    yield pattern, op
                    break

    def _candidates(self, op: Op) -> list[Pattern]:
        sources = [source.definition if (source := producer(x)) else None for x in op.inputs]
        return self._rooted_at(op.definition, *sources)

    def _find_rooted_at(self, definition: OpDef, *sources: OpDef | None) -> list[Pattern]:
        def fits(pattern: Pattern) -> bool:
            roots = (form[0] for form in pattern.forms)
            return any(x.accepts(definition) and x.accepts_sources(sources) for x in roots)

        return sorted(filter(fits, self.patterns), key=lambda pattern: -pattern.size)
