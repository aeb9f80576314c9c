"""`pir.compile`: the whole pipeline behind an `InterpreterCore`."""

from __future__ import annotations

from collections.abc import Sequence
from functools import cached_property, partial
from typing import Any, NamedTuple, TypeAlias

from pir.core.ir.types import Array, Shape
from pir.core.operation import has_loop
from pir.core.program import Program
from pir.interpreter.cache.buckets import Borrowed
from pir.interpreter.cache.versions import Policy, Versions
from pir.interpreter.core import InterpreterCore
from pir.interpreter.executor.executable import Executable
from pir.interpreter.scope import Scope
from pir.lowering.pipeline import lower
from pir.lowering.places import Place, as_place

_Shapes: TypeAlias = tuple[tuple[str, Shape], ...]  # of the feeds that have dynamic sizes


class _Version(NamedTuple):
    executable: Executable | Borrowed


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
        self._versions, self._has_loop = Versions[_Version](Policy()), has_loop(self._source.block)
        if not self._dynamic:
            self._versions.exact.keep((), self._build((), is_exact=True))

    def _shapes(self, arrays: Sequence[Array]) -> _Shapes:
        return tuple((name, arrays[k].shape) for k, name in self._dynamic.items() if arrays)

    def _lowered(self, shapes: _Shapes) -> Program:
        return lower(self._source, dict(shapes), self._place, self._native)

    @cached_property
    def _for_any_shapes(self) -> Executable:
        return Executable(lower(self._source, {}, self._place, native=False))

    def _build(self, shapes: _Shapes, is_exact: bool) -> _Version:
        if is_exact:
            return _Version(Executable(self._lowered(shapes)))
        if not (self._has_loop and self._native):
            return _Version(self._for_any_shapes)
        borrowed = self._versions.borrow(self._source, dict(shapes), self._place, self._native)
        return _Version(borrowed or Executable(self._lowered(shapes)))

    def _program_for(self, arrays: Sequence[Array]) -> Program:
        kept = self._versions.exact.get(shapes := self._shapes(arrays))
        return self._lowered(shapes) if kept is None else kept.executable.program

    def _run(self, arrays: Sequence[Array]) -> tuple[Array, ...]:
        shapes, versions = self._shapes(arrays), self._versions
        version = versions.get(shapes) or versions.add(shapes, shapes, partial(self._build, shapes))
        executable = version.executable
        self._latest = executable.strict
        return executable(self._placed(arrays, executable.device))


def compile(
    program: Program, place: Place | None = None, native: bool = True, scope: Scope | None = None
) -> InterpreterCore:
    """Optimise and lower a copy of `program`. With `native`, all that can be is machine code."""
    return _CompiledCore(program, as_place(place), native, scope)
