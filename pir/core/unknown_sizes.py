"""Keeps the -1 that a value's shape has for a dynamic size from being taken for that size."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, NoReturn

from pir.core.errors import TracedValueError


def _refuse(*operands: Any) -> NoReturn:
    raise TracedValueError(
        "this size is dynamic, so `shape` and `size` have -1 in its place",
        hint="np.size(x) and np.size(x, axis) count when the program runs",
    )


def _staying_unknown(*operators: Callable[..., Any]) -> list[Callable[..., Any]]:
    def guard(operator: Callable[..., Any]) -> Callable[..., Any]:
        def apply(*operands: Any) -> Any:
            if isinstance(operands[-1], float):
                _refuse()
            result = operator(*operands)
            return result if result is NotImplemented else UnknownSize(result)

        return apply

    return list(map(guard, operators))


class UnknownSize(int):
    """It compares and prints as its number, but neither it nor what is made of it is an operand."""

    __add__, __sub__, __mul__ = _staying_unknown(int.__add__, int.__sub__, int.__mul__)
    __radd__, __rsub__, __rmul__ = _staying_unknown(int.__radd__, int.__rsub__, int.__rmul__)
    __floordiv__, __mod__, __neg__ = _staying_unknown(int.__floordiv__, int.__mod__, int.__neg__)
    __rfloordiv__, __rmod__ = _staying_unknown(int.__rfloordiv__, int.__rmod__)
    __truediv__ = __rtruediv__ = __pow__ = __rpow__ = __float__ = _refuse


def guarded(size: int) -> int:
    return size if size >= 0 else UnknownSize(size)


def require_known(x: Any) -> None:
    if type(x) is UnknownSize:
        _refuse()
