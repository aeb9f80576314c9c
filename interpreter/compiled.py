"""`pir.compile`: the whole pipeline behind an `InterpreterCore`."""

from __future__ import annotations

from collections.abc import Sequence
from functools import cached_property, lru_cache
from typing import Any

import numpy as np

from pir.core.ir.types import DYNAMIC, Array, Shape
from pir.core.operation import has_loop
from pir.core.program import Program
from pir.interpreter.cache.versions import Policy, Shapes, Versions
from pir.interpreter.core import InterpreterCore
from pir.interpreter.executor.executable import Executable
from pir.interpreter.scope import Scope
from pir.lowering.pipeline import lower, needs_static_sizes
from pir.lowering.places import CPUPlace, Place, as_place


class _CompiledCore(InterpreterCore):
    """Lowers its `pd_op` program for the sizes that it is fed."""

    def __init__(self, program: Program, place: Place, native: bool, scope: Scope | None) -> None:
        self._place, self._native = place, native
        super().__init__(program, scope)

    def __reduce__(self) -> tuple[Any, ...]:
        return _CompiledCore, (self._source, self._place, self._native, self.scope)

    def _prepare(self) -> None:
        feeds = self._source.feeds.items()
        self._dynamic = {k: name for k, (name, x) in enumerate(feeds) if not x.type.is_static}
        self._policy, self._has_loop = Policy(), has_loop(self._source.block)
        self._versions = Versions[Executable](self._policy)
        self._needs_static = lru_cache(64)(
            lambda x: needs_static_sizes(self._source, self._named(x))
        )
        if not self._dynamic:
            self._version(())

    def _named(self, shapes: Shapes) -> dict[str, Shape]:
        return dict(zip(self._dynamic.values(), shapes))

    def _shapes(self, arrays: Sequence[Array]) -> Shapes:
        """Those of the dynamic feeds, as the version for `arrays` has them."""
        shapes = tuple(arrays[k].shape for k in self._dynamic)
        if not (self._native and self._place == CPUPlace()):
            return shapes
        pattern = self._policy.generalised(shapes)
        return shapes if pattern == shapes or self._needs_static(pattern) else pattern

    def _lowered(self, shapes: Shapes) -> Program:
        return lower(self._source, self._named(shapes), self._place, self._native)

    @cached_property
    def _for_any_shapes(self) -> Executable:
        return Executable(lower(self._source, {}, self._place, native=False))

    def _version(self, shapes: Shapes) -> Executable:
        def build(is_among_first: bool) -> Executable:
            is_pattern = any(DYNAMIC in shape for shape in shapes)
            is_worth_it = is_among_first or is_pattern or (self._has_loop and self._native)
            return Executable(self._lowered(shapes)) if is_worth_it else self._for_any_shapes

        return self._versions.get(shapes) or self._versions.add(shapes, shapes, build)

    def _program_for(self, arrays: Sequence[Array]) -> Program:
        kept = self._versions.get(shapes := self._shapes(arrays) if arrays else ())
        return self._lowered(shapes) if kept is None else kept.program

    def _run(self, arrays: Sequence[Array]) -> tuple[Array, ...]:
        executable = self._version(shapes := self._shapes(arrays))
        strict = executable.strict

        def if_own(*arrays: Any) -> tuple[Array, ...] | None:
            """It would take other sizes too, but those have their own code."""
            are_arrays = all(type(arrays[k]) is np.ndarray for k in self._dynamic)
            return strict(*arrays) if are_arrays and self._shapes(arrays) == shapes else None

        self._latest = strict if executable.is_static else if_own
        return executable(self._placed(arrays, executable.device))


def compile(
    program: Program, place: Place | None = None, native: bool = True, scope: Scope | None = None
) -> InterpreterCore:
    """Optimise and lower a copy of `program`. With `native`, all that can be is machine code."""
    return _CompiledCore(program, as_place(place), native, scope)
