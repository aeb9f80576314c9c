"""What is being inspected: a function with its arguments, or a program with its feed."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, cast

from pir.core.diagnostics.errors import Error
from pir.core.ir.types import Array
from pir.core.operation import Op
from pir.core.program import Program
from pir.core.rewrite.passes import Observer
from pir.dialects import pd_kernel
from pir.frontend.jit import Jitted, jit
from pir.interpreter import InterpreterCore, Scope
from pir.interpreter.executor.feeds import check_names, conform
from pir.lowering.pipeline import lower
from pir.lowering.places import CPUPlace, Place, as_place


@dataclass(frozen=True)
class Subject:
    program: Program
    feed: Mapping[str, Any] | None
    scope: Scope | None = None
    place: Place = field(default_factory=CPUPlace)
    native: bool = True
    #: Converts the fetches to what the function or the program returns.
    pack: Callable[[dict[str, Array]], Any] = dict

    @staticmethod
    def of(
        thing: Any,
        args: Sequence[Any],
        kwargs: Mapping[str, Any],
        native: bool | None = None,
        place: Place | None = None,
        scope: Scope | None = None,
    ) -> Subject:
        """A function under `jit` brings its own settings, unless others are given."""
        if isinstance(thing, Program | InterpreterCore):
            found = _of_program(thing, *args, **kwargs)
        elif callable(thing):
            found = _of_function(thing if isinstance(thing, Jitted) else jit(thing), args, kwargs)
        else:
            raise Error(f"expected a function, a Program or a core, not {type(thing).__name__}")
        given = {"native": native, "place": place and as_place(place), "scope": scope}
        chosen: dict[str, Any] = {name: x for name, x in given.items() if x is not None}
        return replace(found, **chosen)

    @property
    def is_lowered(self) -> bool:
        return pd_kernel.is_lowered(self.program.block)

    def lowered(
        self, program: Program, after_each: Observer = lambda name, program: None
    ) -> Program:
        """Lower `program`, a copy of the subject's, with the sizes of the feed."""
        program.verify()
        if self.is_lowered:
            return program
        shapes = {}
        if self.feed is not None:
            feeds = {name: cast(Op, x.op) for name, x in program.feeds.items()}
            check_names(self.feed, feeds)
            shapes = {name: conform(self.feed[name], op).shape for name, op in feeds.items()}
        return lower(program, shapes, self.place, self.native, after_each)

    def runner(self, kernels: Program) -> Callable[[], Any]:
        """Each run starts from the subject's parameters, and leaves them as they are."""
        core = InterpreterCore(
            kernels, Scope(self.scope) if isinstance(self.scope, Scope) else self.scope
        )
        parameters = dict(core.scope.arrays)

        def run() -> Any:
            core.scope.arrays.update(parameters)
            return self.pack(core.run(self.feed))

        return run


def _of_function(function: Jitted, args: Sequence[Any], kwargs: Mapping[str, Any]) -> Subject:
    traced, feed, place, native = function.staged(args, kwargs)
    build = traced.results.build
    return Subject(traced.program, feed, None, place, native, lambda x: build(x.values()))


def _of_program(
    thing: Program | InterpreterCore, /, feed: Any = None, *extra: Any, **named: Any
) -> Subject:
    if extra or named:
        raise Error("a program takes one feed", hint='pass {"name": array, ...}')
    if isinstance(thing, Program):
        return Subject(thing, feed)
    return Subject(thing.kernel_program(feed), feed, thing.scope)
