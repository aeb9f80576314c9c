"""The stand-in for a traced array when a loop or branch runs outside a trace."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np


def _augmented(name: str) -> Callable[..., Any]:
    in_place, pure = getattr(np.ndarray, f"__i{name}__"), getattr(np.ndarray, f"__{name}__")
    return lambda self, other: (in_place if self.flags.writeable else pure)(self, other)


class ReadOnlyArray(np.ndarray[Any, Any]):
    """A view on which `a += 1` means `a = a + 1`, as on a traced value, so no copy is needed.

    NumPy gives a `copy()` this class too. That is writable, and behaves as any array does.
    """

    __iadd__, __isub__, __imul__, __imatmul__ = map(_augmented, ("add", "sub", "mul", "matmul"))
    __itruediv__, __ifloordiv__, __imod__ = map(_augmented, ("truediv", "floordiv", "mod"))
    __ipow__, __ilshift__, __irshift__ = map(_augmented, ("pow", "lshift", "rshift"))
    __iand__, __ior__, __ixor__ = map(_augmented, ("and", "or", "xor"))

    def __array_wrap__(self, array: Any, context: Any = None, return_scalar: bool = False) -> Any:
        """Arithmetic gives plain arrays and scalars."""
        return array[()] if return_scalar else array

    def __repr__(self) -> str:
        return repr(np.asarray(self))


def read_only(array: np.ndarray[Any, Any]) -> ReadOnlyArray:
    view = array.view(ReadOnlyArray)
    view.flags.writeable = False
    return view


def rewrapped(result: Any) -> Any:
    """Gives this class back to the views that an op such as `reshape` or `split` made of one."""
    if type(result) in (tuple, list):
        return type(result)(map(rewrapped, result))
    is_view = type(result) is np.ndarray and not result.flags.writeable
    return read_only(result) if is_view else result
