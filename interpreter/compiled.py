"""`pir.compile`: the whole pipeline behind an `InterpreterCore`."""

from __future__ import annotations

from collections.abc import Sequence
from functools import lru_cache
from typing import Any

from pir.core.program import Program
from pir.core.types import Array, Shape
from pir.interpreter.core import InterpreterCore
from pir.interpreter.executable import Executable
from pir.interpreter.scope import Scope
from pir.lowering.pipeline import lower
from pir.lowering.places import Place, as_place

MOST_SIGNATURES = 64  # compiled versions kept of one program or function


class _CompiledCore(InterpreterCore):
    """Lowers its `pd_op` program once for each combination of dynamic sizes that it is fed."""

    def __init__(self, program: Program, place: Place, native: bool, scope: Scope | None) -> None:
        self._place, self._native = place, native
        super().__init__(program, scope)

    def __reduce__(self) -> tuple[Any, ...]:
        return _CompiledCore, (self._source, self._place, self._native, self.scope)

    def _prepare(self) -> None:
        feeds = self._source.feeds.items()
        self._dynamic = {k: name for k, (name, x) in enumerate(feeds) if not x.type.is_static}
        # Bound to locals, since a cycle through `self` would keep the weights alive.
        source, place, native = self._source, self._place, self._native
        names = self._dynamic.values()

        @lru_cache(maxsize=MOST_SIGNATURES)
        def compiled(*shapes: Shape) -> Executable:
            return Executable(lower(source, dict(zip(names, shapes)), place, native))

        self._compiled = compiled
        if not self._dynamic:
            compiled()

    def _executable_for(self, arrays: Sequence[Array]) -> Executable:
        return self._compiled(*(arrays[k].shape for k in self._dynamic if arrays))


def compile(
    program: Program, place: Place | None = None, native: bool = True, scope: Scope | None = None
) -> InterpreterCore:
    """Optimise and lower a copy of `program`. With `native`, all that can be is machine code."""
    return _CompiledCore(program, as_place(place), native, scope)
