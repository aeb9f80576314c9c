"""Refusing what is no function, or a function that does not take the arguments that it gets."""

from __future__ import annotations

import inspect
from collections.abc import Callable, Mapping, Sequence
from typing import Any

from pir.core.diagnostics.errors import CallError, Error
from pir.core.program import Program

Function = Callable[..., Any]


def require_callable(function: Any, taker: str) -> None:
    if not callable(function):
        hint = "for a program, use pir.compile" if isinstance(function, Program) else None
        raise Error(f"{taker} takes a function, not {type(function).__name__}", hint=hint)


def require_takes(function: Any, what: str, count: int, example: str) -> None:
    """For a function that pir will call with `count` arguments."""
    if not callable(function):
        raise Error(f"{what} must be a function", hint=f"write {example}")
    signature = signature_of(function, follow_wrapped=False)
    if _misfit(signature, range(count), {}):
        problem = f"{what} takes {signature}, but it is called with {count} arguments"
        raise Error(problem, hint=f"write {example}")


def require_fit(function: Function, args: Sequence[Any], kwargs: Mapping[str, Any]) -> None:
    """For the user's own call, about which Python would complain from deep inside pir."""
    if problem := _misfit(signature := signature_of(function), args, kwargs):
        name = getattr(function, "__name__", "the function")
        takes = f"it takes ({', '.join(signature.parameters)})"
        raise CallError(f"in this call of {name}: {problem}", hint=takes) from None


def signature_of(function: Function, follow_wrapped: bool = True) -> inspect.Signature:
    """A builtin may have none, and then takes anything."""
    try:
        return inspect.signature(function, follow_wrapped=follow_wrapped)
    except (TypeError, ValueError):
        return inspect.signature(lambda *args, **kwargs: None)


def _misfit(signature: inspect.Signature, args: Sequence[Any], kwargs: Mapping[str, Any]) -> str:
    try:
        signature.bind(*args, **kwargs)
    except TypeError as error:
        return str(error)
    return ""
