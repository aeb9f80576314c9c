"""Keeps the -1 that a value's shape has for a dynamic size from being taken for that size."""

from __future__ import annotations

from functools import total_ordering
from typing import Any, NoReturn

from pir.core.diagnostics.errors import TracedValueError


@total_ordering
class _UnknownSize:
    """It prints and compares as -1, and can stand in a shape that pir is given.

    It is no `int`, or `range` and the operators of `float` would take it unasked.
    """

    def __repr__(self) -> str:
        return "-1"

    def __hash__(self) -> int:
        return hash(-1)

    def __eq__(self, other: Any) -> Any:
        return other is self or other == -1

    def __lt__(self, other: Any) -> Any:
        return other is not self and other > -1

    def __reduce__(self) -> str:
        return "UNKNOWN_SIZE"

    def refuse(self, *operands: Any, **options: Any) -> NoReturn:
        raise TracedValueError(
            "this size is dynamic, so `shape` and `size` have -1 in its place",
            hint="np.size(x) and np.size(x, axis) count when the program runs",
        )

    __index__ = __float__ = __array_ufunc__ = __bool__ = __neg__ = refuse
    __add__ = __sub__ = __mul__ = __truediv__ = __floordiv__ = __mod__ = __pow__ = refuse
    __radd__ = __rsub__ = __rmul__ = __rtruediv__ = __rfloordiv__ = __rmod__ = __rpow__ = refuse


UNKNOWN_SIZE: Any = _UnknownSize()


def for_user(size: int) -> int:
    return size if size >= 0 else UNKNOWN_SIZE


def as_written(size: Any) -> Any:
    """An entry of a shape, with the plain -1 again."""
    return -1 if size is UNKNOWN_SIZE else size


def require_known(x: Any) -> None:
    if x is UNKNOWN_SIZE:
        x.refuse()
