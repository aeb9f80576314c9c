"""What a pass is, and every pass by name."""

from __future__ import annotations

import difflib
import inspect
import re
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial
from typing import Any, TypeAlias, TypeVar, overload

from pir.core.building.builder import fresh_state
from pir.core.diagnostics.errors import Error
from pir.core.program import Program
from pir.core.rewrite.greedy_driver import PatternSet
from pir.core.rewrite.pattern import Pattern
from pir.core.support.gc_pause import gc_paused

# Rewrites a program in place, takes its options by keyword, and may return how much it changed.
Pass: TypeAlias = Callable[..., int | None]
# Called after each pass with its name and the program, which it must not change.
Observer: TypeAlias = Callable[[str, Program], object]
SomePass = TypeVar("SomePass", bound=Pass | Pattern)

PASSES: dict[str, Pass] = {}


@overload
def register_pass(function: SomePass, name: str | None = None) -> SomePass: ...
@overload
def register_pass(*, name: str) -> Callable[[SomePass], SomePass]: ...
def register_pass(function: Any = None, name: str | None = None) -> Any:
    """Decorate `function(program, *, option=default)`, or a pattern, to make it a pass.

    It goes by its own name unless one is given. A user's pass may be registered again, as when a
    notebook cell runs twice.
    """
    if function is None:
        return partial(register_pass, name=name)
    run = as_function(function)
    name = name or getattr(run, "__name__", "")
    if not callable(run) or not re.fullmatch(r"[A-Za-z_][\w-]*", name, re.ASCII):
        raise Error(
            f"cannot register {function!r} under the name {name!r}",
            hint='write @pir.register_pass, or @pir.register_pass(name="name")',
        )
    if name in PASSES and _is_built_in(PASSES[name]):
        raise Error(f"{name} is one of pir's own passes", hint="choose another name")
    PASSES[name] = run
    return function


def as_function(item: Any) -> Any:
    """A pattern as a pass, and anything else as it is."""
    return PatternSet(item) if isinstance(item, Pattern) else item


def _is_built_in(function: Pass) -> bool:
    return inspect.isfunction(function) and function.__module__.startswith("pir.")


def pass_named(name: str) -> Pass:
    if name not in PASSES:
        close = difflib.get_close_matches(name, PASSES, n=1)
        hint = f"did you mean {close[0]}?" if close else f"use one of {', '.join(sorted(PASSES))}"
        raise Error(f"there is no pass {name}", hint=hint)
    return PASSES[name]


@contextmanager
def compiling() -> Iterator[None]:
    """Work on a whole program, apart from any builder that is open."""
    with gc_paused(), fresh_state():
        yield
