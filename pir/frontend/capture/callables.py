"""Checking that a user's function is callable, and accepts the arguments that it will get."""

from __future__ import annotations

import inspect
from collections.abc import Callable, Mapping, Sequence
from typing import Any

from pir.core.diagnostics.errors import CallError, Error
from pir.core.program import Program

Function = Callable[..., Any]


def require_callable(function: Any, caller: str) -> None:
    if not callable(function):
        hint = "for a program, use pir.compile" if isinstance(function, Program) else None
        raise Error(f"{caller} takes a function, not {type(function).__name__}", hint=hint)


def require_takes(function: Any, what: str, count: int, example: str) -> None:
    """For a function that pir will call with `count` arguments."""
    if not callable(function):
        raise Error(f"{what} must be a function", hint=f"write {example}")
    signature = signature_of(function, follow_wrapped=False)
    if _binding_error(signature, range(count), {}):
        problem = f"{what} takes {signature}, but it is called with {count} arguments"
        raise Error(problem, hint=f"write {example}")


def require_fit(function: Function, args: Sequence[Any], kwargs: Mapping[str, Any]) -> None:
    """Check the user's own call, which Python would otherwise reject from deep inside pir."""
    if problem := _binding_error(signature := signature_of(function), args, kwargs):
        name = getattr(function, "__name__", "the function")
        takes = f"it takes ({', '.join(signature.parameters)})"
        raise CallError(f"in this call of {name}: {problem}", hint=takes) from None


def signature_of(function: Function, follow_wrapped: bool = True) -> inspect.Signature:
    """A builtin may have none, and then takes anything."""
    try:
        return inspect.signature(function, follow_wrapped=follow_wrapped)
    except (TypeError, ValueError):
        return inspect.signature(lambda *args, **kwargs: None)


def _binding_error(
    signature: inspect.Signature, args: Sequence[Any], kwargs: Mapping[str, Any]
) -> str:
    try:
        signature.bind(*args, **kwargs)
    except TypeError as error:
        return str(error)
    return ""
