"""Tracebacks that end at the user's line. With PIR_FULL_TRACEBACKS=1 they keep pir's frames."""

from __future__ import annotations

import functools
import inspect
import os
from collections.abc import Callable
from types import CodeType, FunctionType, TracebackType
from typing import Any, ParamSpec, TypeVar, cast

from pir.core.diagnostics.errors import CallError, Error, is_raised_by_program
from pir.core.diagnostics.location import is_users
from pir.core.support.interception import thread

P = ParamSpec("P")
R = TypeVar("R")


def shorten(error: BaseException, is_meant: bool = False) -> None:
    """Drop pir's frames. Follow this with a bare `raise`, which adds no frame of its own.

    An exception that pir did not mean to raise is a fault in pir, so it keeps its last frames.
    """
    if os.environ.get("PIR_FULL_TRACEBACKS"):
        return
    entries, entry = [], error.__traceback__
    while entry is not None:
        entries.append(entry)
        entry = entry.tb_next
    may_be_a_fault = not (is_meant or isinstance(error, Error | MemoryError | KeyboardInterrupt))
    may_be_a_fault &= not is_raised_by_program(error)
    kept = None
    for entry in reversed(entries):
        frame = entry.tb_frame
        if kept and _is_part_of(kept.tb_frame.f_code, frame.f_code):
            continue
        if is_users(frame) or (may_be_a_fault and frame.f_globals is not globals()):
            kept = TracebackType(kept, frame, entry.tb_lasti, entry.tb_lineno)
            may_be_a_fault &= not is_users(frame)
    error.__traceback__ = kept
    if isinstance(error, Error) and error.__cause__ not in (None, error):
        shorten(error.__cause__)


def _is_part_of(inner: CodeType, outer: CodeType) -> bool:
    """The body of a converted loop or branch is a function with the name of the one around it."""
    parts = (x for x in outer.co_consts if isinstance(x, CodeType))
    is_named_alike = inner.co_qualname == outer.co_qualname
    return is_named_alike and any(x is inner or _is_part_of(inner, x) for x in parts)


def reject_call(error: BaseException, function: Callable[..., Any]) -> None:
    """Raise `CallError` if `error`, just caught, means that `function` could not even start."""
    if type(error) is TypeError and error.__traceback__ and not error.__traceback__.tb_next:
        problem = str(error).replace(function.__qualname__ + "()", "it")
        names = (name for name in inspect.signature(function).parameters if name != "self")
        raise CallError(problem, hint=f"it takes ({', '.join(names)})") from None


def public(function: Callable[P, R]) -> Callable[P, R]:
    """Mark a way into pir, at which tracebacks are cut."""

    @functools.wraps(function)
    def call(*args: P.args, **kwargs: P.kwargs) -> R:
        try:
            if thread.intercept:
                return cast(R, thread.intercept(call, args, kwargs))
            try:
                return function(*args, **kwargs)
            except TypeError as error:
                reject_call(error, function)
                raise
        except BaseException as error:
            shorten(error)
            raise

    return call


def publish(namespace: dict[str, Any]) -> None:
    """Make each function that a module exports `public`, and a member of that module."""
    for name in namespace.get("__all__", namespace):
        if isinstance(member := namespace[name], FunctionType) and not name.startswith("_"):
            namespace[name] = call = public(member)
            call.__module__, call.__qualname__ = namespace["__name__"], name
