"""Building that fails leaves the program as it was."""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence
from typing import Any, ParamSpec, TypeVar, cast

from xdsl.ir import SSAValue

from pir.core.building.builder import state
from pir.core.building.weak_scalar import unwrapped
from pir.core.diagnostics.errors import Error
from pir.core.diagnostics.tracebacks import reject_call, shorten
from pir.core.operation import Op, erase
from pir.core.support.interception import thread

P = ParamSpec("P")
R = TypeVar("R")


class transaction:
    """Collects the ops built inside it, and takes them out again if an exception ends it."""

    def __enter__(self) -> list[Op]:
        self._outer = state.journal
        self._built: list[Op] = []
        state.journal, self._earlier_changes = self._built, len(state.changes)
        return self._built

    def __exit__(self, kind: type[BaseException] | None, *exception: object) -> None:
        state.journal = self._outer
        if kind is not None:
            while len(state.changes) > self._earlier_changes:
                undo, _ = state.changes.pop()
                undo()
            discard(self._built)
        elif self._outer is not None:
            self._outer += self._built
        else:
            while state.changes:
                _, then = state.changes.pop()
                if then:
                    then()


def atomic(build: Callable[P, R], *, is_call_of_op: bool = False) -> Callable[P, R]:
    """Make a function that builds several ops leave none behind when it fails.

    The `__call__` of an op also lends its name to an error that names no op yet.
    The numbers of a loop that runs outside a trace reach the function as plain ones.
    """

    @functools.wraps(build)
    def build_all_or_nothing(*args: P.args, **kwargs: P.kwargs) -> R:
        if thread.intercept:
            return cast(R, thread.intercept(build_all_or_nothing, args, kwargs))
        plain, kwargs = unwrapped(args), cast(Any, {k: unwrapped(x) for k, x in kwargs.items()})
        try:
            with transaction():
                try:
                    return build(*plain, **kwargs)
                except TypeError as error:
                    reject_call(error, build)
                    raise
        except Error as error:
            if is_call_of_op and error.op_name is None:
                error.op_name = cast(Any, args[0]).name
            shorten(error)
            raise

    return build_all_or_nothing


def array_function(build: Callable[P, R]) -> Callable[P, R]:
    """`atomic`, and an error that names no op gets the name of the function that was called."""
    build_all_or_nothing = atomic(build)

    @functools.wraps(build)
    def named(*args: P.args, **kwargs: P.kwargs) -> R:
        try:
            return build_all_or_nothing(*args, **kwargs)
        except Error as error:
            if "." not in (error.op_name or ""):
                error.op_name = build.__name__
            shorten(error)
            raise

    return named


def undo_on_failure(undo: Callable[[], None], then: Callable[[], None] | None = None) -> None:
    """For a change to an older op. `then` runs once the outermost transaction has succeeded."""
    state.changes.append((undo, then))


def set_operands(
    op: Op, operands: Sequence[SSAValue], then: Callable[[], None] | None = None
) -> None:
    """A change that a failing transaction undoes."""
    before, op.operands = tuple(op.operands), operands

    def undo() -> None:
        if op.parent is not None:
            op.operands = before

    undo_on_failure(undo, then)


def discard(built: Sequence[Op]) -> None:
    for op in reversed(built):
        erase(op)


def prune(built: Sequence[Op], keep: Sequence[SSAValue], drafts: Sequence[Op] = ()) -> None:
    """Drop those of the ops just built that `keep` does not depend on.

    One with an effect stays, unless it is among the `drafts`, which were never meant to run.
    """
    kept, drafted = set(keep), set(drafts)
    for op in reversed(built):
        unused = not any(result.first_use or result in kept for result in op.results)
        acts = op.definition.has_effect and op not in drafted
        if unused and op.results and not acts and not op.regions:
            erase(op)
