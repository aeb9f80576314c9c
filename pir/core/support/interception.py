"""How the front end sees the calls that a traced function makes into pir.

The function holds mutable tracers, and pir's own code only values. So each way into pir first
offers its call to `thread.intercept`, which is set only while the user's code is running.
"""

from __future__ import annotations

import functools
import threading
from collections.abc import Callable
from typing import Any, ParamSpec, TypeVar

P = ParamSpec("P")
R = TypeVar("R")


class _Thread(threading.local):
    #: The front end's state of the trace that is open.
    session: Any = None
    intercept: Callable[[Callable[..., Any], Any, Any], Any] | None = None

    def __reduce__(self) -> str:
        return "thread"  # cloudpickle copies a wrapper function with its globals


thread = _Thread()


def on_values(function: Callable[P, R]) -> Callable[P, R]:
    """For code that builds ops from values, and is called while the user's code is running."""

    @functools.wraps(function)
    def call(*args: P.args, **kwargs: P.kwargs) -> R:
        intercept, thread.intercept = thread.intercept, None
        try:
            return function(*args, **kwargs)
        finally:
            thread.intercept = intercept

    return call
