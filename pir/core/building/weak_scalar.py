"""The stand-in for a traced Python number when a loop or branch runs outside a trace."""

from __future__ import annotations

import math
import numbers
import operator
from collections.abc import Callable
from typing import Any, cast

import numpy as np

from pir.core.diagnostics.cycles import refuse_cycles

PYTHON_NUMBERS = (bool, int, float, complex)  # each promotes to the next


def unwrapped(x: Any) -> Any:
    """The plain form of each `WeakScalar`, also in sequences and slices."""
    kind = type(x)
    if kind is WeakScalar:
        return x._number
    if kind is slice:
        return slice(*unwrapped((x.start, x.stop, x.step)))
    if (kind is tuple or kind is list) and not _NEEDS_UNWRAPPING.isdisjoint(map(type, x)):
        try:
            items = list(map(unwrapped, x))
        except RecursionError:
            refuse_cycles(x, lambda item: item if type(item) in (tuple, list) else ())
            raise
        return x if all(map(operator.is_, items, x)) else kind(items)
    return x


def _call_unwrapped(function: Callable[..., Any], args: Any, kwargs: dict[str, Any]) -> Any:
    return function(*unwrapped(args), **{name: unwrapped(x) for name, x in kwargs.items()})


def _operator(apply: Callable[..., Any], *, reflected: bool = False) -> Callable[..., Any]:
    def method(*operands: Any) -> Any:
        operands = tuple(map(unwrapped, operands[::-1] if reflected else operands))
        if type(operands[0]) not in PYTHON_NUMBERS or type(operands[-1]) not in PYTHON_NUMBERS:
            return apply(*operands)
        try:
            result = apply(*operands)
        except (ZeroDivisionError, OverflowError):
            result = None
        if type(result) is complex and complex not in map(type, operands):
            result = None
        if result is None:  # NumPy has infinity or NaN for these
            dtype = np.result_type(*operands, 0.0 if apply is operator.pow else 0).type
            with np.errstate(all="ignore"):
                result = apply(*map(dtype, operands)).item()
        return WeakScalar(result)

    return method


def _operators(apply: Callable[..., Any]) -> tuple[Callable[..., Any], Callable[..., Any]]:
    return _operator(apply), _operator(apply, reflected=True)


def _conversion(convert: Callable[..., Any]) -> Callable[..., Any]:
    return lambda self, *options: convert(self._number, *options)


class WeakScalar:
    """A Python number with the operators of a traced one: `~` on a bool is logical.

    NumPy's scalars would not adopt the dtype of an array. Nor would a subclass of `int`, which
    `0.5 * i` would also turn into a plain number again.
    """

    __slots__ = ("_number",)

    def __init__(self, number: complex) -> None:
        self._number = number

    __add__, __radd__ = _operators(operator.add)
    __sub__, __rsub__ = _operators(operator.sub)
    __mul__, __rmul__ = _operators(operator.mul)
    __truediv__, __rtruediv__ = _operators(operator.truediv)
    __floordiv__, __rfloordiv__ = _operators(operator.floordiv)
    __mod__, __rmod__ = _operators(operator.mod)
    __pow__, __rpow__ = _operators(operator.pow)
    __and__, __rand__ = _operators(operator.and_)
    __or__, __ror__ = _operators(operator.or_)
    __xor__, __rxor__ = _operators(operator.xor)
    __lshift__, __rlshift__ = _operators(operator.lshift)
    __rshift__, __rrshift__ = _operators(operator.rshift)
    __lt__, __gt__ = _operator(operator.lt), _operator(operator.gt)
    __le__, __ge__ = _operator(operator.le), _operator(operator.ge)
    __eq__ = _operator(operator.eq)
    __ne__ = _operator(operator.ne)
    __neg__, __pos__ = _operator(operator.neg), _operator(operator.pos)
    __abs__ = _operator(abs)
    __invert__ = _operator(lambda x: not x if type(x) is bool else ~x)

    __bool__, __int__, __float__ = map(_conversion, (bool, int, float))
    __complex__ = _conversion(complex)
    __floor__, __ceil__ = _conversion(math.floor), _conversion(math.ceil)
    __trunc__ = _conversion(math.trunc)
    __hash__ = _conversion(hash)
    __repr__ = _conversion(repr)
    __format__ = _conversion(format)

    def __round__(self, ndigits: int | None = None) -> WeakScalar:
        return WeakScalar(round(cast(float, self._number), ndigits))

    def __divmod__(self, other: Any) -> tuple[Any, Any]:
        return self // other, self % other

    def __rdivmod__(self, other: Any) -> tuple[Any, Any]:
        return other // self, other % self

    def __index__(self) -> int:
        if type(self._number) is not int:  # in a subscript, a bool is a mask
            raise TypeError(f"{self!r} is not an integer")
        return self._number

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> Any:
        return np.asarray(self._number, dtype)

    def __array_ufunc__(self, ufunc: np.ufunc, method: str, *inputs: Any, **options: Any) -> Any:
        return _call_unwrapped(getattr(ufunc, method), inputs, options)

    def __array_function__(self, function: Any, types: Any, args: Any, kwargs: Any) -> Any:
        return _call_unwrapped(function, args, kwargs)

    def __getattr__(self, name: str) -> Any:
        """The number's attributes, and an array's, since a traced number has those too."""
        if name.startswith("_"):
            raise AttributeError(name)
        number = self._number
        return getattr(number if hasattr(number, name) else np.asarray(number), name)


numbers.Real.register(WeakScalar)
_NEEDS_UNWRAPPING = frozenset({WeakScalar, slice, tuple, list})
