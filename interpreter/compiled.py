"""`pir.compile`: the whole pipeline behind an `InterpreterCore`."""

from __future__ import annotations

from collections.abc import Sequence
from functools import cached_property, partial
from typing import Any

from pir.core.program import Program
from pir.core.types import Array, Shape
from pir.interpreter.core import InterpreterCore
from pir.interpreter.executable import Executable
from pir.interpreter.scope import Scope
from pir.interpreter.versions import Versions
from pir.lowering.pipeline import lower
from pir.lowering.places import Place, as_place


class _CompiledCore(InterpreterCore):
    """Lowers its `pd_op` program for the combinations of dynamic sizes that it is fed."""

    def __init__(self, program: Program, place: Place, native: bool, scope: Scope | None) -> None:
        self._place, self._native = place, native
        super().__init__(program, scope)

    def __reduce__(self) -> tuple[Any, ...]:
        return _CompiledCore, (self._source, self._place, self._native, self.scope)

    def _prepare(self) -> None:
        feeds = self._source.feeds.items()
        self._dynamic = {k: name for k, (name, x) in enumerate(feeds) if not x.type.is_static}
        self._versions = Versions[Executable]()
        if not self._dynamic:
            self._versions.keep((), self._lowered((), True))

    def _shapes(self, arrays: Sequence[Array]) -> tuple[Shape, ...]:
        return tuple(arrays[k].shape for k in self._dynamic if arrays)

    @cached_property
    def _for_any_shapes(self) -> Executable:
        return Executable(lower(self._source, {}, self._place, native=False))

    def _lowered(self, shapes: Sequence[Shape], is_kept: bool) -> Executable:
        if not is_kept:
            return self._for_any_shapes
        by_name = dict(zip(self._dynamic.values(), shapes))
        return Executable(lower(self._source, by_name, self._place, self._native))

    def _executable_for(self, arrays: Sequence[Array]) -> Executable:
        shapes = self._shapes(arrays)
        return self._versions.get(shapes) or self._lowered(shapes, True)

    def _run(self, arrays: Sequence[Array]) -> tuple[Array, ...]:
        shapes = self._shapes(arrays)
        build, call = partial(self._lowered, shapes), partial(self._call, arrays)
        return self._versions.run(shapes, build, call)


def compile(
    program: Program, place: Place | None = None, native: bool = True, scope: Scope | None = None
) -> InterpreterCore:
    """Optimise and lower a copy of `program`. With `native`, all that can be is machine code."""
    return _CompiledCore(program, as_place(place), native, scope)
